//! Choosing hosts: lists with ranges, host files and Ansible inventories.
//!
//! ```
//! use bsup_host::targets::{Selection, fold};
//!
//! let mut selection = Selection::new();
//! selection.add_list("web[01-20],deploy@db1:2222")?;
//! selection.exclude_list("web18")?;
//! let targets = selection.targets()?;
//! let names = targets.iter().map(|target| target.name.as_str());
//! assert_eq!(fold(names), "deploy@db1:2222,web[01-17,19-20]");
//! # Ok::<(), bsup_host::targets::TargetError>(())
//! ```

mod file_name;
mod fold;
mod host_file;
mod inventory;
mod pattern;
mod selection;
mod text_file;

pub use file_name::file_name;
pub use fold::fold;
pub use inventory::Inventory;
pub use selection::Selection;

use crate::ssh::Destination;

/// The most hosts that a selection, its exclusions or an inventory may name, repeats included.
// A fuzzer that may name a million hosts spends its time on little else.
pub const MAX_HOSTS: usize = if cfg!(fuzzing) { 1_000 } else { 1_000_000 };

/// A chosen host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// What results call it. It holds no `/` and is never `.` or `..`, so it can name a file.
    pub name: String,
    /// Where to log in.
    pub destination: Destination,
}

impl Target {
    /// A host that comes from no inventory.
    pub fn new(name: impl Into<String>, destination: Destination) -> Self {
        Self {
            name: name.into(),
            destination,
        }
    }

    /// A name for a file or folder that belongs to this host. See [`file_name`].
    pub fn file_name(&self) -> String {
        file_name(&self.name)
    }
}

/// Why hosts could not be chosen. The message names the file and line, if there is one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TargetError(String);

impl TargetError {
    fn new(message: impl ToString) -> Self {
        Self(message.to_string())
    }

    fn in_file(self, path: &std::path::Path) -> Self {
        // The path may come from an `#include` line.
        let path = path.to_string_lossy();
        Self(format!("{}: {}", path.escape_debug(), self.0))
    }

    fn on_line(self, line: usize) -> Self {
        Self(format!("line {line}: {}", self.0))
    }
}

type Result<T> = std::result::Result<T, TargetError>;

/// The start of `text`, in quotes, for a message.
fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}
