//! Memory straight from the kernel, in place of an allocator.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::io::{Errno, Result};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

/// # Safety
/// All zero bytes must be a valid value.
pub unsafe trait Zeroed {}
// SAFETY: any bytes are an integer.
unsafe impl Zeroed for u8 {}
// SAFETY: it makes no demand on its bytes.
unsafe impl<T> Zeroed for MaybeUninit<T> {}

/// Whether this process has ever kept memory from its forks.
pub(super) static HAS_UNFORKED_MEMORY: AtomicBool = AtomicBool::new(false);

fn map(bytes: usize, flags: MapFlags) -> Result<NonNull<c_void>> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks the address, so nothing is replaced.
    let start = unsafe { mmap_anonymous(null_mut(), bytes, access, flags) }?;
    let start = NonNull::new(start).ok_or(Errno::NOMEM)?;
    // One touch of a huge page would make 2 MiB resident.
    advise(start, bytes, Advice::LinuxNoHugepage);
    Ok(start)
}

/// # Safety
/// The range is empty, or is a mapping that nothing will use again.
#[inline(never)]
unsafe fn unmap(start: NonNull<c_void>, bytes: usize) {
    if bytes > 0 {
        // SAFETY: the caller vouches for the range.
        let _ = unsafe { munmap(start.as_ptr(), bytes) };
    }
}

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
        mapping.exclude_from_forks();
        Ok(mapping)
    }

    /// Like `new`, for memory that stays shared across `fork`.
    pub(super) fn shared(len: usize) -> Result<Self> {
        Self::map(len, MapFlags::SHARED)
    }

    fn map(len: usize, flags: MapFlags) -> Result<Self> {
        let start = match len {
            0 => NonNull::dangling(),
            _ => map(len.saturating_mul(size_of::<T>()), flags)?.cast(),
        };
        Ok(Self { start, len })
    }

    pub(super) fn exclude_from_forks(&self) {
        HAS_UNFORKED_MEMORY.store(true, Relaxed);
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
        // SAFETY: as above; a shared mapping is never lent mutably, as `RunStateMapping` hides it.
        unsafe { core::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T: Zeroed> Drop for Mapping<T> {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping, and no borrow of it outlives it.
        unsafe { unmap(self.start.cast(), size_of_val::<[T]>(self)) }
    }
}

/// A vector of a fixed capacity, of which only the part in use is resident.
pub struct MappedVec<T> {
    /// The first `len` are initialised.
    items: Mapping<MaybeUninit<T>>,
    len: usize,
}

impl<T> MappedVec<T> {
    pub const EMPTY: Self = Self {
        items: Mapping::EMPTY,
        len: 0,
    };

    pub fn new(capacity: usize) -> Result<Self> {
        Mapping::new(capacity).map(|items| Self { items, len: 0 })
    }

    /// See [`Mapping::unforked`].
    pub fn unforked(capacity: usize) -> Result<Self> {
        Mapping::unforked(capacity).map(|items| Self { items, len: 0 })
    }

    /// Appends an item, or gives it back if the vector is full.
    pub fn push(&mut self, item: T) -> core::result::Result<(), T> {
        let Some(place) = self.items.get_mut(self.len) else {
            return Err(item);
        };
        place.write(item);
        self.len += 1;
        Ok(())
    }

    pub fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        // SAFETY: the item was initialised, and the shorter length keeps it from being read again.
        Some(unsafe { self.items[self.len].assume_init_read() })
    }

    pub fn clear(&mut self) {
        while self.pop().is_some() {}
    }
}

impl<T> Deref for MappedVec<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: these items are initialised.
        unsafe { self.items[..self.len].assume_init_ref() }
    }
}

impl<T> DerefMut for MappedVec<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: these items are initialised.
        unsafe { self.items[..self.len].assume_init_mut() }
    }
}

impl<T> Drop for MappedVec<T> {
    fn drop(&mut self) {
        self.clear();
    }
}
