//! Coming back to runs that were started earlier, by their receipts.

use std::fmt;

use bsup::{Field, RunId, ShimId};
use serde::{Deserialize, Serialize};

use super::digest::job_id;
use super::{Capture, Encoded, EncodingContext};
use crate::report::{Failure, Report};

/// Follows an earlier run: its kept output is this run's output, and its result is this run's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Follow {
    /// The name or id of its job.
    pub job: String,
    /// Which of the job's runs it is.
    pub run: RunReference,
    /// What it does, for messages.
    pub summary: String,
    /// Cancel it first. Otherwise a cancel ends only the following.
    pub stop: bool,
    /// How much of each stream is wanted.
    pub capture: Option<Capture>,
}

/// Lists receipts, for [`Host::receipts`](crate::Host::receipts) to read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct List {
    /// Only those of the job with this name or id.
    pub job: Option<String>,
}

/// One run of a job on one target. As text it is a report's [`receipt`](Report::receipt).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunReference {
    pub(crate) number: u64,
    /// The shim that the request was sent to, which can vouch that it never arrived.
    pub(crate) shim: Option<u64>,
}

impl RunReference {
    pub(crate) fn new(number: u64, shim: ShimId) -> Self {
        Self {
            number,
            shim: Some(shim.0),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let (number, shim) = text.split_once('@')?;
        Some(Self::new(
            number.parse().ok()?,
            ShimId(u64::from_str_radix(shim, 16).ok()?),
        ))
    }
}

impl fmt::Display for RunReference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{:016x}", self.number, self.shim.unwrap_or(0))
    }
}

impl Follow {
    /// Follows the run behind a report whose outcome is `unknown`, if it may have a receipt.
    ///
    /// If the target can prove that the request never arrived, it makes sure that it never will, and
    /// the outcome is `skipped`.
    pub fn unknown(report: &Report) -> Option<Self> {
        Some(Self {
            job: report.job.clone()?,
            run: RunReference::parse(report.receipt.as_ref()?)?,
            summary: "the command".into(),
            ..Self::default()
        })
    }

    pub(super) fn encode(
        &self,
        context: EncodingContext,
        encoded: &mut Encoded,
    ) -> Result<(), Failure> {
        let fields = &mut encoded.fields;
        fields.action = if self.stop {
            bsup::Action::Stop
        } else {
            bsup::Action::Follow
        };
        fields.id = Some(RunId {
            job: job_id(&self.job),
            number: self.run.number,
        });
        fields.lost_on = self.run.shim.map(ShimId);
        (0..2).try_for_each(|index| encoded.capture(index, self.capture, context))?;
        encoded.push(Field::Argument, &[self.summary.replace('\0', "").as_ref()])
    }
}

impl List {
    /// All that a target keeps is far less.
    const MOST: Capture = Capture::limit(96 << 20);

    pub(super) fn encode(
        &self,
        context: EncodingContext,
        encoded: &mut Encoded,
    ) -> Result<(), Failure> {
        encoded.fields.action = bsup::Action::List;
        encoded.fields.only_job = self.job.as_deref().map(job_id);
        encoded.fields.repeatable = true;
        encoded.capture(0, Some(Self::MOST), context)?;
        encoded.push(Field::Argument, &["the receipts".as_ref()])
    }
}
