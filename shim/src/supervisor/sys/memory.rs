//! Memory straight from the kernel, in place of an allocator.

use core::ffi::c_void;
use core::ops::{Deref, DerefMut};
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicU32, Ordering::Relaxed};

use rustix::io::{Errno, Result};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

/// # Safety
/// All zero bytes must be a valid value.
pub unsafe trait Zeroed {}
// SAFETY: any bytes are an integer.
unsafe impl Zeroed for u8 {}
// SAFETY: any bytes are an integer.
unsafe impl Zeroed for usize {}
// SAFETY: any bytes are integers.
unsafe impl Zeroed for [u32; 2] {}
// SAFETY: a group id is a transparent integer.
unsafe impl Zeroed for rustix::process::Gid {}
// SAFETY: it is a length and uninitialised items. What is pushed later is leaked, not dropped.
unsafe impl<T, const N: usize> Zeroed for heapless::Vec<T, N> {}
// SAFETY: it holds only atomic integers.
unsafe impl Zeroed for Board {}

/// Whether this process has ever kept memory from its forks.
pub(super) static WITHHOLDS: AtomicBool = AtomicBool::new(false);

#[inline(never)]
fn map(bytes: usize, flags: MapFlags) -> Result<NonNull<c_void>> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks the address, so nothing is replaced.
    let start = unsafe { mmap_anonymous(null_mut(), bytes, access, flags) }?;
    let start = NonNull::new(start).ok_or(Errno::NOMEM)?;
    // One touch of a huge page would make 2 MiB resident.
    advise(start, bytes, Advice::LinuxNoHugepage);
    Ok(start)
}

#[inline(never)]
fn advise(start: NonNull<c_void>, bytes: usize, advice: Advice) {
    // SAFETY: the advice given here changes nothing that this process can read, and `spawn` lets
    // no child reach what it lacks.
    let _ = unsafe { madvise(start.as_ptr(), bytes, advice) };
}

/// A slice that starts as zeros. A page costs nothing until it is touched.
pub struct Mapping<T: Zeroed> {
    start: NonNull<T>,
    len: usize,
}

// SAFETY: a shared `Mapping` gives out only `&[T]`.
unsafe impl<T: Zeroed + Sync> Sync for Mapping<T> {}

impl<T: Zeroed> Mapping<T> {
    pub const EMPTY: Self = Self {
        start: NonNull::dangling(),
        len: 0,
    };

    pub fn new(len: usize) -> Result<Self> {
        Self::map(len, MapFlags::PRIVATE | MapFlags::NORESERVE)
    }

    /// Like `new`, for the server's own buffers, which would make its children look large.
    pub fn unforked(len: usize) -> Result<Self> {
        let mapping = Self::new(len)?;
        mapping.withhold();
        Ok(mapping)
    }

    fn map(len: usize, flags: MapFlags) -> Result<Self> {
        let start = match len {
            0 => NonNull::dangling(),
            _ => map(len.saturating_mul(size_of::<T>()), flags)?.cast(),
        };
        Ok(Self { start, len })
    }

    fn withhold(&self) {
        WITHHOLDS.store(true, Relaxed);
        advise(
            self.start.cast(),
            size_of_val::<[T]>(self),
            Advice::LinuxDontFork,
        );
    }

    /// Makes room for `len` items, of any value. A small mapping is reused, and a large one is not.
    pub fn fit(&mut self, len: usize) -> Result<()> {
        let len = len.max(16 * 1024 / size_of::<T>());
        if len != self.len {
            *self = Self::new(len)?;
        }
        Ok(())
    }
}

impl<T: Zeroed> Deref for Mapping<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the mapping is aligned, initialised and ours until it is dropped.
        unsafe { core::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T: Zeroed> DerefMut for Mapping<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above; a shared mapping is never lent mutably, as `SharedBoard` hides it.
        unsafe { core::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T: Zeroed> Drop for Mapping<T> {
    #[inline(never)]
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: the range is this mapping, and no borrow of it outlives it.
            let _ = unsafe { munmap(self.start.as_ptr().cast(), size_of_val::<[T]>(self)) };
        }
    }
}

/// What the processes behind one run leave for each other, in case they can't say it.
pub struct Board {
    /// The command's process id, until it is reaped.
    pub leader: AtomicU32,
    /// The step that failed in the command's process, above a 16-bit error number.
    pub failure: AtomicU32,
    /// The permission bits of the file that a get read.
    pub file_mode: AtomicU32,
    /// How many of the keeper's aides have yet to finish.
    pub aides: AtomicI32,
    /// The path of a put's temporary file, ending in a NUL.
    pub scratch: [AtomicU8; 4096],
}

/// A [`Board`] that stays shared across `fork`.
pub struct SharedBoard(Mapping<Board>);

impl SharedBoard {
    pub(super) fn new() -> Result<Self> {
        Mapping::map(1, MapFlags::SHARED).map(Self)
    }

    /// Keeps the board from processes that are forked from now on.
    pub(super) fn seclude(&self) {
        self.0.withhold();
    }
}

impl Deref for SharedBoard {
    type Target = Board;

    fn deref(&self) -> &Board {
        &self.0[0]
    }
}
