//! Making, ending and reaping processes, and their signals.

use core::ffi::CStr;

use linux_raw_sys::general as linux;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::{Mapping, arch, checked, opened, syscall};

pub fn exit(code: u8) -> ! {
    loop {
        // SAFETY: it does not return.
        let _ = unsafe { syscall(linux::__NR_exit_group, [code.into()]) };
    }
}

/// Forks. The child runs `child`, and so never uses or drops the rest of its parent's values.
///
/// With `share_descriptors`, the two have one table of descriptors between them.
pub fn fork(share_descriptors: bool, child: &mut dyn FnMut()) -> Result<Pid> {
    let sharing = if share_descriptors {
        linux::CLONE_FILES
    } else {
        0
    };
    // SAFETY: there is one thread and no lock, and the child gets its own copy of the memory.
    let pid = unsafe { syscall(linux::__NR_clone, [(linux::SIGCHLD | sharing) as usize]) }?;
    Pid::from_raw(pid as i32).map_or_else(
        || {
            child();
            exit(0)
        },
        Ok,
    )
}

/// Runs `child` in a process that shares this one's memory, while `parent` runs here.
///
/// This is as cheap as `vfork`, but the parent is not suspended: it keeps its deadline while the
/// child hangs on a dead file system or is stopped.
pub fn with_child<T>(
    stack: &mut Mapping<u8>,
    child: &(dyn Fn() + Sync),
    parent: impl FnOnce(Pid) -> T,
) -> Result<T> {
    unsafe extern "C" fn entry(child: *const ()) -> ! {
        // SAFETY: `with_child` passes a pointer to its own `child`, and outlives this call.
        unsafe { child.cast::<&(dyn Fn() + Sync)>().read()() };
        exit(0)
    }
    let top = stack.as_mut_ptr_range().end as usize & !15;
    let data = (&raw const child).cast();
    // SAFETY: the stack is borrowed and `child` is `Sync`. Both last until this function returns,
    // and by then the process has been reaped or killed. A keeper with an unreaped child exits
    // without reusing either.
    let start = |flags: u32| checked(unsafe { arch::clone(flags as usize, top, entry, data) });
    let pid = match start(linux::CLONE_VM | linux::SIGCHLD) {
        // Emulators share memory only between threads.
        Err(Errno::INVAL) => start(linux::SIGCHLD),
        started => started,
    };
    let pid = Pid::from_raw(pid? as i32).ok_or(Errno::CHILD)?;
    let result = parent(pid);
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    if waitid(WaitId::Pid(pid), peek).is_ok() {
        let _ = kill_process(pid, Signal::KILL);
    }
    Ok(result)
}

/// Replaces this process. Each table holds the addresses of strings, up to a zero.
pub fn execute(program: &CStr, arguments: &[usize], environment: &[usize]) -> Errno {
    let tables = [arguments, environment].map(|table| table.as_ptr() as usize);
    let call = [program.as_ptr() as usize, tables[0], tables[1]];
    // SAFETY: the kernel only reads, and checks each address.
    unsafe { syscall(linux::__NR_execve, call) }
        .err()
        .unwrap_or(Errno::INVAL)
}

/// A child that has ended or, if asked for, stopped.
pub struct Reaped {
    pub pid: Pid,
    status: u32,
    pub cpu_us: u64,
    pub max_rss_kib: u64,
}

impl Reaped {
    /// How it ended, or `None` if it has only stopped.
    pub fn ending(&self) -> Option<bsup::Ending> {
        match self.status as u8 & 0x7f {
            0 => Some(bsup::Ending::Exited((self.status >> 8) as u8)),
            0x7f => None,
            signal => Some(bsup::Ending::Signaled(signal)),
        }
    }
}

/// Waits for any child. `ECHILD` means that there is none.
pub fn reap(options: rustix::process::WaitOptions) -> Result<Option<Reaped>> {
    let mut status = 0;
    // Two timevals, the largest resident size, and 13 more counters.
    let mut usage = [0usize; 18];
    // A child made by a bare `clone` is invisible without this flag.
    let options = (options.bits() | linux::__WALL) as usize;
    let call = [
        usize::MAX,
        &raw mut status as usize,
        options,
        &raw mut usage as usize,
    ];
    // SAFETY: the kernel writes one status and one rusage.
    let pid = unsafe { syscall(linux::__NR_wait4, call) }?;
    Ok(Pid::from_raw(pid as i32).map(|pid| Reaped {
        pid,
        status,
        cpu_us: (usage[0] + usage[2]) as u64 * 1_000_000 + (usage[1] + usage[3]) as u64,
        max_rss_kib: usage[4] as u64,
    }))
}

fn set_signal_mask(mask: u64) {
    let call = [linux::SIG_SETMASK as usize, &raw const mask as usize, 0, 8];
    // SAFETY: the kernel reads one signal set.
    let _ = unsafe { syscall(linux::__NR_rt_sigprocmask, call) };
}

pub fn unblock_signals() {
    set_signal_mask(0);
}

/// Signals as something to poll and read. No handler ever runs in the shim.
pub struct SignalQueue(OwnedFd);

impl SignalQueue {
    /// Blocks every signal and gives each its default action, for children to inherit.
    pub fn take_over() {
        set_signal_mask(u64::MAX);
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

    /// Sends any signal, real-time ones too, which rustix has no safe name for.
    pub fn send(process: Pid, number: u8) {
        let call = [process.as_raw_nonzero().get() as usize, number.into()];
        // SAFETY: no memory is involved, and there is no C library whose signals it could upset.
        let _ = unsafe { syscall(linux::__NR_kill, call) };
    }
}

impl AsFd for SignalQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
