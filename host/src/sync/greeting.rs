//! What the copier's start script says, and the answers to it.

use bsup::tree::{Broken, Link, Wire};

use super::conversation::Stopped;
use super::start::copier_for;
use crate::launch::Shims;
use crate::report::{ErrorKind, Failure, Remedy, quoted};

/// The most that the script has to say.
const MAX_GREETING: usize = 32 * 1024;

/// The lines that come before the copier's first byte.
pub(super) struct Greeting<'a> {
    link: &'a mut dyn Link,
    left: usize,
}

impl<'a> Greeting<'a> {
    pub(super) fn new(link: &'a mut dyn Link) -> Self {
        Self {
            link,
            left: MAX_GREETING,
        }
    }

    fn line(&mut self) -> Result<String, Broken> {
        let (mut line, mut byte) = (Vec::new(), [0]);
        loop {
            self.left = self.left.checked_sub(1).ok_or(Broken::Malformed)?;
            self.link.read(&mut byte)?;
            match byte {
                [b'\n'] => return Ok(String::from_utf8_lossy(&line).into()),
                [byte] => line.push(byte),
            }
        }
    }

    /// Reads the uid or the gid of an owner, which is empty if it was not named.
    pub(super) fn id(&mut self) -> Result<Option<u32>, Stopped> {
        let line = self.line()?;
        match line.parse() {
            _ if line.is_empty() => Ok(None),
            Ok(id) if id != u32::MAX => Ok(Some(id)),
            _ => {
                let reason = format!(
                    "{} is no id of an account; check the owner",
                    quoted(line.as_bytes())
                );
                Err(Failure::new(ErrorKind::Account, reason).into())
            }
        }
    }

    /// Sends the copier if the target lacks it, and returns when it is running and has been sent what
    /// `opening` writes. That goes ahead, which saves a round trip wherever the copier is cached.
    pub(super) fn await_copier(
        mut self,
        shims: &Shims,
        opening: impl FnOnce(&mut Wire),
    ) -> Result<(), Stopped> {
        let opening = with_length(opening);
        // A script that has exited has said why.
        let _ = self.link.write(&opening);
        let (mut tried, mut was_skipped) = (Vec::new(), false);
        loop {
            let line = self.line()?;
            let marked = line.splitn(3, ':').nth(2).unwrap_or_default();
            let (kind, reason) = match marked.split_once(' ').unwrap_or((marked, "")) {
                ("run", _) if was_skipped => return Ok(self.link.write(&opening)?),
                ("run", _) => return Ok(()),
                ("need", cpu) => {
                    let image = copier_for(cpu, shims).ok_or(Broken::Malformed)??;
                    self.link.write(&image)?;
                    was_skipped = true;
                    continue;
                }
                ("tried", folder) => {
                    tried.push(quoted(folder.as_bytes()));
                    continue;
                }
                ("alien", system) => (
                    ErrorKind::Unsupported,
                    format!(
                        "this build has no copier for {}; {} that has one, as a release archive's does",
                        quoted(system.as_bytes()),
                        Remedy::ShimFolder
                    ),
                ),
                ("nowhere", _) => (
                    ErrorKind::Placement,
                    format!(
                        "no folder would hold the copier: tried {}; one must be this account's alone, with room, and not mounted noexec",
                        tried.join(", ")
                    ),
                ),
                _ => continue,
            };
            return Err(Failure::new(kind, reason).into());
        }
    }
}

/// What `write` writes, after a line with its length.
fn with_length(write: impl FnOnce(&mut Wire)) -> Vec<u8> {
    struct Recording(Vec<u8>);
    impl Link for Recording {
        fn read(&mut self, _: &mut [u8]) -> Result<usize, Broken> {
            Err(Broken::Closed)
        }

        fn write(&mut self, bytes: &[u8]) -> Result<(), Broken> {
            self.0.extend_from_slice(bytes);
            Ok(())
        }
    }
    let mut recording = Recording(Vec::new());
    let mut wire = Wire::new(&mut recording);
    write(&mut wire);
    let _ = wire.flush();
    [format!("{}\n", recording.0.len()).into_bytes(), recording.0].concat()
}
