//! Blocking, reading and sending signals.

use linux_raw_sys::general as linux;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::Result;
use rustix::process::{Pid, Signal};

use super::{opened, syscall};

fn set_signal_mask(mask: u64) {
    let call = [linux::SIG_SETMASK as usize, &raw const mask as usize, 0, 8];
    // SAFETY: the kernel reads one signal set.
    let _ = unsafe { syscall(linux::__NR_rt_sigprocmask, call) };
}

pub fn block_signals() {
    set_signal_mask(u64::MAX);
}

/// Lets every other signal through.
pub fn block_only(signal: Option<Signal>) {
    set_signal_mask(signal.map_or(0, |signal| 1 << (signal.as_raw() - 1)));
}

/// Sends any signal, real-time ones too, which rustix has no safe name for.
pub fn send_signal(process: Pid, number: u8) {
    let call = [process.as_raw_pid() as usize, number.into()];
    // SAFETY: no memory is involved, and there is no C library whose signals it could upset.
    let _ = unsafe { syscall(linux::__NR_kill, call) };
}

/// Signals as something to poll and read. No handler ever runs in the shim.
pub struct SignalQueue(OwnedFd);

impl SignalQueue {
    /// Blocks every signal and gives each its default action, for children to inherit.
    pub fn block_all() {
        block_signals();
        let default = [0u64; 4];
        for number in 1..=64 {
            let call = [number, &raw const default as usize, 0, 8];
            // SAFETY: the kernel reads one sigaction, and all zeros installs no handler.
            let _ = unsafe { syscall(linux::__NR_rt_sigaction, call) };
        }
    }

    pub fn open() -> Result<Self> {
        let all = u64::MAX;
        let flags = (linux::O_CLOEXEC | linux::O_NONBLOCK) as usize;
        let call = [usize::MAX, &raw const all as usize, 8, flags];
        // SAFETY: the kernel reads one signal set, and returns a new descriptor.
        Ok(Self(unsafe {
            opened(syscall(linux::__NR_signalfd4, call)?)
        }))
    }

    /// Takes a pending signal.
    pub fn next(&self) -> Option<Signal> {
        let mut info = [0; 128];
        rustix::io::read(&self.0, &mut info).ok()?;
        Signal::from_named_raw(info[0].into())
    }
}

impl AsFd for SignalQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
