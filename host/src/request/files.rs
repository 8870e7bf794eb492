//! Copying one file to the target, or from it.

use std::ffi::OsStr;
use std::path::Path;

use bsup::Field;
use serde::{Deserialize, Serialize};

use super::{Capture, Encoded, EncodingContext, Word, invalid};
use crate::report::Failure;

/// The options of a [put](crate::Host::put).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Put {
    /// The file on the target.
    pub path: Word,
    /// Its permission bits.
    pub mode: Option<u32>,
    /// Its `USER`, `USER:GROUP` or `:GROUP`, as the target names or numbers them.
    pub owner: Option<String>,
    /// Overwrite the file once all of the data has arrived, where a rename can't replace it.
    pub in_place: bool,
}

/// The options of a [get](crate::Host::get).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Get {
    /// The file on the target.
    pub path: Word,
    /// How much of it is sent.
    pub capture: Option<Capture>,
}

impl Put {
    /// A put of this file on the target.
    pub fn new(path: impl AsRef<OsStr>) -> Self {
        let path = Word::new(path);
        Self {
            path,
            ..Self::default()
        }
    }

    pub(super) fn encode(
        &self,
        directory: Option<&OsStr>,
        context: EncodingContext,
        encoded: &mut Encoded,
    ) -> Result<(), Failure> {
        if self.mode.is_some_and(|mode| mode > 0o7777) {
            return Err(invalid("a mode is at most 7777 in octal"));
        }
        encoded.fields.action = bsup::Action::Put;
        encoded.fields.mode = self.mode;
        encoded.fields.in_place = self.in_place;
        push_path(&self.path, directory, context, encoded)
    }
}

impl Get {
    /// A get of this file on the target.
    pub fn new(path: impl AsRef<OsStr>) -> Self {
        let path = Word::new(path);
        Self {
            path,
            ..Self::default()
        }
    }

    pub(super) fn encode(
        &self,
        directory: Option<&OsStr>,
        context: EncodingContext,
        encoded: &mut Encoded,
    ) -> Result<(), Failure> {
        encoded.fields.action = bsup::Action::Get;
        encoded.capture(0, self.capture, context)?;
        push_path(&self.path, directory, context, encoded)
    }
}

fn push_path(
    path: &OsStr,
    directory: Option<&OsStr>,
    context: EncodingContext,
    encoded: &mut Encoded,
) -> Result<(), Failure> {
    let path = Path::new(path);
    let directory = directory.filter(|_| !path.starts_with("~"));
    let path = Path::new(directory.unwrap_or_default()).join(path);
    encoded.push(Field::Argument, &[context.anchor(&path).as_ref()])
}
