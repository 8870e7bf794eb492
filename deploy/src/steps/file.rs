//! Reading a file of steps, in YAML or as JSON lines.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Cursor, Read};
use std::path::Path;

use super::yaml;
use crate::error::{Error, Result};
use crate::input;
use crate::request::{self, Id, Keys};

/// Where a step was written, for messages. One from the command line has no file.
#[derive(Clone, Default)]
pub struct Origin {
    file: String,
    line: usize,
    key_lines: BTreeMap<String, usize>,
}

impl Origin {
    /// The error for `why`. If that begins with a key, it is given that key's line.
    pub fn error(&self, why: impl std::fmt::Display) -> Error {
        let why = why.to_string();
        let key = why.split([' ', ':']).next().unwrap_or_default();
        let line = self.key_lines.get(key.trim_matches('"'));
        match self.file.is_empty() {
            true => Error::Usage(why),
            false => Error::Usage(format!(
                "{}: line {}: {why}",
                self.file,
                line.unwrap_or(&self.line)
            )),
        }
    }
}

/// Gives each step of the file to `make`, in order.
pub fn read<T>(path: &Path, mut make: impl FnMut(Keys, Id, Origin) -> Result<T>) -> Result<Vec<T>> {
    let unreadable = |error| Error::unreadable(path, &error);
    let origin = |line, key_lines| Origin {
        file: path.display().to_string(),
        line,
        key_lines,
    };
    let mut source = input::lines_of(path)?;
    let (start, is_json) = read_start(&mut source).map_err(unreadable)?;
    let source = Cursor::new(start).chain(source);
    let mut steps = Vec::new();
    if is_json {
        for line in request::lines(source) {
            let line = line.map_err(unreadable)?;
            let origin = origin(line.number as usize, BTreeMap::new());
            let keys = line.keys.map_err(|why| origin.error(why))?;
            steps.push(make(keys, line.id, origin)?);
        }
    } else {
        let text = read_text(source).map_err(unreadable)?;
        let located = |(line, why)| origin(line, BTreeMap::new()).error(why);
        for item in yaml::read(&text).map_err(located)? {
            let (id, keys) = Keys::from_yaml(item.keys);
            steps.push(make(keys, id, origin(item.line, item.lines))?);
        }
    }
    match steps.is_empty() {
        true => Err(Error::Usage(format!(
            "{}: it has no steps; write some",
            path.display()
        ))),
        false => Ok(steps),
    }
}

/// Reads up to the first line that is no comment, and says whether that begins a JSON object.
fn read_start(source: impl BufRead) -> io::Result<(Vec<u8>, bool)> {
    let (mut source, mut start) = (source.take(yaml::MAX_BYTES as u64), Vec::new());
    loop {
        let count = source.read_until(b'\n', &mut start)?;
        let line = &start[start.len() - count..];
        match line
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(line)
            .trim_ascii()
        {
            [] | [b'#', ..] if count > 0 => {}
            line => {
                let is_json = line.starts_with(b"{");
                return Ok((start, is_json));
            }
        }
    }
}

fn read_text(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    source
        .take(yaml::MAX_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() > yaml::MAX_BYTES {
        return Err(io::Error::other(
            "it is larger than 16 MiB; keep large content in files of its own",
        ));
    }
    let text = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'));
    text.ok_or_else(|| io::Error::other("it is not UTF-8 text; save it as UTF-8"))
}
