//! libssh2's I/O callbacks, which lead to a [`Wire`].

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::{ptr, slice};

use libssh2_sys::{self as raw, LIBSSH2_SESSION};
use ssh2::Session;

use super::raw::{UserData, text};
use crate::ssh::native::wire::Wire;

const CALLBACK_DISCONNECT: c_int = 2;
const CALLBACK_SEND: c_int = 5;
const CALLBACK_RECV: c_int = 6;

unsafe extern "C" {
    fn libssh2_session_callback_set2(
        session: *mut LIBSSH2_SESSION,
        kind: c_int,
        callback: *const c_void,
    ) -> *mut c_void;
}

thread_local! {
    /// The [`UserData`] address of the session that this thread is calling, and its wire.
    static LENT: Cell<(usize, *mut Wire)> = const { Cell::new((0, ptr::null_mut())) };
}

/// Connects a session to a [`Wire`] for the length of a call. At other times its I/O fails at
/// once, so that dropping a session or a channel never waits and always frees it.
pub(in crate::ssh::native) struct IoCallbacks(usize);

impl IoCallbacks {
    pub(in crate::ssh::native) fn install(session: &mut Session) -> Self {
        // libssh2 insists on a descriptor, and then only asks whether it blocks. None has this number.
        session.set_tcp_stream(c_int::MAX);
        let mut session = session.raw();
        // SAFETY: the session is live and locked, and the callbacks have libssh2's signatures.
        unsafe {
            libssh2_session_callback_set2(&mut *session, CALLBACK_SEND, send as _);
            libssh2_session_callback_set2(&mut *session, CALLBACK_RECV, receive as _);
            libssh2_session_callback_set2(&mut *session, CALLBACK_DISCONNECT, disconnected as _);
            Self(raw::libssh2_session_abstract(&mut *session).addr())
        }
    }

    pub(in crate::ssh::native) fn lend<T>(&self, wire: &mut Wire, call: impl FnOnce() -> T) -> T {
        struct Restore((usize, *mut Wire));
        impl Drop for Restore {
            fn drop(&mut self) {
                LENT.set(self.0);
            }
        }
        let _restore = Restore(LENT.replace((self.0, wire)));
        call()
    }
}

fn with_wire(session: UserData, io: impl FnOnce(&mut Wire) -> Option<usize>) -> isize {
    let (owner, wire) = LENT.get();
    if owner != session.addr() {
        return -libc::EPIPE as isize;
    }
    // SAFETY: `lend` holds the wire's only borrow while it is in `LENT`, and a wire makes no
    // libssh2 calls, so this is not re-entered.
    let count = io(unsafe { &mut *wire });
    count.map_or(-libc::EAGAIN as isize, |count| count as isize)
}

unsafe extern "C" fn send(
    _: c_int,
    bytes: *mut u8,
    length: usize,
    _: c_int,
    session: UserData,
) -> isize {
    // SAFETY: libssh2 passes `length` bytes that it has written.
    let bytes = unsafe { slice::from_raw_parts(bytes, length) };
    with_wire(session, |wire| {
        wire.queue(bytes);
        Some(length)
    })
}

unsafe extern "C" fn receive(
    _: c_int,
    to: *mut u8,
    length: usize,
    _: c_int,
    session: UserData,
) -> isize {
    // SAFETY: libssh2 passes `length` bytes of its own, which nothing else uses during the call.
    let buffer = unsafe { slice::from_raw_parts_mut(to, length) };
    with_wire(session, |wire| wire.receive(buffer))
}

unsafe extern "C" fn disconnected(
    _: *mut LIBSSH2_SESSION,
    _reason: c_int,
    message: *const u8,
    length: c_int,
    _language: *const u8,
    _language_length: c_int,
    session: UserData,
) {
    // SAFETY: libssh2 passes null, or `length` bytes of the packet.
    let message = unsafe { text(message, length as usize) };
    with_wire(session, |wire| {
        wire.hear_goodbye(&message);
        None
    });
}
