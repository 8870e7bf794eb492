//! A checked request, and its input.

use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;

use super::Edition;
pub(crate) use crate::request::Encoded as Job;

#[derive(Clone)]
pub(crate) enum Input {
    Bytes(Bytes),
    /// With a cell, every run must find the file as the first did.
    Path(PathBuf, Option<Arc<OnceLock<Edition>>>),
    Reader(Arc<Mutex<Option<Box<dyn Read + Send>>>>),
    /// The shim for the target's CPU.
    Shim,
}
