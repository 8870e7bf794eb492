//! Reading a file that a person wrote.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::error::{Result, TargetError};

const MAX_MIB: u64 = 256;

/// The file's text, with `\n` for every line ending and no byte-order mark.
pub(super) fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(&error))?;
    if bytes.len() as u64 > MAX_MIB << 20 {
        let message = format!("it is larger than {MAX_MIB} MiB; check that it is the right file");
        return Err(TargetError::new(message));
    }
    let text = String::from_utf8(bytes).ok();
    let text = text.filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| TargetError::new("it is not UTF-8 text; save it as UTF-8"))?;
    // Files that were joined with `cat` have a mark at each seam.
    let text = text.replace('\u{feff}', "");
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

pub(super) fn unreadable(error: &std::io::Error) -> TargetError {
    TargetError::new(format!(
        "can't read it: {error}; check the path and its permissions"
    ))
}
