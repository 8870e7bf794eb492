//! The tasks that are waiting, found by their deadlines and by their descriptors.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use super::readiness::Readiness;
use super::task::{Task, Wait};
use crate::platform::Poller;

/// If the kernel has no room to watch a descriptor, its task looks for itself this often.
const UNWATCHED_PAUSE: Duration = Duration::from_millis(10);

/// A task's deadline, and a number that tells it from others with the same.
type Key = (Instant, u64);

#[derive(Default)]
pub(super) struct Parked {
    /// A task's `Readiness` keeps its descriptors open, so no other file can have their numbers.
    tasks: BTreeMap<Key, (Task, Readiness)>,
    /// The identities of one login wait on the same socket.
    waiters: HashMap<RawFd, Vec<(Key, PollFlags)>>,
    count: u64,
}

impl Parked {
    pub(super) fn add(&mut self, task: Task, wait: Wait, poller: &Poller) {
        let mut deadline = wait.deadline;
        for (fd, events) in &wait.readiness.0 {
            let own = wait.readiness.0.iter();
            let own = own.filter(|(other, _)| other.as_raw_fd() == fd.as_raw_fd());
            let others = self.waiters.get(&fd.as_raw_fd()).into_iter().flatten();
            let wanted = own.map(|it| it.1).chain(others.map(|it| it.1));
            if poller
                .watch_once(fd, wanted.fold(*events, PollFlags::union))
                .is_err()
            {
                deadline = deadline.min(Instant::now() + UNWATCHED_PAUSE);
            }
        }
        self.count += 1;
        let key = (deadline, self.count);
        for (fd, events) in &wait.readiness.0 {
            let waiters = self.waiters.entry(fd.as_raw_fd()).or_default();
            waiters.push((key, *events));
        }
        self.tasks.insert(key, (task, wait.readiness));
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.tasks.first_key_value().map(|(key, _)| key.0)
    }

    pub(super) fn take_overdue(&mut self, now: Instant) -> Option<Task> {
        let key = *self.tasks.first_key_value()?.0;
        (key.0 <= now).then(|| self.take(key))?
    }

    /// Takes one task that waits on `fd`. The poller reports a descriptor only once, so the caller
    /// must take them all.
    pub(super) fn take_waiter(&mut self, fd: RawFd) -> Option<Task> {
        self.take(self.waiters.get(&fd)?.first()?.0)
    }

    /// The task's other descriptors stay in the poller. At worst, each ends one later wait early.
    fn take(&mut self, key: Key) -> Option<Task> {
        let (task, readiness) = self.tasks.remove(&key)?;
        for (fd, _) in &readiness.0 {
            if let Some(waiters) = self.waiters.get_mut(&fd.as_raw_fd()) {
                waiters.retain(|(waiter, _)| *waiter != key);
            }
        }
        Some(task)
    }
}
