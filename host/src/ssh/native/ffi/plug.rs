//! libssh2's I/O callbacks, which lead to a [`Wire`].

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::{ptr, slice};

use libssh2_sys::{self as raw, LIBSSH2_SESSION};
use ssh2::Session;

use super::{Slot, heap};
use crate::ssh::native::wire::Wire;

type Io = unsafe extern "C" fn(c_int, *mut u8, usize, c_int, Slot) -> isize;
const CALLBACK_SEND: c_int = 5;
const CALLBACK_RECV: c_int = 6;

unsafe extern "C" {
    fn libssh2_session_callback_set2(
        session: *mut LIBSSH2_SESSION,
        kind: c_int,
        io: Io,
    ) -> *mut c_void;
}

thread_local! {
    /// The session that this thread is calling, and its wire.
    static LENT: Cell<(usize, *mut Wire)> = const { Cell::new((0, ptr::null_mut())) };
}

/// Connects a session to a [`Wire`] for the length of a call. At other times its I/O fails at
/// once, so that dropping a session or a channel never waits and always frees it.
pub(in crate::ssh::native) struct Plug(usize);

impl Plug {
    pub(in crate::ssh::native) fn fit(session: &mut Session) -> Self {
        // libssh2 insists on a descriptor, and then only asks whether it blocks. None has this number.
        session.set_tcp_stream(c_int::MAX);
        let mut session = session.raw();
        // SAFETY: the session is live and locked, and the callbacks have libssh2's signatures.
        unsafe {
            libssh2_session_callback_set2(&mut *session, CALLBACK_SEND, send);
            libssh2_session_callback_set2(&mut *session, CALLBACK_RECV, receive);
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

fn with_wire(slot: Slot, io: impl FnOnce(&mut Wire) -> Option<usize>) -> isize {
    let (owner, wire) = LENT.get();
    if owner != slot.addr() {
        return -libc::EPIPE as isize;
    }
    // SAFETY: `lend` holds the wire's only borrow while it is in `LENT`, and a wire makes no
    // libssh2 calls, so this is not re-entered.
    let count = io(unsafe { &mut *wire });
    count.map_or(-libc::EAGAIN as isize, |count| count as isize)
}

unsafe extern "C" fn send(_: c_int, bytes: *mut u8, length: usize, _: c_int, slot: Slot) -> isize {
    // SAFETY: libssh2 passes `length` bytes that it has written.
    let bytes = unsafe { slice::from_raw_parts(bytes, length) };
    with_wire(slot, |wire| {
        wire.queue(bytes);
        Some(length)
    })
}

unsafe extern "C" fn receive(_: c_int, to: *mut u8, length: usize, _: c_int, slot: Slot) -> isize {
    // SAFETY: libssh2 passes its slot, and `length` bytes of its zeroed session or of a local.
    let (buffer, held) = unsafe { (slice::from_raw_parts_mut(to, length), heap::held(slot)) };
    with_wire(slot, |wire| wire.receive(buffer, held))
}
