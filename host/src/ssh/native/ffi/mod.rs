//! The parts of libssh2's public interface that the ssh2 crate leaves out, or handles unsoundly.
#![allow(unsafe_code)]

mod auth;
mod callbacks;
mod raw;

pub(super) use auth::{
    Respondent, login_banner, login_by_dialogue, login_methods, login_with_key, login_with_password,
};
pub(super) use callbacks::IoCallbacks;
