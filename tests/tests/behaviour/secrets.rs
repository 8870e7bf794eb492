//! Each stage is traced, and no secret is.

use std::fmt::Write;
use std::sync::{Arc, Mutex};

use bsup_tests::{PASSWORD, Target, on_pairs};
use tracing::field::Visit;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::support::*;

on_pairs!(password: every_stage_has_a_span_and_no_secret_is_in_one);

/// Writes down everything that is traced, at every level.
#[derive(Clone, Default)]
struct Transcript(Arc<Mutex<String>>);

impl Visit for Transcript {
    fn record_debug(&mut self, field: &tracing::field::Field, value: &dyn std::fmt::Debug) {
        writeln!(self.0.lock().unwrap(), "{field} = {value:?}").unwrap();
    }
}

impl Subscriber for Transcript {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes) -> Id {
        writeln!(self.0.lock().unwrap(), "span {}", span.metadata().name()).unwrap();
        span.record(&mut self.clone());
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, values: &Record) {
        values.record(&mut self.clone());
    }

    fn event(&self, event: &Event) {
        event.record(&mut self.clone());
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn every_stage_has_a_span_and_no_secret_is_in_one(target: &Target) {
    let transcript = Transcript::default();
    let mut command = target.command("cat");
    command
        .input("private input")
        .env("TOKEN", "private variable");
    assert_eq!(
        tracing::subscriber::with_default(transcript.clone(), || output(&command)),
        "private input"
    );

    let seen = format!(
        "{}{command:?}{:?}",
        transcript.0.lock().unwrap(),
        target.host
    );
    for stage in ["connect", "elevate", "place", "run"] {
        assert!(
            seen.contains(&format!("span {stage}\n")),
            "{stage} is not in {seen}"
        );
    }
    assert!(
        !seen.contains("private") && !seen.contains(&PASSWORD[..13]),
        "{seen}"
    );
}
