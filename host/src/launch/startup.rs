//! Reading what a target prints before the shim's sentinel. It does no I/O and reads no clock.
//!
//! Messages from sudo are translated and may quote our command line, so only events count: our own
//! markers, our own prompt, and the end of the stream.

use std::fmt;
use std::time::Duration;

use bsup::{Cpu, Nonce, Sentinel};
use memchr::memmem::find;

use super::elevator::Elevator;
use super::line::Token;
use super::shims::{names, no_shim_for};
use crate::report::{ErrorKind, Excerpt, Failure, Remedy, quoted};

/// How much a transport may print before the sentinel.
const MAX_NOISE: usize = 64 * 1024;

/// The placement script asks once for each folder that it tries.
const MAX_UPLOADS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Connecting,
    Elevating,
    Placing,
}

pub(super) enum Event {
    /// Nothing to do, though the stage may have changed.
    Progress,
    PasswordWanted,
    ShimWanted(Cpu),
    Started(Greeting),
}

/// The shim at the far end of a connection. It is displayed as one line that describes it.
#[derive(Clone)]
pub struct Connected {
    pub(crate) cpu: Cpu,
    /// Where it is cached on the target, if it is.
    pub path: Option<String>,
    /// What the login, sudo or the wrapper printed before it started.
    pub printed: String,
}

impl fmt::Display for Connected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpu = names(self.cpu).ours;
        write!(f, "{cpu} shim, protocol {}", bsup::VERSION)?;
        let mut path = self.path.iter();
        path.try_for_each(|path| write!(f, " at {}", path.escape_debug()))
    }
}

impl fmt::Debug for Connected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}, after {:?}", Excerpt(self.printed.as_bytes()))
    }
}

/// The end of a start-up that succeeded.
pub(crate) struct Greeting {
    pub(crate) shim: Connected,
    pub(crate) nonce: Nonce,
    /// What came after the sentinel.
    pub(crate) following: Vec<u8>,
}

/// What one stream has printed, less the markers and prompts that have been dealt with.
#[derive(Default)]
struct Noise(Vec<u8>);

impl Noise {
    fn take(&mut self, needle: &str) -> bool {
        let found = find(&self.0, needle.as_bytes());
        found
            .map(|at| drop(self.0.drain(at..at + needle.len())))
            .is_some()
    }

    /// Removes the first whole line that starts with `marker`, and returns the rest of it.
    fn take_line(&mut self, marker: &str) -> Option<String> {
        let start = find(&self.0, marker.as_bytes())?;
        let end = start + memchr::memchr(b'\n', &self.0[start..])?;
        let line = String::from_utf8_lossy(&self.0[start + marker.len()..end]).into_owned();
        self.0.drain(start..=end);
        Some(line)
    }
}

pub(super) struct Startup {
    token: Token,
    stage: Stage,
    elevated: bool,
    elevator: Elevator,
    stdout: Noise,
    stderr: Noise,
    printed: usize,
    prompted: bool,
    uploads: usize,
    tried: Vec<String>,
    path: Option<String>,
}

impl Startup {
    /// `announces` says that a marker will show that the transport has reached the target.
    pub(super) fn new(token: Token, announces: bool, elevated: bool) -> Self {
        let mut startup = Self {
            token,
            stage: Stage::Connecting,
            elevated,
            elevator: Elevator::Sudo,
            stdout: Noise::default(),
            stderr: Noise::default(),
            printed: 0,
            prompted: false,
            uploads: 0,
            tried: Vec::new(),
            path: None,
        };
        if !announces {
            startup.reached();
        }
        startup
    }

    pub(super) fn stage(&self) -> Stage {
        self.stage
    }

    pub(super) fn feed_stdout(&mut self, bytes: &[u8]) {
        self.printed += bytes.len();
        self.stdout.0.extend_from_slice(bytes);
    }

    pub(super) fn feed_stderr(&mut self, bytes: &[u8]) {
        if self.printed <= MAX_NOISE {
            self.stderr.0.extend_from_slice(bytes);
        }
        self.printed += bytes.len();
    }

    /// What was printed that is neither ours nor, as in sudo's refusal, a quotation of our script.
    pub(super) fn noise(&self) -> String {
        let mut text =
            String::from_utf8_lossy(&[&self.stdout.0[..], &self.stderr.0].concat()).into_owned();
        let (first, last) = super::line::SCRIPT_ENDS;
        if let Some(start) = text.find(first)
            && let Some(length) = text[start..].find(last)
        {
            text.replace_range(start..start + length + last.len(), "...");
        }
        text
    }

    fn reached(&mut self) {
        if self.stage == Stage::Connecting {
            self.stage = if self.elevated {
                Stage::Elevating
            } else {
                Stage::Placing
            };
        }
    }

    pub(super) fn next_event(&mut self) -> Result<Option<Event>, Failure> {
        if let Some(line) = self.stdout.take_line(&self.token.marker()) {
            return self.marked(&line).map(Some);
        }
        if let Some(at) = find(&self.stdout.0, &Sentinel::MAGIC)
            && let Some(sentinel) = Sentinel::decode(&self.stdout.0[at..])
        {
            return self.greeted(sentinel, at).map(Some);
        }
        // Once sudo has let us through, nothing that follows may be given the password.
        let prompt = self.token.prompt();
        if self.elevated
            && self.stage != Stage::Placing
            && (self.stderr.take(&prompt) || self.stdout.take(&prompt))
        {
            self.reached();
            if std::mem::replace(&mut self.prompted, true) {
                let reason = "sudo rejected the password, or asked a second question; check that it is \
                              that of the account that logs in, and has not expired";
                return Err(Failure::new(ErrorKind::WrongPassword, reason));
            }
            return Ok(Some(Event::PasswordWanted));
        }
        if self.printed > MAX_NOISE {
            let (kind, culprit) = self.culprit();
            let kind = if kind == ErrorKind::Connect {
                ErrorKind::Login
            } else {
                kind
            };
            let reason = format!(
                "{culprit} printed more than 64 KiB before the shim started{}; make it quieter",
                self.said()
            );
            return Err(Failure::new(kind, reason));
        }
        Ok(None)
    }

