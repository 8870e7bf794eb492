//! A transport starts a program on the target and yields its standard streams. Nothing more.

mod fingerprint;
mod inherited;
// Parts of `messenger` and `sockets` are used only by the broker and its logins, which need ssh2.
#[cfg_attr(not(feature = "ssh2"), expect(dead_code))]
mod messenger;
mod pipe;
mod process;
mod reaper;
pub(crate) mod runtime_folder;
#[cfg_attr(not(feature = "ssh2"), expect(dead_code))]
mod sockets;

pub(crate) use fingerprint::{Digest, Fingerprint};
pub(crate) use inherited::withhold_inherited;
pub(crate) use messenger::Messenger;
pub(crate) use pipe::Pipe;
pub(crate) use process::{Carrier, ProcessPipe, Sharing};
pub(crate) use reaper::reap_later;
pub(crate) use sockets::Sockets;
#[cfg(feature = "ssh2")]
pub(crate) use sockets::socket_pair;
