//! The parts of libssh2 that the ssh2 crate leaves out, or handles unsoundly.
#![allow(unsafe_code)]

mod auth;
mod heap;
mod plug;

pub(super) use auth::{login_by_dialogue, login_methods, login_with_key, login_with_password};
pub(super) use heap::metered_session;
pub(super) use plug::Plug;

/// The address of a session's word for user data. Every callback is given it.
type Slot = *mut *mut std::ffi::c_void;
