//! libssh2's allocator: it counts what a session holds, and wipes what it frees.
//!
//! libssh2 keeps every message that it has no use for, so a server could fill our memory with
//! them. Its blocks stay `malloc`'s own, and the count lives in the session's slot.

use std::ffi::c_void;
use std::ptr;
use std::sync::LazyLock;

use libssh2_sys::{self as raw, LIBSSH2_SESSION};
use ssh2::Session;

use super::Slot;

/// The addresses of the functions that allocate, resize and free.
type Allocator = [usize; 3];

/// ssh2 offers no choice of allocator, so ours is written into its sessions. A sample, which
/// libssh2 itself has given ours, first shows that this build keeps it where we expect.
static OURS: LazyLock<Option<Allocator>> = LazyLock::new(|| {
    let functions: (
        raw::LIBSSH2_ALLOC_FUNC,
        raw::LIBSSH2_REALLOC_FUNC,
        raw::LIBSSH2_FREE_FUNC,
    ) = (allocate, resize, free);
    let (allocate, resize, free) = functions;
    // SAFETY: the sample is live until it is freed, and libssh2 has written all of it.
    let found = unsafe {
        let sample =
            raw::libssh2_session_init_ex(Some(allocate), Some(free), Some(resize), ptr::null_mut());
        let found = allocator_of(sample.as_mut()?).read();
        raw::libssh2_session_free(sample);
        found
    };
    (found == [allocate as usize, resize as usize, free as usize]).then_some(found)
});

/// # Safety
/// `session` is live.
unsafe fn allocator_of(session: *mut LIBSSH2_SESSION) -> *mut Allocator {
    // SAFETY: the slot is the first of a session's thousands of words.
    unsafe { raw::libssh2_session_abstract(session).add(1).cast() }
}

/// A session that has our allocator. `None` means no memory, or a libssh2 that is laid out otherwise.
pub(in crate::ssh::native) fn metered_session() -> Option<Session> {
    let session = Session::new().ok()?;
    // SAFETY: the session is locked, and the sample has shown what these words are. Its one block
    // so far is `malloc`'s, as ours are.
    unsafe { allocator_of(&mut *session.raw()).write((*OURS)?) };
    #[cfg(target_os = "linux")]
    release_blank_pages(&session);
    Some(session)
}

/// Most of a session's 81 KiB is two packet buffers, which libssh2 zeroes and light traffic never
/// fills. Across a fleet they would be a fifth of our memory.
#[cfg(target_os = "linux")]
fn release_blank_pages(session: &Session) {
    static BLANK: [u8; 4096] = [0; 4096];
    let mut session = session.raw();
    let block = ptr::from_mut(&mut *session).cast::<u8>();
    // SAFETY: the session is locked, and only whole pages of its block are touched. Those that
    // are released hold zeros, and so read the same afterwards. With larger pages nothing is done.
    unsafe {
        if libc::sysconf(libc::_SC_PAGESIZE) != 4096 {
            return;
        }
        let end = libc::malloc_usable_size(block.cast()).saturating_sub(BLANK.len());
        let pages = (block.align_offset(BLANK.len())..=end).step_by(BLANK.len());
        let blank = |&at: &usize| {
            libc::memcmp(block.add(at).cast(), BLANK.as_ptr().cast(), BLANK.len()) == 0
        };
        let pages: Vec<_> = pages.filter(blank).collect();

        for run in pages.chunk_by(|this, next| this + BLANK.len() == *next) {
            libc::madvise(
                block.add(run[0]).cast(),
                run.len() * BLANK.len(),
                libc::MADV_DONTNEED,
            );
        }
    }
}

/// The bytes that a session has allocated and not freed.
///
/// # Safety
/// `slot` is that of a session which this thread has locked.
pub(super) unsafe fn held(slot: Slot) -> usize {
    // SAFETY: the caller vouches for the slot.
    unsafe { slot.read().addr() }
}

/// # Safety
/// As for [`held`].
unsafe fn count(slot: Slot, gained: usize, lost: usize) {
    // SAFETY: the caller vouches for the slot, which ssh2 uses only in a method that we don't call.
    unsafe {
        slot.write(ptr::without_provenance_mut(
            (held(slot) + gained).saturating_sub(lost),
        ))
    }
}

/// A copy of `bytes` for libssh2 to free, or null.
///
/// # Safety
/// `slot` is that of the session which is calling back.
pub(super) unsafe fn hand_over(bytes: &[u8], slot: Slot) -> *mut u8 {
    let copy = allocate(bytes.len(), slot).cast::<u8>();
    if !copy.is_null() {
        // SAFETY: the new block has room.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), copy, bytes.len()) };
    }
    copy
}

extern "C" fn allocate(size: usize, slot: Slot) -> *mut c_void {
    resize(ptr::null_mut(), size, slot)
}

extern "C" fn resize(block: *mut c_void, size: usize, slot: Slot) -> *mut c_void {
    // SAFETY: libssh2 passes its slot, and null or a live block of `malloc`'s.
    unsafe {
        let before = libc::malloc_usable_size(block);
        let resized = libc::realloc(block, size);
        if !resized.is_null() {
            count(slot, libc::malloc_usable_size(resized), before);
        }
        resized
    }
}

extern "C" fn free(block: *mut c_void, slot: Slot) {
    if block.is_null() {
        return;
    }
    // SAFETY: as above. The slot may lie in the block, so it is written first.
    unsafe {
        let size = libc::malloc_usable_size(block);
        count(slot, 0, size);
        // A session's own block never keeps what it sends in clear, and most of it is released.
        if block != slot.cast() {
            libc::explicit_bzero(block, size);
        }
        libc::free(block);
    }
}
