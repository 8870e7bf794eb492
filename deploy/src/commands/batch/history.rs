//! What the history keeps of a batch: a line for each host and identity, not for each request.

use std::collections::{HashMap, HashSet};

use bsup_host::{Identity, Job, Report};

use super::routes::HostRoute;
use crate::flags::route;
use crate::history::{Header, HostEntry, Recorder, StepEntry};
use crate::request::PreparedStep;

pub struct BatchHistory {
    pub job: Job,
    recorder: Recorder,
    /// The hosts that each identity has been used on.
    listed: HashMap<Identity, HashSet<String>>,
    /// Each host's result that most needs attention.
    worst: HashMap<String, Report>,
}

impl BatchHistory {
    pub fn start(job: &Job, route: route::RecordedRoute) -> Self {
        let header = Header {
            is_batch: true,
            ..Header::new(job, route)
        };
        Self {
            job: job.clone(),
            recorder: Recorder::start(header, []),
            listed: HashMap::new(),
            worst: HashMap::new(),
        }
    }

    /// Call it before `step` can leave. `named` is the job that the request names for itself.
    pub fn sending(&mut self, route: &HostRoute, step: &PreparedStep, named: Option<&Job>) {
        let identity = step.request.receipt_owner();
        let listed = self.listed.entry(identity.clone()).or_default();
        let entry = match named {
            Some(_) => StepEntry::of(step),
            None if listed.contains(&route.target.name) => return,
            None => {
                listed.insert(route.target.name.clone());
                StepEntry {
                    identity: identity.clone(),
                    ..StepEntry::default()
                }
            }
        };
        self.recorder.add_host(HostEntry {
            job: named.map(|job| job.name().into()),
            route: Some(route::for_history(None, route.connector.flags())),
            step: Some(entry),
            ..HostEntry::of(&route.target)
        });
    }

    pub fn ended(&mut self, report: &Report) {
        let rank = |report: &Report| (!report.has_ended(), !report.ok());
        if report.job.as_deref() != Some(self.job.name()) {
            self.recorder.ended(report);
        } else if (self.worst.get(&report.host)).is_none_or(|worst| rank(report) > rank(worst)) {
            self.worst.insert(report.host.clone(), report.clone());
        }
    }

    pub fn finish(&mut self) {
        self.worst.values().for_each(|it| self.recorder.ended(it));
        self.recorder.finish();
    }
}
