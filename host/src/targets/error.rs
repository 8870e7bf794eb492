//! Why hosts could not be chosen.

use std::path::Path;

/// Why hosts could not be chosen. The message names the file and line, if there is one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct TargetError {
    message: String,
    advice: Option<Advice>,
}

/// What a [`TargetError`] tells the user to do, so that a program can name its own option for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Advice {
    /// Give an inventory, or give this file as one.
    ReadAsInventory,
    /// Give the file as a host file.
    ReadAsHostFile,
    /// Choose this name as a group.
    ChooseGroup(String),
    /// Exclude this host.
    Exclude(String),
    /// Narrow the selection with a limit.
    Limit,
}

pub(super) type Result<T> = std::result::Result<T, TargetError>;

impl TargetError {
    /// What the message advises, if it is something that a program may have an option for.
    pub fn advice(&self) -> Option<&Advice> {
        self.advice.as_ref()
    }

    pub(super) fn new(message: impl ToString) -> Self {
        Self {
            message: message.to_string(),
            advice: None,
        }
    }

    pub(super) fn advise(mut self, advice: Advice) -> Self {
        self.advice = Some(advice);
        self
    }

    pub(super) fn after(mut self, start: impl std::fmt::Display) -> Self {
        self.message = format!("{start}{}", self.message);
        self
    }

    pub(super) fn in_file(self, path: &Path) -> Self {
        // The path may come from an `#include` line, so it may hold anything.
        self.after(format_args!("{}: ", path.to_string_lossy().escape_debug()))
    }

    pub(super) fn on_line(self, line: usize) -> Self {
        self.after(format_args!("line {line}: "))
    }
}

/// The start of `text`, in quotes, for a message.
pub(super) fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}