    fn marked(&mut self, line: &str) -> Result<Event, Failure> {
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        match word {
            "in" => self.reached(),
            "granted" => self.stage = Stage::Placing,
            "doas" => self.elevator = Elevator::Doas,
            "tried" => self.tried.push(rest.into()),
            "run" => self.path = Some(rest.into()),
            "need" if self.uploads < MAX_UPLOADS => {
                self.uploads += 1;
                let cpu = Cpu::ALL.iter().find(|&&cpu| names(cpu).ours == rest);
                return cpu
                    .map(|&cpu| Event::ShimWanted(cpu))
                    .ok_or_else(|| no_shim_for(rest));
            }
            "alien" if rest.is_empty() => {
                let reason = format!(
                    "`uname` did not work{}; install coreutils or busybox, or {}",
                    self.said(),
                    Remedy::InstalledShim
                );
                return Err(Failure::new(ErrorKind::Placement, reason));
            }
            "alien" => {
                return Err(match rest.strip_prefix("Linux ") {
                    Some(cpu) => no_shim_for(cpu),
                    None => {
                        let reason = format!(
                            "it is {}, and the shim runs only on Linux; use plain ssh for this host",
                            quoted(rest.as_bytes())
                        );
                        Failure::new(ErrorKind::Unsupported, reason)
                    }
                });
            }
            "nosudo" => {
                let reason = "sudo is not installed, or is not in the PATH, and nor is doas; install \
                              one, or log in as the account that you need";
                return Err(Failure::new(ErrorKind::SudoRefused, reason));
            }
            "nowhere" => {
                let reason = format!(
                    "no folder would hold the shim: tried {:?}{}; one must be this account's alone, with room, and not \
                     mounted noexec; or {} and {}",
                    self.tried,
                    self.said(),
                    Remedy::InstallShim,
                    Remedy::InstalledShim
                );
                return Err(Failure::new(ErrorKind::Placement, reason));
            }
            _ => {
                let reason = format!(
                    "the transport changed what passes through it, to {}; don't give it a terminal",
                    quoted(line.as_bytes())
                );
                return Err(Failure::new(ErrorKind::Placement, reason));
            }
        }
        Ok(Event::Progress)
    }

    fn greeted(&mut self, sentinel: Sentinel, at: usize) -> Result<Event, Failure> {
        if sentinel.version != bsup::VERSION {
            let reason = format!(
                "the shim speaks protocol {} and this controller protocol {}; {}",
                sentinel.version,
                bsup::VERSION,
                Remedy::InstallShim
            );
            return Err(Failure::new(ErrorKind::VersionMismatch, reason));
        }
        let unknown = |_| no_shim_for(&format!("number {}", sentinel.cpu));
        let following = self.stdout.0.drain(at..).skip(Sentinel::LEN).collect();
        let shim = Connected {
            cpu: u64::from(sentinel.cpu).try_into().map_err(unknown)?,
            path: self.path.take(),
            printed: self.noise(),
        };
        Ok(Event::Started(Greeting {
            shim,
            nonce: sentinel.nonce,
            following,
        }))
    }

    fn culprit(&self) -> (ErrorKind, &'static str) {
        match self.stage {
            Stage::Connecting => (ErrorKind::Connect, "the login"),
            Stage::Elevating => (ErrorKind::SudoRefused, self.elevator.name()),
            Stage::Placing => (ErrorKind::Placement, "the shim's start"),
        }
    }

    fn said(&self) -> String {
        match self.noise().as_bytes().trim_ascii() {
            [] => String::new(),
            text => format!(", saying {}", quoted(text)),
        }
    }

    pub(super) fn timed_out(&self, patience: Duration) -> Failure {
        let (kind, culprit) = self.culprit();
        let reason = format!(
            "{culprit} did not finish within {patience:?}{}; try it by hand, or allow more time",
            self.said()
        );
        Failure::new(kind, reason)
    }

    /// Why the stream ended after the transport had reached the target.
    pub(super) fn ended(&self, cut: bool, has_password: bool, installed: bool) -> Failure {
        let said = self.said();
        if cut {
            return Failure::new(
                ErrorKind::Connect,
                format!("the connection was lost before the shim started{said}; try again"),
            );
        }
        if self.stage == Stage::Placing {
            let advice = match installed {
                true => "check its path, and that this account may execute it",
                false => {
                    "check that /bin/sh works, and that no policy forbids this account's own programs"
                }
            };
            let reason = format!("the shim did not start{said}; {advice}");
            return Failure::new(ErrorKind::Placement, reason);
        }
        let advice = self.elevator.advice(&self.noise(), has_password, installed);
        Failure::new(
            ErrorKind::SudoRefused,
            format!("{} refused{said}; {advice}", self.elevator.name()),
        )
    }
}
