//! What the two ends say to each other, apart from a manifest and the files' bytes.

use alloc::vec::Vec;

use rustix::io::Errno;

use super::glob::Excludes;
use super::wire::{Broken, Wire};
use crate::platform;
use crate::replace::Failure;
use crate::{Digest, Step};

/// The version of this protocol. A folder of shims may hold the copier of another release.
const VERSION: u64 = 2;

/// The longest path or pattern in a message.
const MAX_PATH: usize = 128 * 1024;

/// How many problems are described. The rest are only counted.
const MAX_DESCRIBED: usize = 10;

/// Something that could not be copied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// Its path from the top of the tree.
    pub path: Vec<u8>,
    /// The sender met it, and not the receiver.
    pub at_sender: bool,
    /// What failed.
    pub failure: Failure,
}

/// All that could not be copied.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Problems {
    /// The first few.
    pub first: Vec<Problem>,
    /// How many there are in all.
    pub count: u64,
}

pub(super) fn write_failure(wire: &mut Wire, (step, errno): Failure) {
    wire.put_number(step as u8);
    wire.put_number(platform::errno_to_linux(errno.raw_os_error()) as u32);
}

pub(super) fn read_failure(wire: &mut Wire) -> Result<Failure, Broken> {
    let step = Step::try_from(wire.number(255)?).or(Err(Broken::Malformed))?;
    match wire.number(4095)? {
        0 => Err(Broken::Malformed),
        number => {
            let number = platform::errno_from_linux(number as i32);
            Ok((step, Errno::from_raw_os_error(number)))
        }
    }
}

impl Problems {
    /// Adds one.
    pub fn add(&mut self, path: &[u8], at_sender: bool, failure: Failure) {
        self.count = self.count.saturating_add(1);
        if self.first.len() < MAX_DESCRIBED {
            let path = path.into();
            self.first.push(Problem {
                path,
                at_sender,
                failure,
            });
        }
    }

    pub(super) fn write(&self, wire: &mut Wire) {
        wire.put_number(self.count);
        for problem in &self.first {
            wire.put_bytes(&problem.path);
            wire.put_number(problem.at_sender);
            write_failure(wire, problem.failure);
        }
    }

    pub(super) fn read(wire: &mut Wire) -> Result<Self, Broken> {
        let (count, mut problems) = (wire.number(u64::MAX)?, Self::default());
        for _ in 0..count.min(MAX_DESCRIBED as u64) {
            let path = wire.bytes(MAX_PATH)?.to_vec();
            problems.add(&path, wire.flag()?, read_failure(wire)?);
        }
        Ok(Self { count, ..problems })
    }
}

/// How a receiver treats its tree.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// Remove what the sender lacks.
    pub delete: bool,
    /// Only say what would change.
    pub compare: bool,
    /// What is never removed.
    pub excludes: Excludes,
    /// The owner of everything.
    pub uid: Option<u32>,
    /// The group of everything.
    pub gid: Option<u32>,
}

/// What the controller asks of the target.
#[derive(Clone, Debug)]
pub enum Order {
    /// Receive a tree.
    Receive {
        /// Into this folder.
        path: Vec<u8>,
        /// A folder to take files from, or nothing.
        base: Vec<u8>,
        /// By these rules.
        rules: Rules,
    },
    /// Send all that these patterns match.
    Send {
        /// Paths, which may have wildcards.
        patterns: Vec<Vec<u8>>,
        /// Send folders too.
        recursive: bool,
    },
    /// Give the [`Description`] of a file, if it can be read and has this length.
    Describe {
        /// The file.
        path: Vec<u8>,
        /// The length.
        len: u64,
    },
}

/// What a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Description {
    /// The hash of its content.
    pub hash: Digest,
    /// Its [version](crate::Request::version_of) while it had that.
    pub version: u64,
}

impl Description {
    /// Sends it.
    pub fn write(&self, wire: &mut Wire) {
        wire.put_raw(&self.hash);
        wire.put_number(self.version);
    }

    /// Receives one.
    pub fn read(wire: &mut Wire) -> Result<Self, Broken> {
        let (hash, version) = (wire.digest()?, wire.number(u64::MAX)?);
        Ok(Self { hash, version })
    }
}

fn write_list(wire: &mut Wire, list: &[Vec<u8>]) {
    wire.put_number(list.len() as u64);
    list.iter().for_each(|item| wire.put_bytes(item));
}

fn read_list(wire: &mut Wire) -> Result<Vec<Vec<u8>>, Broken> {
    let count = wire.number(1 << 20)?;
    (0..count)
        .map(|_| wire.bytes(MAX_PATH).map(Vec::from))
        .collect()
}

