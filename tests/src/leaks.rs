//! The check that ends every test.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use crate::Process;
use crate::process::holds_within;

/// Closing a connection does not wait for the far end, so what it held may take a moment to go.
const WINDING_DOWN: Duration = Duration::from_secs(8);

/// What the test's process held before the test.
pub(crate) struct Baseline(BTreeSet<String>);

impl Baseline {
    pub(crate) fn take() -> Self {
        Self(holdings())
    }

    pub(crate) fn assert_nothing_leaked(&self) {
        let mut leaks = Vec::new();
        let clean = holds_within(WINDING_DOWN, || {
            let processes = Process::all()
                .into_iter()
                .map(|process| format!("process {process:?}"));
            leaks = processes.chain(&holdings() - &self.0).collect();
            leaks.is_empty()
        });
        assert!(clean, "the test leaked: {leaks:#?}");
    }
}

/// This process's threads and descriptors.
fn holdings() -> BTreeSet<String> {
    let entries = |folder| {
        fs::read_dir(folder)
            .unwrap()
            .flatten()
            .map(|entry| entry.path())
    };
    let threads = entries("/proc/self/task").filter_map(|task| {
        let name = fs::read_to_string(task.join("comm")).ok()?;
        Some(format!("thread {} ({})", task.display(), name.trim_end()))
    });
    let descriptors = entries("/proc/self/fd").filter_map(|fd| {
        let target = fs::read_link(&fd).ok()?;
        // Listing the descriptors takes one.
        (!target.starts_with("/proc"))
            .then(|| format!("descriptor {} ({})", fd.display(), target.display()))
    });
    threads.chain(descriptors).collect()
}
