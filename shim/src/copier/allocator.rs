//! A heap for one thread, straight from the kernel.
#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::cell::Cell;
use core::ptr::null_mut;

use rustix::mm::{MapFlags, MremapFlags, ProtFlags, mmap_anonymous, mremap, munmap};

/// Anything larger is a mapping of its own. Anything else is a block whose size is a power of two.
const LARGEST_BLOCK: usize = 4096;

/// Blocks are cut from mappings of this size, which are never given back.
const SLAB: usize = 16 * LARGEST_BLOCK;

/// For each size of block, a list of the free ones, each of which points to the next.
struct Heap([Cell<*mut u8>; LARGEST_BLOCK.ilog2() as usize + 1]);

// SAFETY: this program has one thread, and no signal handler.
unsafe impl Sync for Heap {}

#[global_allocator]
static HEAP: Heap = Heap([const { Cell::new(null_mut()) }; _]);

fn map(len: usize) -> *mut u8 {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks the address, so nothing is replaced.
    unsafe { mmap_anonymous(null_mut(), len, access, MapFlags::PRIVATE) }
        .map_or(null_mut(), |it| it.cast())
}

/// The size of the block that holds `layout`. A block is aligned to its size.
fn block_size(layout: Layout) -> Option<usize> {
    let size = layout.size().max(layout.align()).max(size_of::<*mut u8>());
    (size <= LARGEST_BLOCK).then(|| size.next_power_of_two())
}

// SAFETY: a block is on one free list or in use, never both, and mappings are aligned to a page,
// which is the most that `alloc` accepts.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(size) = block_size(layout) else {
            return if layout.align() > LARGEST_BLOCK {
                null_mut()
            } else {
                map(layout.size())
            };
        };
        let free = &self.0[size.ilog2() as usize];
        if free.get().is_null() {
            let slab = map(SLAB);
            if slab.is_null() {
                return slab;
            }
            // SAFETY: each block is inside the new slab, and is in no use.
            (0..SLAB)
                .step_by(size)
                .for_each(|at| unsafe { self.dealloc(slab.add(at), layout) });
        }
        // SAFETY: a free block holds the address of the next.
        free.replace(unsafe { free.get().cast::<*mut u8>().read() })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a block or a mapping that `alloc` made for this layout.
        unsafe {
            match block_size(layout) {
                Some(size) => block
                    .cast::<*mut u8>()
                    .write(self.0[size.ilog2() as usize].replace(block)),
                None => _ = munmap(block.cast(), layout.size()),
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contract is that of `alloc`. A new mapping is zero already.
        unsafe {
            let block = self.alloc(layout);
            if !block.is_null() && block_size(layout).is_some() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the old block and for the new size.
        unsafe {
            if layout.size().min(size) > LARGEST_BLOCK {
                let moved = mremap(old.cast(), layout.size(), size, MremapFlags::MAYMOVE);
                return moved.map_or(null_mut(), |it| it.cast());
            }
            let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(old, layout.size().min(size));
                self.dealloc(old, layout);
            }
            new
        }
    }
}
