//! SafeRun's command line, in which each value is joined to its letter.

use std::ffi::OsString;
use std::num::NonZeroU64;
use std::str::FromStr;
use std::time::Duration;

use super::error::{HarnessCode, HarnessError};

pub const HELP: &str = "\
Run an untrusted program within limits, and say by the exit code how it behaved

Usage: bsupctl saferun [OPTIONS] PROGRAM [ARG]...

Options, each with its value joined on, as in -T1000:
  -TMS    Wall time [default: 1000000]
  -tMS    CPU time of each process [default: 10000]
  -pN     Descendants at once [default: 10]
  -oN     Bytes each of stdout and stderr, or of both if they are one file; the rest is
          dropped [default: 1000000]
  -uNAME  Run as this account; needs root
  -r      Chroot to the current directory; needs root
  -i      Unread input is no fault; -iN requires exactly N unread bytes
  -b      Binary input, by pipe; unread input is no fault

The exit code is the first that applies:
  The harness failed: 180 fork, 181 options, 182 wait, 183 chroot, 184 exec, 185 account,
    186 polling, 187 interrupted
  192 plus: 1 time, 2 output, 4 leftover processes, 8 a signal or too many processes, 16 input
  The program's own code, capped at 179

Examples:
  bsupctl saferun -T2000 -p0 ./solution <test.in
";

#[derive(Debug)]
pub struct Options {
    pub wall: Duration,
    pub cpu: Duration,
    pub descendants: u32,
    pub output: u64,
    pub account: Option<String>,
    pub chroot: bool,
    pub binary: bool,
    /// How many bytes of input must stay unread, if that is judged.
    pub unread: Option<u64>,
    pub program: OsString,
    pub arguments: Vec<OsString>,
}

impl Options {
    pub fn parse(words: Vec<OsString>) -> Result<Self, HarnessError> {
        let mut options = Self {
            wall: Duration::from_secs(1000),
            cpu: Duration::from_secs(10),
            descendants: 10,
            output: 1_000_000,
            account: None,
            chroot: false,
            binary: false,
            unread: Some(0),
            program: OsString::new(),
            arguments: Vec::new(),
        };
        let bad = |why: String| HarnessCode::Options.because(format!("{why}; see --help"));
        let mut has_i_option = false;
        let mut words = words.into_iter().peekable();
        while let Some(word) = words.next_if(|word| word.as_encoded_bytes().starts_with(b"-")) {
            if word == "--" {
                break;
            }
            let set = options.set(word.to_str().unwrap_or_default());
            set.map_err(|why| bad(format!("{word:?} {why}")))?;
            has_i_option |= word.as_encoded_bytes().starts_with(b"-i");
        }
        options.program = words
            .next()
            .ok_or_else(|| bad("there is no program to run".into()))?;
        options.arguments = words.collect();
        if options.binary && options.unread.take().is_some() && has_i_option {
            return Err(bad(
                "-b does not judge the input, so -iN would do nothing; drop one".into(),
            ));
        }
        Ok(options)
    }

    fn set(&mut self, word: &str) -> Result<(), &'static str> {
        match word.split_at_checked(2).unwrap_or_default() {
            ("-T", value) => self.wall = milliseconds(value)?,
            ("-t", value) => self.cpu = milliseconds(value)?,
            ("-p", value) => self.descendants = number(value)?,
            ("-o", value) => self.output = number(value)?,
            ("-u", "") => return Err("needs an account joined to it, as in -unobody"),
            ("-u", name) => self.account = Some(name.into()),
            ("-r", "") => self.chroot = true,
            ("-b", "") => self.binary = true,
            ("-i", "") => self.unread = None,
            ("-i", value) => self.unread = Some(number(value)?),
            _ => return Err("is not an option"),
        }
        Ok(())
    }
}

fn number<T: FromStr>(text: &str) -> Result<T, &'static str> {
    text.parse()
        .map_err(|_| "needs a whole number joined to it, as in -p10")
}

fn milliseconds(text: &str) -> Result<Duration, &'static str> {
    let parsed = text
        .parse()
        .map(|count: NonZeroU64| Duration::from_millis(count.get()));
    parsed.map_err(|_| "needs milliseconds joined to it, at least 1, as in -T1000")
}
