//! The calls of a login, and their callbacks.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

use libssh2_sys::{
    self as raw, LIBSSH2_SESSION, LIBSSH2_USERAUTH_KBDINT_PROMPT as Question,
    LIBSSH2_USERAUTH_KBDINT_RESPONSE as Answer,
};
use secrecy::{ExposeSecret, SecretString};
use ssh2::{Error, Session};

use super::raw::{UserData, malloc_copy, text};

type Sign = unsafe extern "C" fn(
    *mut LIBSSH2_SESSION,
    *mut *mut u8,
    *mut usize,
    *const u8,
    usize,
    UserData,
) -> c_int;

/// Given the data to sign, returns the signature without its algorithm's name.
type Signer<'a> = &'a mut dyn FnMut(&[u8]) -> Option<Vec<u8>>;

/// Our side of a keyboard-interactive login.
pub(in crate::ssh::native) trait Respondent {
    /// Answers one of the questions that came with `instructions`, or declines to.
    fn answer(&mut self, instructions: &str, question: &str) -> Option<SecretString>;

    /// Takes note of words that came with no question.
    fn notice(&mut self, words: &str);
}

unsafe extern "C" {
    fn libssh2_userauth_publickey(
        session: *mut LIBSSH2_SESSION,
        user: *const c_char,
        key: *const u8,
        key_length: usize,
        sign: Sign,
        signer: UserData,
    ) -> c_int;
}

thread_local! {
    /// The `Respondent` of the dialogue that this thread is in. Its callback takes no user data.
    static RESPONDENT: Cell<*mut ()> = const { Cell::new(ptr::null_mut()) };
}

extern "C" fn respond(
    _: *const c_char,
    _: c_int,
    instructions: *const c_char,
    instructions_length: c_int,
    count: c_int,
    questions: *const Question,
    answers: *mut Answer,
    _: UserData,
) {
    // SAFETY: `login_by_dialogue` is lending its respondent, and libssh2 passes a string of that
    // length.
    let (respondent, instructions) = unsafe {
        let instructions = text(instructions.cast(), instructions_length as usize);
        (
            &mut *RESPONDENT.get().cast::<&mut dyn Respondent>(),
            instructions,
        )
    };
    if count == 0 {
        respondent.notice(&instructions);
    }
    for index in 0..count as usize {
        // SAFETY: libssh2 passes `count` questions, and as many zeroed answers.
        let (question, answer) = unsafe {
            let question = &*questions.add(index);
            (
                text(question.text, question.length),
                &mut *answers.add(index),
            )
        };
        let ask = AssertUnwindSafe(|| respondent.answer(&instructions, &question));
        let Ok(Some(secret)) = catch_unwind(ask) else {
            return;
        };
        answer.text = malloc_copy(secret.expose_secret().as_bytes()).cast();
        if !answer.text.is_null() {
            answer.length = secret.expose_secret().len() as c_uint;
        }
    }
}

unsafe extern "C" fn sign(
    _: *mut LIBSSH2_SESSION,
    signature: *mut *mut u8,
    signature_length: *mut usize,
    data: *const u8,
    data_length: usize,
    signer: UserData,
) -> c_int {
    // SAFETY: `signer` is what `login_with_key` passed, and libssh2 has written `data`.
    let (signer, data) = unsafe {
        let data = slice::from_raw_parts(data, data_length);
        (&mut *signer.cast::<Signer>(), data)
    };
    let Ok(Some(bytes)) = catch_unwind(AssertUnwindSafe(|| signer(data))) else {
        return raw::LIBSSH2_ERROR_PUBLICKEY_UNVERIFIED;
    };
    let copy = malloc_copy(&bytes);
    if copy.is_null() {
        return raw::LIBSSH2_ERROR_ALLOC;
    }
    // SAFETY: the two results point to variables of libssh2's, which is waiting for this call.
    unsafe { (*signature, *signature_length) = (copy, bytes.len()) };
    0
}

fn outcome(session: &Session, code: c_int) -> Result<(), Error> {
    match code {
        0 => Ok(()),
        _ => Err(Error::from_session_error(session, code)),
    }
}

/// Offers a key or certificate, and calls `signer` only if the server would accept it.
pub(in crate::ssh::native) fn login_with_key(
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
pub(in crate::ssh::native) fn login_with_password(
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
pub(in crate::ssh::native) fn login_methods(
    session: &Session,
    user: &CStr,
) -> Result<String, Error> {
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

/// The latest banner that [`login_methods`] came across.
///
/// ssh2's method drops one that is not UTF-8.
pub(in crate::ssh::native) fn login_banner(session: &Session) -> Option<Vec<u8>> {
    let mut banner = ptr::null_mut();
    // SAFETY: the session stays locked until its banner, a C string, has been copied.
    unsafe {
        let mut session = session.raw();
        let code = raw::libssh2_userauth_banner(&mut *session, &mut banner);
        (code == 0 && !banner.is_null()).then(|| CStr::from_ptr(banner).to_bytes().into())
    }
}

/// Answers keyboard-interactive questions. Any that `respondent` declines get an empty answer.
///
/// ssh2's method makes a slice of a null pointer if a question is empty.
pub(in crate::ssh::native) fn login_by_dialogue(
    session: &Session,
    user: &CStr,
    mut respondent: &mut dyn Respondent,
) -> Result<(), Error> {
    let outer = RESPONDENT.replace(ptr::from_mut(&mut respondent).cast());
    let length = user.count_bytes() as c_uint;
    // SAFETY: the session is locked, and libssh2 calls `respond` only before it returns.
    let code = unsafe {
        raw::libssh2_userauth_keyboard_interactive_ex(
            &mut *session.raw(),
            user.as_ptr(),
            length,
            Some(respond),
        )
    };
    RESPONDENT.set(outer);
    outcome(session, code)
}
