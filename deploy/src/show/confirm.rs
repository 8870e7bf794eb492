//! `--confirm`: asking on the terminal before each stage.

use std::fs::File;
use std::io::{self, Read, Write};

use bsup_host::Canceller;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::console::{bar, escape};
use crate::error::{Error, Result};

/// How often the wait for an answer checks whether Ctrl-C has been pressed.
const GLANCE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

pub struct Terminal(File);

impl Terminal {
    /// Our stdin may be the commands' input, so the answers never come from there.
    pub fn open() -> Result<Self> {
        let opened = File::options().read(true).write(true).open("/dev/tty");
        let none = |_| {
            Error::usage("--confirm needs a terminal to ask on, and there is none; leave it out")
        };
        opened.map(Self).map_err(none)
    }

    /// Whether the answer is yes. Any other answer, and a lost terminal, is no.
    pub fn confirms(&mut self, stage: &str, canceller: &Canceller) -> bool {
        let answer = bar::suspend(|| self.ask(stage, canceller)).unwrap_or_default();
        matches!(&answer.trim_ascii().to_ascii_lowercase()[..], b"y" | b"yes")
    }

    fn ask(&mut self, stage: &str, canceller: &Canceller) -> io::Result<Vec<u8>> {
        write!(self.0, "{}. Go on? [y/N] ", escape::message(stage))?;
        let mut line = [0; 4096];
        while !canceller.is_cancelled() {
            if poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&GLANCE)) == Ok(1) {
                let count = self.0.read(&mut line)?;
                return Ok(line[..count].into());
            }
        }
        Ok(Vec::new())
    }
}
