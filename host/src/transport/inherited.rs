//! Keeping the descriptors that this process inherited from a child that may outlive it.
//!
//! A shell may have given us the write end of a pipe, or a lock. Whoever waits for that to close
//! would otherwise wait for the child.
#![allow(unsafe_code)]

use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::LazyLock;

use rustix::io::{FdFlags, fcntl_getfd, fcntl_setfd};

/// Rust opens every descriptor close-on-exec, so this list does not grow and is made only once.
static INHERITABLE: LazyLock<Vec<RawFd>> = LazyLock::new(|| {
    let entries = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_inheritable = |flags: FdFlags| !flags.contains(FdFlags::CLOEXEC);
    numbers
        .filter(|&number| number > 2 && fcntl_getfd(by_number(number)).is_ok_and(is_inheritable))
        .collect()
});

/// Has `command` start with its three standard streams and no other descriptor.
pub(crate) fn withhold_inherited(command: &mut Command) {
    let numbers: &[RawFd] = &INHERITABLE;
    if numbers.is_empty() {
        return;
    }
    let close_on_exec = move || {
        for &number in numbers {
            let _ = fcntl_setfd(by_number(number), FdFlags::CLOEXEC);
        }
        Ok(())
    };
    // SAFETY: between fork and exec, the closure only reads a static list and calls `fcntl`, which
    // is async-signal-safe.
    unsafe { command.pre_exec(close_on_exec) };
}

fn by_number(number: RawFd) -> BorrowedFd<'static> {
    // SAFETY: it is not -1. It is used only to read a flag here, or to set one in a forked child.
    // If it has been closed or reused, that fails or changes nothing that its owner relies on.
    unsafe { BorrowedFd::borrow_raw(number) }
}
