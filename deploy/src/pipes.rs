//! What only Linux can do with the pipes that we were given. Elsewhere these do nothing.

#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(not(target_os = "linux"))]
pub use macos::*;

#[cfg(target_os = "linux")]
mod linux {
    use std::io::{self, Read};
    use std::os::fd::BorrowedFd;

    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use rustix::pipe::{SpliceFlags, fcntl_getpipe_size, fcntl_setpipe_size, tee};

    /// What a pipe holds at first. At that size, waking its two ends costs more than the copying.
    const DEFAULT_BYTES: usize = 64 << 10;
    const ENLARGED_BYTES: usize = 1 << 20;

    /// Enlarges `fd` if it is a pipe, and `transfer` bytes would fill it. Large pipes come out of a
    /// quota for the whole account, so light traffic gets none.
    pub fn enlarge_for(fd: BorrowedFd, transfer: usize) {
        if transfer >= DEFAULT_BYTES && fcntl_getpipe_size(fd) == Ok(DEFAULT_BYTES) {
            _ = fcntl_setpipe_size(fd, ENLARGED_BYTES);
        }
    }

    /// A copy of all that is in `fd`, if it is a pipe whose writers have gone. The pipe keeps it too.
    pub fn peek_if_finished(fd: BorrowedFd) -> Option<Vec<u8>> {
        let capacity = fcntl_getpipe_size(fd).ok()?;
        let mut polled = [PollFd::new(&fd, PollFlags::IN)];
        poll(&mut polled, Some(&Timespec::default())).ok()?;
        if !polled[0].revents().contains(PollFlags::HUP) {
            return None;
        }
        let (mut reader, writer) = io::pipe().ok()?;
        fcntl_setpipe_size(&writer, capacity).ok()?;
        tee(fd, &writer, capacity, SpliceFlags::NONBLOCK).ok()?;
        drop(writer);
        let mut bytes = Vec::new();
        let copied = reader.read_to_end(&mut bytes).ok()?;
        (rustix::io::ioctl_fionread(fd) == Ok(copied as u64)).then_some(bytes)
    }
}

#[cfg(not(target_os = "linux"))]
mod macos {
    use std::os::fd::BorrowedFd;

    pub fn enlarge_for(_: BorrowedFd, _: usize) {}

    pub fn peek_if_finished(_: BorrowedFd) -> Option<Vec<u8>> {
        None
    }
}
