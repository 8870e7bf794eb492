//! The strings of a request, which the server hands over in a file.

use core::ffi::CStr;

use bsup::{Field, Request, Step, fields};
use rustix::fd::OwnedFd;

use crate::failure::{During, Failure};
use crate::sys::Mapping;

#[derive(Clone, Copy)]
pub struct RequestText<'a>(pub &'a [u8]);

impl<'a> RequestText<'a> {
    /// Reads the text of `request` from `file` into `memory`.
    pub fn read(
        request: &Request,
        file: &OwnedFd,
        memory: &'a mut Mapping<u8>,
    ) -> Result<Self, Failure> {
        memory
            .fit(request.text_len as usize)
            .during(Step::Request)?;
        let len = rustix::io::pread(file, &mut memory[..], 0).during(Step::Request)?;
        Ok(Self(&memory[..len]))
    }

    pub fn fields(self) -> impl Iterator<Item = (Field, &'a CStr)> {
        fields(self.0)
    }

    /// Every string of a field. As with [`first`](Self::first), the arguments end the search.
    pub fn all(self, wanted: Field) -> impl Iterator<Item = &'a CStr> {
        let mut fields = self.fields();
        core::iter::from_fn(move || next_of(wanted, &mut fields))
    }

    /// The most strings that it can have, since each takes a tag and a NUL.
    pub fn most_strings(self) -> usize {
        self.0.len() / 2
    }

    /// The tag of the first string that this version can't read, if there is one.
    pub fn unknown_tag(self) -> Option<u8> {
        let known: usize = self
            .fields()
            .map(|(_, string)| string.count_bytes() + 2)
            .sum();
        self.0.get(known).copied()
    }

    /// The first string of a field. The search ends at the first argument, since arguments come
    /// last and there may be a great many.
    pub fn first(self, wanted: Field) -> Option<&'a CStr> {
        self.fields()
            .find(|&(field, _)| field == wanted || field == Field::Argument)
            .and_then(|(field, string)| (field == wanted).then_some(string))
    }

    /// Whether a field has a variable of this name, with or without a value.
    pub fn names_variable(self, wanted: Field, name: &[u8]) -> bool {
        self.fields()
            .take_while(|&(field, _)| field != Field::Argument)
            .any(|(field, string)| field == wanted && variable_name(string) == name)
    }
}

#[inline(never)]
fn next_of<'a>(wanted: Field, fields: impl Iterator<Item = (Field, &'a CStr)>) -> Option<&'a CStr> {
    for (field, string) in fields {
        if field == wanted {
            return Some(string);
        } else if field == Field::Argument {
            break;
        }
    }
    None
}

/// The part of `NAME=value` before the equals sign.
pub fn variable_name(variable: &CStr) -> &[u8] {
    let mut parts = variable.to_bytes().split(|&byte| byte == b'=');
    parts.next().unwrap_or_default()
}
