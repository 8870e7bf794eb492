//! The parts of libssh2 that the ssh2 crate leaves out: callbacks for I/O and for signing.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

use libssh2_sys::{self as raw, LIBSSH2_SESSION};
use ssh2::{Error, Session};

use super::wire::Wire;

/// The address of a session's slot for user data. Every callback is given it.
type Slot = *mut *mut c_void;
type Io = unsafe extern "C" fn(c_int, *mut u8, usize, c_int, Slot) -> isize;
type Sign = unsafe extern "C" fn(
    *mut LIBSSH2_SESSION,
    *mut *mut u8,
    *mut usize,
    *const u8,
    usize,
    Slot,
) -> c_int;

/// Given the data to sign, returns the signature without its algorithm's name.
pub(super) type Signer<'a> = &'a mut dyn FnMut(&[u8]) -> Option<Vec<u8>>;

const CALLBACK_SEND: c_int = 5;
const CALLBACK_RECV: c_int = 6;

unsafe extern "C" {
    fn libssh2_session_callback_set2(
        session: *mut LIBSSH2_SESSION,
        kind: c_int,
        io: Io,
    ) -> *mut c_void;
    fn libssh2_userauth_publickey(
        session: *mut LIBSSH2_SESSION,
        user: *const c_char,
        key: *const u8,
        key_length: usize,
        sign: Sign,
        signer: Slot,
    ) -> c_int;
}

thread_local! {
    /// The session that this thread is calling, and its wire. ssh2 uses the slot's content itself.
    static LENT: Cell<(usize, *mut Wire)> = const { Cell::new((0, ptr::null_mut())) };
}

/// Connects a session to a [`Wire`] for the length of a call. At other times its I/O fails at
/// once, so that dropping a session or a channel never waits and always frees it.
pub(super) struct Plug(usize);

impl Plug {
    pub(super) fn fit(session: &mut Session) -> Self {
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

    pub(super) fn lend<T>(&self, wire: &mut Wire, call: impl FnOnce() -> T) -> T {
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
    // SAFETY: libssh2 passes `length` bytes of its zero-initialised session, or of a local.
    let buffer = unsafe { slice::from_raw_parts_mut(to, length) };
    with_wire(slot, |wire| wire.receive(buffer))
}

unsafe extern "C" fn sign(
    _: *mut LIBSSH2_SESSION,
    signature: *mut *mut u8,
    signature_length: *mut usize,
    data: *const u8,
    data_length: usize,
    signer: Slot,
) -> c_int {
    // SAFETY: `signer` is what `login_with_key` passed, and libssh2 has written `data`.
    let (signer, data) = unsafe {
        let data = slice::from_raw_parts(data, data_length);
        (&mut *signer.cast::<Signer>(), data)
    };
    let Ok(Some(bytes)) = catch_unwind(AssertUnwindSafe(|| signer(data))) else {
        return raw::LIBSSH2_ERROR_PUBLICKEY_UNVERIFIED;
    };
    // SAFETY: the copy fits its allocation, which libssh2 releases with `free`. The two results
    // point to locals of libssh2's.
    unsafe {
        let copy = libc::malloc(bytes.len()).cast::<u8>();
        if copy.is_null() {
            return raw::LIBSSH2_ERROR_ALLOC;
        }
        ptr::copy_nonoverlapping(bytes.as_ptr(), copy, bytes.len());
        (*signature, *signature_length) = (copy, bytes.len());
    }
    0
}

fn outcome(session: &Session, code: c_int) -> Result<(), Error> {
    match code {
        0 => Ok(()),
        _ => Err(Error::from_session_error(session, code)),
    }
}

/// Offers a key or certificate, and calls `signer` only if the server would accept it.
pub(super) fn login_with_key(
    session: &Session,
    user: &CStr,
    key: &[u8],
    mut signer: Signer,
) -> Result<(), Error> {
    let signer = ptr::from_mut(&mut signer).cast();
    let (user, length) = (user.as_ptr(), key.len());
    // SAFETY: the session is locked, and libssh2 keeps none of the pointers past the call.
    let code = unsafe {
        libssh2_userauth_publickey(
            &mut *session.raw(),
            user,
            key.as_ptr(),
            length,
            sign,
            signer,
        )
    };
    outcome(session, code)
}

/// Unlike ssh2's method, this leaves no copy of the password on the heap.
pub(super) fn login_with_password(
    session: &Session,
    user: &CStr,
    password: &str,
) -> Result<(), Error> {
    // SAFETY: the session is locked, and both strings outlive the call.
    let code = unsafe {
        raw::libssh2_userauth_password_ex(
            &mut *session.raw(),
            user.as_ptr(),
            user.count_bytes() as c_uint,
            password.as_ptr().cast(),
            password.len() as c_uint,
            None,
        )
    };
    outcome(session, code)
}

/// The methods that the server offers, or none if it let us in without any.
///
/// ssh2's method panics on a list that is not UTF-8.
pub(super) fn login_methods(session: &Session, user: &CStr) -> Result<String, Error> {
    let length = user.count_bytes() as c_uint;
    // SAFETY: the session stays locked until its list, a C string or null, has been copied.
    let list = unsafe {
        let mut session = session.raw();
        let list = raw::libssh2_userauth_list(&mut *session, user.as_ptr(), length);
        (!list.is_null()).then(|| CStr::from_ptr(list).to_string_lossy().into_owned())
    };
    match list {
        Some(list) => Ok(list),
        None if session.authenticated() => Ok(String::new()),
        None => Err(Error::last_session_error(session).unwrap_or_else(Error::unknown)),
    }
}
