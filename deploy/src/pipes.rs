//! Enlarging the pipes that we were given, once bulk data flows through them.

use std::os::fd::BorrowedFd;

use rustix::pipe::{fcntl_getpipe_size, fcntl_setpipe_size};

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
