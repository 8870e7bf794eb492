//! Copying a tree of files. The controller and the target run this same code, at either end.
//!
//! 1. The sender [`scan`]s its tree, and sends the [`Manifest`].
//! 2. The receiver compares that with what it has, and asks for the files that it lacks.
//! 3. The sender [sends](send) those, and the receiver [puts them in place](receive).
//!
//! Neither end trusts the other. Each reaches a file only through its folder's descriptor, one name
//! at a time, so a link that appears in the tree is never followed.

mod content;
mod folder;
mod glob;
mod hashes;
mod manifest;
mod messages;
mod receive;
mod scan;
mod select;
mod send;
mod wire;

pub use crate::platform::real_path;
pub use folder::{DRAFT_PREFIX, remove_abandoned_drafts};
pub use glob::{Excludes, has_wildcards};
pub use hashes::{Hashes, file_name_for};
pub use manifest::{MAX_DEPTH, MAX_ENTRIES, Manifest};
pub use messages::{Change, Counts, Description, Order, Problem, Problems, Reply, Rules, Summary};
pub use receive::{Destination, receive};
pub use scan::scan;
pub use select::select;
pub use send::{send, wanted_size};
pub use wire::{Broken, Link, Wire};

/// The exit code of a copier that has given way to another sync of the same folder.
pub const GAVE_WAY: u8 = 3;

/// What a copy tells whoever is watching it.
pub trait Observer {
    /// This many files, of this many bytes in all, are about to cross the link.
    fn expect(&mut self, _files: u64, _bytes: u64) {}

    /// This many more have crossed it.
    fn advance(&mut self, _files: u64, _bytes: u64) {}
}

impl Observer for () {}
