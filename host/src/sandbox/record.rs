//! The JSON form of [`Evidence`]. Keys may be added, and nothing else may change.

use std::time::Duration;

use serde::de::{Error, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::evidence::{Evidence, Status};
use super::limits::Limits;
use super::runtime::Runtime;
use crate::report::whole_characters;
use crate::{ErrorKind, Failure, Outcome, Report};

#[derive(Serialize, Deserialize)]
struct EvidenceRecord {
    task_id: Option<String>,
    kind: String,
    status: Status,
    tier: String,
    evidence: String,
    command: Vec<String>,
    exit_code: Option<i32>,
    signal: Option<i32>,
    duration_ms: u64,
    network: bool,
    stdout_tail: String,
    stderr_tail: String,
    truncated: bool,
    host: String,
    outcome: Outcome,
    out_of_memory: bool,
    image: String,
    image_id: Option<String>,
    limits: Option<Limits>,
    container: Option<String>,
    removed: bool,
    /// The first records lack this.
    #[serde(flatten)]
    details: Option<Details>,
}

/// What the keys above only sum up.
#[derive(Serialize, Deserialize)]
struct Details {
    runtime: Option<Runtime>,
    may_have_run: bool,
    stdout_dropped: u64,
    stderr_dropped: u64,
    error: Option<Failure>,
    removal_error: Option<String>,
}

/// A cut may have split a character, which is then left out.
fn tail(bytes: &[u8], dropped: u64) -> String {
    let kept = if dropped > 0 {
        whole_characters(bytes)
    } else {
        bytes
    };
    String::from_utf8_lossy(kept).into_owned()
}

impl Serialize for Evidence {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let report = &self.report;
        let command = self
            .command
            .iter()
            .map(|word| word.to_string_lossy().into());
        let record = EvidenceRecord {
            task_id: self.task_id.clone(),
            kind: "execution".into(),
            status: self.status(),
            tier: self.tier().map_or("unverified".into(), |it| it.to_string()),
            evidence: self.sentence(),
            command: command.collect(),
            exit_code: self.exit_code(),
            signal: report.signal,
            duration_ms: report.wall.unwrap_or_default().as_millis() as u64,
            network: self.network,
            stdout_tail: tail(&report.stdout, report.stdout_dropped),
            stderr_tail: tail(&report.stderr, report.stderr_dropped),
            truncated: report.stdout_dropped > 0 || report.stderr_dropped > 0,
            host: report.host.clone(),
            outcome: report.outcome,
            out_of_memory: self.out_of_memory,
            image: self.image.clone(),
            image_id: self.image_id.clone(),
            limits: self.runtime.map(|_| self.limits),
            container: self.container.clone(),
            removed: self.removed(),
            details: Some(Details {
                runtime: self.runtime,
                may_have_run: report.may_have_run(),
                stdout_dropped: report.stdout_dropped,
                stderr_dropped: report.stderr_dropped,
                error: report.error.clone(),
                removal_error: self.removal_error.clone(),
            }),
        };
        record.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Evidence {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut record = EvidenceRecord::deserialize(deserializer)?;
        let details = record.details.take();
        let details = details.unwrap_or_else(|| record.infer_details());
        let mut report = Report::new(&record.host, record.outcome, details.error);
        report.code = record
            .exit_code
            .filter(|_| record.outcome == Outcome::Exited);
        report.signal = record.signal;
        let duration = Duration::from_millis(record.duration_ms);
        report.wall = (details.may_have_run || !duration.is_zero()).then_some(duration);
        report.stdout = record.stdout_tail.into();
        report.stderr = record.stderr_tail.into();
        report.stdout_dropped = details.stdout_dropped;
        report.stderr_dropped = details.stderr_dropped;
        let evidence = Self {
            task_id: record.task_id,
            command: record.command.into_iter().map(Into::into).collect(),
            image: record.image,
            image_id: record.image_id,
            runtime: details.runtime,
            network: record.network,
            limits: record.limits.unwrap_or_default(),
            report,
            out_of_memory: record.out_of_memory,
            container: record.container,
            removal_error: details.removal_error,
        };
        if evidence.status() != record.status {
            let why = "the record's status does not follow from its other keys; was it edited?";
            return Err(D::Error::custom(why));
        }
        Ok(evidence)
    }
}

impl EvidenceRecord {
    /// Works the details out from the other keys and the sentence. A count of 1 means "some".
    fn infer_details(&self) -> Details {
        let sentence = self.evidence.strip_suffix('.').unwrap_or(&self.evidence);
        let removal = sentence.rfind("; the container may still be there");
        let (sentence, removal) = sentence.split_at(removal.unwrap_or(sentence.len()));
        let memory = sentence.rfind("; it ran out of memory");
        let sentence = &sentence[..memory.unwrap_or(sentence.len())];
        let cause = sentence.split_once(": ").map_or(sentence, |(_, it)| it);
        let kind = match (self.status, self.outcome, self.exit_code) {
            (Status::Fail, Outcome::Exited, Some(0)) => Some(ErrorKind::Leftovers),
            (_, Outcome::Exited | Outcome::Signaled, _) => None,
            (_, Outcome::TimedOut, _) => Some(ErrorKind::Timeout),
            (_, Outcome::NotStarted, Some(127)) => Some(ErrorKind::NotFound),
            (_, Outcome::NotStarted, Some(_)) => Some(ErrorKind::Execute),
            (Status::Fail, ..) => Some(ErrorKind::ShimSignaled),
            (_, Outcome::Cancelled, _) => Some(ErrorKind::Cancelled),
            (_, Outcome::Unknown, _) => Some(ErrorKind::ConnectionLost),
            (_, Outcome::Unreachable, _) => Some(ErrorKind::Connect),
            _ => Some(ErrorKind::Start),
        };
        let tier = IntoDeserializer::<serde::de::value::Error>::into_deserializer(&*self.tier);
        Details {
            runtime: Runtime::deserialize(tier).ok(),
            may_have_run: !sentence.starts_with("Unverified, and nothing was run"),
            stdout_dropped: self.truncated.into(),
            stderr_dropped: self.truncated.into(),
            error: kind.map(|kind| Failure::new(kind, format!("{}: {cause}", self.host))),
            removal_error: (!self.removed).then(|| removal.trim_start_matches("; ").into()),
        }
    }
}
