//! The container runtimes, and whether they answer.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::helper::{Helpers, failure_reason, finish};
use crate::{Command, Leftovers};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// Prints the first of its arguments that answers.
const FIRST_TO_ANSWER: &str = r#"for runtime; do
  if timeout 10 "$runtime" ps --quiet >/dev/null 2>&1; then echo "$runtime"; exit; fi
done; echo unverified"#;

/// A program that makes containers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Runtime {
    /// Docker 20.10 or later.
    Docker,
    /// Podman 4 or later.
    Podman,
}

impl fmt::Display for Runtime {
    /// The name of its program.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Runtime {
    /// In order of preference.
    pub(super) const ALL: [Self; 2] = [Self::Docker, Self::Podman];

    /// A command that prints the first runtime that answers, or `unverified`.
    pub(super) fn first_to_answer(helpers: &Helpers) -> Command {
        let mut command = helpers.script(FIRST_TO_ANSWER);
        command.args(Self::ALL.map(|runtime| runtime.to_string()));
        // Rootless Podman starts a process that would stay for good.
        command.leftovers(Leftovers::Kill).drain(Duration::ZERO);
        command
    }

    /// Why the runtime does not answer, if it does not. A client can't list containers alone.
    pub(super) fn why_no_answer(self, helpers: &Helpers) -> Option<String> {
        let mut probe = helpers.command(self.to_string(), ANSWER_TIMEOUT);
        let report = finish(probe.args(["ps", "--quiet"]).start());
        (!report.ok()).then(|| format!("{self} failed with {}", failure_reason(&report)))
    }
}
