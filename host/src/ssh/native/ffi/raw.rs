//! Passing bytes to and from libssh2's callbacks.

use std::{ptr, slice};

/// The address of a session's word for user data. Every callback is given it.
pub(super) type UserData = *mut *mut std::ffi::c_void;

/// # Safety
/// `start` has `length` bytes, or is null, as libssh2 leaves it for an empty string.
pub(super) unsafe fn text(start: *const u8, length: usize) -> String {
    // SAFETY: the caller vouches for the bytes.
    let bytes = (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, length) });
    String::from_utf8_lossy(bytes.unwrap_or_default()).into()
}

/// A copy of `bytes` for libssh2 to free, or null. ssh2's sessions use its default, `malloc`.
pub(super) fn malloc_copy(bytes: &[u8]) -> *mut u8 {
    // SAFETY: a block that is not null is new, and has room for the bytes.
    unsafe {
        let copy = libc::malloc(bytes.len()).cast::<u8>();
        if !copy.is_null() {
            ptr::copy_nonoverlapping(bytes.as_ptr(), copy, bytes.len());
        }
        copy
    }
}
