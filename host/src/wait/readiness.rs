//! Descriptors to wait on, and a bell that ends a wait.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::platform::Wakeup;

/// Descriptors to wait on. They are shared, so that the wait need not borrow their owner.
///
/// A wait may end early, so its caller must look again at what it is waiting for.
#[derive(Default)]
pub(crate) struct Readiness(pub(super) Vec<(Arc<OwnedFd>, PollFlags)>);

impl Readiness {
    /// Also waits for `fd` to be readable, and to be writable if `writable` is set.
    pub(crate) fn or(mut self, fd: &Arc<OwnedFd>, writable: bool) -> Self {
        let mut events = PollFlags::IN;
        events.set(PollFlags::OUT, writable);
        self.0.push((Arc::clone(fd), events));
        self
    }

    /// Also waits for `fd` to be writable, and not for it to be readable.
    pub(crate) fn or_writable(mut self, fd: &Arc<OwnedFd>) -> Self {
        self.0.push((Arc::clone(fd), PollFlags::OUT));
        self
    }

    pub(crate) fn or_any(mut self, others: Self) -> Self {
        self.0.extend(others.0);
        self
    }

    pub(crate) fn or_bell(self, bell: &Bell) -> Self {
        self.or(&bell.0.heard, false)
    }

    /// The place of the first descriptor that is ready now.
    #[cfg(feature = "ssh2")]
    pub(crate) fn first_ready(&self) -> Option<usize> {
        let mut fds = self.poll_fds();
        poll(&mut fds, Some(&Timespec::default())).ok()?;
        fds.iter().position(|fd| !fd.revents().is_empty())
    }

    pub(super) fn poll(&self, deadline: Option<Instant>) -> io::Result<bool> {
        let mut fds = self.poll_fds();
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = left.and_then(|left| Timespec::try_from(left).ok());
        match poll(&mut fds, timeout.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {
                Ok(fds.last().is_some_and(|fd| !fd.revents().is_empty()))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn poll_fds(&self) -> Vec<PollFd<'_>> {
        let watched = self.0.iter().map(|(fd, events)| PollFd::new(fd, *events));
        watched.collect()
    }
}

/// Ends another thread's wait. Clones are the same bell.
#[derive(Clone)]
pub(crate) struct Bell(pub(super) Wakeup);

impl Bell {
    pub(crate) fn new() -> io::Result<Self> {
        Wakeup::new().map(Self)
    }

    pub(crate) fn ring(&self) {
        // If there is no room, the bell is ringing already.
        let _ = rustix::io::write(&self.0.rung, &1u64.to_ne_bytes());
    }

    pub(crate) fn silence(&self) {
        let _ = rustix::io::read(&self.0.heard, &mut [0; 256]);
    }
}
