//! Counting what copies have moved, for a display on another thread.

use std::sync::{Arc, Mutex};

use super::handle::RunHandle;
use super::run::{Run, Stage};
use crate::lock::lock;

/// Some files, and the bytes in them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Amount {
    /// The files.
    pub files: u64,
    /// The bytes.
    pub bytes: u64,
}

/// How far the copies that [share it](crate::Command::progress) have come. Clones are the same.
#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<Totals>>);

#[derive(Default)]
struct Totals {
    /// The puts that had not ended at the last look. A handle would keep their connections open.
    puts: Vec<Arc<Run>>,
    done: Amount,
    expected: Amount,
}

impl Amount {
    fn add(&mut self, files: u64, bytes: u64) {
        self.files = self.files.saturating_add(files);
        self.bytes = self.bytes.saturating_add(bytes);
    }
}

impl Progress {
    /// What has been sent or received.
    pub fn done(&self) -> Amount {
        self.look().0
    }

    /// What is known so far to need sending or receiving, with what is done.
    pub fn expected(&self) -> Amount {
        let (done, expected) = self.look();
        Amount {
            files: expected.files.max(done.files),
            bytes: expected.bytes.max(done.bytes),
        }
    }

    /// What is done and what is expected, with the puts as they stand.
    fn look(&self) -> (Amount, Amount) {
        let Totals {
            puts,
            done,
            expected,
        } = &mut *lock(&self.0);
        let (mut taken, mut len) = (0, 0);
        puts.retain(|put| {
            let state = put.state();
            let (offered, has_ended) = (state.input.offered, state.stage >= Stage::Reported);
            if has_ended {
                done.add(1, offered);
                expected.add(0, offered);
            } else {
                (taken, len) = (taken + offered, len + state.input.known_len.max(offered));
            }
            !has_ended
        });
        let (mut done, mut expected) = (*done, *expected);
        done.add(0, taken);
        expected.add(0, len);
        (done, expected)
    }

    pub(crate) fn add_put(&self, put: &RunHandle) {
        let mut totals = lock(&self.0);
        totals.expected.add(1, 0);
        totals.puts.push(Arc::clone(&put.run));
    }

    pub(crate) fn counter(&self) -> Counter {
        Counter(self.clone())
    }
}

impl std::fmt::Debug for Progress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Progress").field(&self.done()).finish()
    }
}

/// A copy's way to add to a [`Progress`].
pub(crate) struct Counter(Progress);

impl Counter {
    pub(crate) fn expect(&self, files: u64, bytes: u64) {
        lock(&self.0.0).expected.add(files, bytes);
    }

    pub(crate) fn advance(&self, files: u64, bytes: u64) {
        lock(&self.0.0).done.add(files, bytes);
    }
}
