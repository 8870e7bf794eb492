//! A request as it goes on the wire.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bsup::{Field, Keep, MAX_TAIL, MAX_TEXT};

use super::{Capture, invalid};
use crate::report::Failure;

/// What a request's defaults depend on, beyond the request itself.
#[derive(Clone, Copy, Default)]
pub(crate) struct EncodingContext {
    /// The target is this machine.
    pub(crate) local: bool,
    /// The run outlasts its connection, unless it says otherwise.
    pub(crate) goes_on: bool,
    /// Whether stdout, and stderr, are held in memory until the run ends.
    pub(crate) collected: [bool; 2],
}

/// A checked request.
#[derive(Clone, Debug, Default)]
pub(crate) struct Encoded {
    pub(crate) fields: bsup::Request,
    pub(crate) text: Vec<u8>,
    /// Whether the bound on stdout, and on stderr, is ours and not the caller's choice.
    pub(crate) bounded_unasked: [bool; 2],
    /// How much of a put's input only says where its pieces go.
    pub(crate) framing_len: u64,
}

/// Rounds up, so that no limit comes early.
pub(crate) fn milliseconds(duration: Duration) -> u64 {
    duration
        .as_nanos()
        .div_ceil(1_000_000)
        .try_into()
        .unwrap_or(u64::MAX)
}

fn too_long() -> Failure {
    invalid("the arguments and environment take more than 8 MiB; send the data as input")
}

impl EncodingContext {
    /// Makes a path mean on this machine what it means to the caller, who may have changed
    /// directory since the shim started. Paths of other machines, and `~/`, are the target's to read.
    pub(super) fn anchor(self, path: &Path) -> PathBuf {
        if !self.local || path.is_absolute() || path.starts_with("~") {
            return path.into();
        }
        // A directory that has been removed has no other name.
        let removed = |_| format!("/proc/{}/cwd", std::process::id()).into();
        std::env::current_dir().unwrap_or_else(removed).join(path)
    }
}

impl Encoded {
    /// Appends one string of the text, made of `parts`.
    pub(crate) fn push(&mut self, field: Field, parts: &[&OsStr]) -> Result<(), Failure> {
        self.text.push(field as u8);
        for part in parts {
            if part.as_bytes().contains(&0) {
                return Err(invalid(
                    "an argument, variable or path holds a NUL byte, which Linux can't pass; \
                     send such data as input",
                ));
            }
            if self.text.len() + part.len() >= MAX_TEXT {
                return Err(too_long());
            }
            self.text.extend_from_slice(part.as_bytes());
        }
        self.text.push(0);
        self.fields.text_len = self.text.len() as u32;
        Ok(())
    }

    /// Puts the strings of `added` first, since arguments must come last.
    pub(crate) fn prepend(&mut self, added: Self) -> Result<(), Failure> {
        self.text.splice(..0, added.text);
        self.fields.text_len = self.text.len() as u32;
        if self.text.len() > MAX_TEXT {
            Err(too_long())
        } else {
            Ok(())
        }
    }

    /// Whether the output and the result may be those of a run that another request started.
    pub(crate) fn may_follow(&self) -> bool {
        self.fields.digest.is_some()
            || matches!(
                self.fields.action,
                bsup::Action::Follow | bsup::Action::Stop
            )
    }

    /// The strings of one field.
    pub(crate) fn strings(&self, wanted: Field) -> impl Iterator<Item = &OsStr> {
        bsup::fields(&self.text)
            .filter(move |(field, _)| *field == wanted)
            .map(|(_, string)| OsStr::from_bytes(string.to_bytes()))
    }

    /// The first string of a field, for messages.
    pub(crate) fn first(&self, field: Field) -> &OsStr {
        self.strings(field).next().unwrap_or_default()
    }

    /// Sets how much of stdout (0) or stderr (1) is sent.
    pub(super) fn capture(
        &mut self,
        index: usize,
        chosen: Option<Capture>,
        context: EncodingContext,
    ) -> Result<(), Failure> {
        self.bounded_unasked[index] = chosen.is_none() && context.collected[index];
        *[&mut self.fields.stdout, &mut self.fields.stderr][index] = match chosen {
            Some(Capture::Tail(bytes)) if bytes > MAX_TAIL => {
                return Err(invalid(
                    "a tail can't be longer than 1 GiB; ask for less, or stream the output",
                ));
            }
            Some(Capture::Limit(bytes)) => Keep::Limit(bytes),
            Some(Capture::Head(bytes)) => Keep::Head(bytes),
            Some(Capture::Tail(bytes)) => Keep::Tail(bytes),
            None if context.collected[index] => Keep::Head(Capture::DEFAULT_LIMIT),
            Some(Capture::Stream) | None => Keep::All,
        };
        Ok(())
    }
}
