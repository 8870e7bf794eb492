//! Making processes.
//!
//! A forked child lacks its parent's unforked memory, and may lack or share its descriptors. So it
//! never returns, and it runs a function that captures nothing, on data that borrows nothing.

use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general as linux;
use rustix::fd::{AsRawFd, BorrowedFd, OwnedFd};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, Signal, WaitId, kill_process};

use super::descriptors::close_others;
use super::memory::HAS_UNFORKED_MEMORY;
use super::{Mapping, RunStateMapping, SharedRunState, Streams, arch, checked, exit, syscall};

/// The exit code of a child that could not get as far as its work.
pub const SETUP_FAILED: u8 = 127;

/// Which descriptors a forked child has.
#[derive(Clone, Copy)]
pub enum CloneMode<'fd> {
    /// It uses the same table of descriptors as its parent.
    ShareDescriptors,
    /// It gets a copy of the table.
    CopyDescriptors,
    /// It gets only these, as its standard streams.
    OnlyStreams(Streams<BorrowedFd<'fd>>),
}

/// Runs `child(data)` in a new process, which exits with 0 if that returns.
pub fn fork<T: Copy + 'static>(mode: CloneMode, data: T, child: fn(T)) -> Result<Pid> {
    // SAFETY: nothing in the shim that owns a descriptor or a mapping is `Copy` and `'static`.
    unsafe { fork_into(mode, &|| child(data)) }
}

/// Like [`fork`], with new state that only this process and the child's descendants share.
pub fn fork_with_shared_state<T: Copy + 'static>(
    mode: CloneMode,
    data: T,
    child: fn(&'static SharedRunState, T),
) -> Result<RunStateMapping> {
    let mapping = RunStateMapping::new()?;
    let address: *const SharedRunState = &*mapping;
    // SAFETY: as in `fork`. The child has the mapping, and never returns here to unmap it.
    unsafe { fork_into(mode, &|| child(&*address, data)) }?;
    mapping.exclude_from_forks();
    Ok(mapping)
}

/// # Safety
/// `child` must reach no unforked memory, and no descriptor above 2 that is open now.
unsafe fn fork_into(mode: CloneMode, child: &dyn Fn()) -> Result<Pid> {
    let (flags, streams) = match mode {
        CloneMode::ShareDescriptors => (linux::CLONE_FILES, None),
        CloneMode::CopyDescriptors => (0, None),
        CloneMode::OnlyStreams(streams) => (0, Some(streams)),
    };
    // SAFETY: there is one thread and no lock, and the child gets its own copy of the memory.
    let pid = unsafe { syscall(linux::__NR_clone, [(linux::SIGCHLD | flags) as usize]) }?;
    if let Some(pid) = Pid::from_raw(pid as i32) {
        return Ok(pid);
    }
    HAS_UNFORKED_MEMORY.store(false, Relaxed);
    if let Some(streams) = streams {
        // SAFETY: only `child` runs after this, and the caller vouches for it.
        unsafe { keep_only(streams) };
    }
    child();
    exit(0)
}

/// Makes `streams` this process's only descriptors, or else exits.
///
/// # Safety
/// Nothing that owns or borrows another descriptor may be used or dropped afterwards.
unsafe fn keep_only(streams: Streams<BorrowedFd>) {
    // SAFETY: the caller vouches for the descriptors.
    if streams.install().is_err() || unsafe { close_others() }.is_err() {
        exit(SETUP_FAILED);
    }
}

/// Like [`with_child`], for a child that executes no program, and exits with 0 if `child` returns.
/// Its only descriptors are `streams`, which become its standard ones.
pub fn with_own_code<T: Copy + Sync + 'static>(
    stack: &mut Mapping<u8>,
    streams: Streams<OwnedFd>,
    (data, bytes): (&T, &[u8]),
    child: fn(&T, &[u8]),
    parent: &mut dyn FnMut(Pid),
) -> Result<()> {
    let child = |streams: Streams<BorrowedFd>| {
        // SAFETY: `child` captures nothing, and neither `data` nor `bytes` can hold a descriptor.
        unsafe { keep_only(streams) };
        child(data, bytes);
        exit(0)
    };
    with_child(stack, streams, &child, parent)
}

/// Runs `child` in a process that shares this one's memory, while `parent` runs here.
///
/// This is as cheap as `vfork`, but the parent is not suspended: it keeps its deadline while the
/// child hangs on a dead file system or is stopped. The child is lent its own copies of `streams`,
/// and ours are closed before `parent` runs.
pub fn with_child(
    stack: &mut Mapping<u8>,
    streams: Streams<OwnedFd>,
    child: &(dyn Fn(Streams<BorrowedFd>) + Sync),
    parent: &mut dyn FnMut(Pid),
) -> Result<()> {
    unsafe extern "C" fn entry(child: *const ()) -> ! {
        // SAFETY: `with_child` passes a pointer to its own `run_child`, and outlives this call.
        unsafe { child.cast::<&(dyn Fn() + Sync)>().read()() };
        exit(SETUP_FAILED)
    }
    let numbers = streams.borrow().map(|fd| fd.as_raw_fd());
    // SAFETY: only the child calls this, and nothing closes these in its table of descriptors.
    let borrow = |number| unsafe { BorrowedFd::borrow_raw(number) };
    let run_child: &(dyn Fn() + Sync) = &|| child(numbers.map(borrow));
    let top = stack.as_mut_ptr_range().end as usize & !15;
    let data = (&raw const run_child).cast();
    // SAFETY: the stack is borrowed and `child` is `Sync`. Both last until this function returns,
    // and by then the process has been reaped or killed. A keeper with an unreaped child exits
    // without reusing either.
    let start = |flags: u32| checked(unsafe { arch::clone(flags as usize, top, entry, data) });
    let pid = match start(linux::CLONE_VM | linux::SIGCHLD) {
        // Emulators share memory only between threads. A copy must lack nothing that `child` reads.
        Err(Errno::INVAL) if !HAS_UNFORKED_MEMORY.load(Relaxed) => start(linux::SIGCHLD),
        started => started,
    };
    let pid = Pid::from_raw(pid? as i32).ok_or(Errno::CHILD)?;
    drop(streams);
    parent(pid);
    if super::process::peek_at(WaitId::Pid(pid)).is_ok() {
        let _ = kill_process(pid, Signal::KILL);
    }
    Ok(())
}
