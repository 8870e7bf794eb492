//! Making processes.
//!
//! A forked child lacks its parent's unforked memory, and may lack or share its descriptors. So it
//! never returns, and it runs a function that captures nothing, on data that borrows nothing.

use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general as linux;
use rustix::fd::{AsRawFd, BorrowedFd};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::descriptors::close_above_stderr;
use super::memory::WITHHOLDS;
use super::{Board, Mapping, SharedBoard, arch, checked, exit, set_streams, syscall};

/// What a forked process is to this one, and which descriptors it has.
pub enum Kin<'a> {
    /// A child with the same table of descriptors.
    Twin,
    /// A child with a copy of the table.
    Copy,
    /// A child with only these, as its standard streams.
    Child([BorrowedFd<'a>; 3]),
    /// The same, but a child of this process's parent.
    Sibling([BorrowedFd<'a>; 3]),
}

/// Runs `child(data)` in a new process.
pub fn fork<T: Copy + 'static>(kin: Kin, data: T, child: fn(T)) -> Result<Pid> {
    // SAFETY: the shim has no descriptor's owner, and no mapping, that is `Copy` or `'static`.
    unsafe { fork_into(kin, &|| child(data)) }
}

/// Like [`fork`], with a board that only this process and the new one's descendants have.
pub fn fork_with_board<T: Copy + 'static>(
    kin: Kin,
    data: T,
    child: fn(&'static Board, T),
) -> Result<SharedBoard> {
    let board = SharedBoard::new()?;
    let address: *const Board = &*board;
    // SAFETY: as in `fork`. The child has the board, and never returns here to unmap it.
    unsafe { fork_into(kin, &|| child(&*address, data)) }?;
    board.seclude();
    Ok(board)
}

/// # Safety
/// `child` must reach no descriptor above 2 that is open now, and no unforked memory.
unsafe fn fork_into(kin: Kin, child: &dyn Fn()) -> Result<Pid> {
    let (flags, streams) = match kin {
        Kin::Twin => (linux::CLONE_FILES, None),
        Kin::Copy => (0, None),
        Kin::Child(streams) => (0, Some(streams)),
        Kin::Sibling(streams) => (linux::CLONE_PARENT, Some(streams)),
    };
    // SAFETY: there is one thread and no lock, and the child gets its own copy of the memory.
    let pid = unsafe { syscall(linux::__NR_clone, [(linux::SIGCHLD | flags) as usize]) }?;
    if let Some(pid) = Pid::from_raw(pid as i32) {
        return Ok(pid);
    }
    WITHHOLDS.store(false, Relaxed);
    let ready = streams.is_none_or(|streams| {
        // SAFETY: only `child` runs after this.
        set_streams(streams.map(|fd| fd.as_raw_fd())).is_ok()
            && unsafe { close_above_stderr() }.is_ok()
    });
    if ready {
        child();
    }
    exit(0)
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
        // Emulators share memory only between threads. A copy must lack nothing that `child` reads.
        Err(Errno::INVAL) if !WITHHOLDS.load(Relaxed) => start(linux::SIGCHLD),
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