impl Order {
    /// Sends it.
    pub fn write(&self, wire: &mut Wire) {
        wire.put_number(VERSION);
        match self {
            Self::Receive { path, base, rules } => {
                wire.put_number(0_u8);
                wire.put_bytes(path);
                wire.put_bytes(base);
                wire.put_number(rules.delete);
                wire.put_number(rules.compare);
                write_list(wire, &rules.excludes.0);
                for id in [rules.uid, rules.gid] {
                    wire.put_number(id.unwrap_or(u32::MAX));
                }
            }
            Self::Send {
                patterns,
                recursive,
            } => {
                wire.put_number(1_u8);
                write_list(wire, patterns);
                wire.put_number(*recursive);
            }
            Self::Describe { path, len } => {
                wire.put_number(2_u8);
                wire.put_bytes(path);
                wire.put_number(*len);
            }
        }
    }

    /// Receives one.
    pub fn read(wire: &mut Wire) -> Result<Self, Broken> {
        let id = |wire: &mut Wire| {
            let id = wire.number(u32::MAX.into())? as u32;
            Ok((id != u32::MAX).then_some(id))
        };
        if wire.number(u64::MAX)? != VERSION {
            return Err(Broken::Malformed);
        }
        Ok(match wire.number(2)? {
            0 => Self::Receive {
                path: wire.bytes(MAX_PATH)?.into(),
                base: wire.bytes(MAX_PATH)?.into(),
                rules: Rules {
                    delete: wire.flag()?,
                    compare: wire.flag()?,
                    excludes: Excludes(read_list(wire)?),
                    uid: id(wire)?,
                    gid: id(wire)?,
                },
            },
            1 => Self::Send {
                patterns: read_list(wire)?,
                recursive: wire.flag()?,
            },
            _ => Self::Describe {
                path: wire.bytes(MAX_PATH)?.into(),
                len: wire.number(u64::MAX)?,
            },
        })
    }
}

/// What happens to one entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It was not there.
    Create = 0,
    /// It had other content or attributes.
    Update = 1,
    /// The sender lacks it.
    Delete = 2,
}

/// How much a receiver changed, or would change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Files, folders and links, for each kind of [`Change`].
    pub entries: [u64; 3],
    /// Files whose content crossed the link.
    pub files: u64,
    /// The bytes of that content.
    pub bytes: u64,
}

/// A receiver's last word.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// What it changed.
    pub counts: Counts,
    /// What it could not, at either end.
    pub problems: Problems,
    /// The folder that it was to take files from does not exist.
    pub lacks_base: bool,
}

/// What a receiver says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// A comparison has found this change, at this path.
    WouldChange(Change, Vec<u8>),
    /// It wants the content of these entries, whose indexes rise.
    Wants(Vec<u32>),
    /// It has finished.
    Done(Summary),
}

impl Reply {
    /// Sends it.
    pub fn write(&self, wire: &mut Wire) {
        match self {
            Self::WouldChange(change, path) => {
                wire.put_number(*change as u8);
                wire.put_bytes(&path[..path.len().min(MAX_PATH)]);
            }
            Self::Wants(indexes) => {
                wire.put_number(3_u8);
                wire.put_number(indexes.len() as u64);
                let mut next = 0;
                for &index in indexes {
                    wire.put_number(index - next);
                    next = index + 1;
                }
            }
            Self::Done(summary) => {
                wire.put_number(4_u8);
                let Counts {
                    entries,
                    files,
                    bytes,
                } = summary.counts;
                for count in entries.into_iter().chain([files, bytes]) {
                    wire.put_number(count);
                }
                summary.problems.write(wire);
                wire.put_number(summary.lacks_base);
            }
        }
    }

    /// Receives one about a manifest of `entries` entries.
    pub fn read(wire: &mut Wire, entries: usize) -> Result<Self, Broken> {
        let count = |wire: &mut Wire| wire.number(u64::MAX);
        Ok(match wire.number(4)? as usize {
            tag @ 0..=2 => {
                let change = [Change::Create, Change::Update, Change::Delete][tag];
                Self::WouldChange(change, wire.bytes(MAX_PATH)?.into())
            }
            3 => {
                let (mut indexes, mut next) = (Vec::new(), 0);
                for _ in 0..wire.number(entries as u64)? {
                    let room = (entries as u64).checked_sub(next + 1);
                    next += wire.number(room.ok_or(Broken::Malformed)?)? + 1;
                    indexes.push(next as u32 - 1);
                }
                Self::Wants(indexes)
            }
            _ => Self::Done(Summary {
                counts: Counts {
                    entries: [count(wire)?, count(wire)?, count(wire)?],
                    files: count(wire)?,
                    bytes: count(wire)?,
                },
                problems: Problems::read(wire)?,
                lacks_base: wire.flag()?,
            }),
        })
    }
}
