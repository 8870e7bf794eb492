//! What `~/` stands for at the start of a path.

use core::ffi::CStr;

use bsup::Step;
use rustix::fs::{AtFlags, CWD, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::failure::Failure;
use crate::files;
use crate::sys::Strings;
use crate::text::{Path, number};

/// The value of `HOME` that the shim was started with.
#[derive(Clone, Copy)]
pub struct Home(Option<&'static CStr>);

impl Home {
    pub fn of(environment: Strings) -> Self {
        Self(environment.value_of(b"HOME"))
    }

    /// Writes `path` to `expanded`, with this process's home in place of a leading `~`.
    pub fn expand<'a>(self, path: &CStr, expanded: &'a mut Path) -> Result<&'a CStr, Failure> {
        let mut rest = path.to_bytes();
        if let [b'~'] | [b'~', b'/', ..] = rest {
            self.push(expanded).ok_or((Step::Home, Errno::NOENT))?;
            rest = &rest[1..];
        }
        Ok(expanded.push(rest).finish())
    }

    fn push(self, to: &mut Path) -> Option<()> {
        let uid = geteuid().as_raw();
        // After sudo or a change of account, HOME may still be that of the account before.
        let is_ours = |home: &&CStr| {
            files::status(CWD, home, AtFlags::empty()).is_ok_and(|home| home.stx_uid == uid)
        };
        if let Some(home) = self.0.filter(is_ours) {
            to.push(home.to_bytes());
            return Some(());
        }
        let accounts = files::open(CWD, c"/etc/passwd", OFlags::RDONLY).ok()?;
        let (mut buffer, mut offset) = ([0; 4096], 0);
        // Each read starts at a line, and only that line is used.
        while let Ok(count @ 1..) = rustix::io::pread(&accounts, &mut buffer[..], offset) {
            let (mut line_len, mut column, mut start, mut is_ours) = (count, 0, 0, false);
            for (at, &byte) in buffer.iter().take(count).enumerate() {
                if byte == b'\n' {
                    line_len = at + 1;
                    break;
                } else if byte == b':' {
                    let field = buffer.get(start..at)?;
                    is_ours |= column == 2 && number(field) == Some(uid);
                    if column == 5 && is_ours {
                        return to.push(field).as_bytes().starts_with(b"/").then_some(());
                    }
                    (column, start) = (column + 1, at + 1);
                }
            }
            offset += line_len as u64;
        }
        None
    }
}
