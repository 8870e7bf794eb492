//! Our own stdin, which only one flag may use.

use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use clap::builder::{PathBufValueParser, TypedValueParser};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Stat, fstat, stat};
use rustix::io::Errno;
use rustix::stdio::stdin;

use crate::pipes;

static TAKEN: AtomicBool = AtomicBool::new(false);

/// The parser of a flag that names a file for us to read. It notes if that file is stdin.
///
/// A second reader would find a pipe empty, or be given the password that the first had read.
pub fn or_file() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| {
        let shared =
            path == Path::new("-") || is_file(&path) && !is_null() && !stdin().is_terminal();
        match shared && TAKEN.swap(true, Ordering::Relaxed) {
            true => Err("another flag reads stdin already; give one of them a file"),
            false => Ok(path),
        }
    })
}

pub fn is_taken() -> bool {
    TAKEN.load(Ordering::Relaxed)
}

pub fn is_null() -> bool {
    is_file(Path::new("/dev/null"))
}

fn is_file(path: &Path) -> bool {
    let inode = |status: Stat| (status.st_dev, status.st_ino);
    fstat(stdin()).is_ok_and(|own| stat(path).map(inode) == Ok(inode(own)))
}

/// Whether reading would stop us, as a background job of a terminal.
pub fn is_in_background() -> bool {
    rustix::termios::tcgetpgrp(stdin())
        .is_ok_and(|foreground| foreground != rustix::process::getpgrp())
}

/// Reads it unbuffered, and blocking even if a program that shares it chose otherwise.
pub struct Stdin;

impl Read for Stdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match rustix::io::read(stdin(), &mut *buffer) {
                Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&stdin(), PollFlags::IN)], None),
                read => return Ok(read.inspect(|&count| pipes::fit(stdin(), count))?),
            }
        }
    }
}
