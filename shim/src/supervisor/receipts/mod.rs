//! The folder in which an account's shims keep receipts, and output that nobody has received.
//!
//! | File | Holds |
//! |---|---|
//! | `run-JOB-N` | The receipts of 64 runs of a job, each at the place of its number. A named job's file has mode 700 |
//! | `out-JOB-NUMBER-STREAM` | The last of a stream |
//! | `shim-ID` | A shim's word that it has a receipt for every run that it started |
//! | `ledger` | How much has been written since the folder was last pruned |
//!
//! A shim locks a run's place for as long as it answers for the run. So a claim is atomic, and a
//! receipt with no result and no lock belongs to a shim that has died.

mod claim;
mod folder;
mod list;
mod prune;
mod spool;

use bsup::{Doubt, Ending, Finished, JobId, Receipt, RunId, ShimId, Stop};
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{AtFlags, CWD, OFlags, unlinkat};
use rustix::io::{Errno, Result, pread};

use crate::files;
use crate::sys::{Strings, locks};
use crate::text::Path;
pub use claim::{Claim, OpenReceipt};
pub use list::list;
pub use spool::Spool;

const RECEIPTS: &[u8] = b"run-";

/// How many receipts one file holds.
const PER_FILE: u64 = 64;

pub struct Store {
    environment: Strings,
    /// It is found on first use, and again after a failure, since a disk may have been freed.
    folder: Result<OwnedFd>,
    pub shim: ShimId,
    boot: [u8; 16],
    /// Whether our `shim-ID` file has been made. It is made once at most.
    vouched: bool,
    /// Bytes that the ledger has yet to be told of.
    unbooked: u64,
}

/// What is at a run's place in its file.
#[expect(clippy::large_enum_variant, reason = "there is no allocator")]
pub enum Entry {
    Empty,
    Unreadable,
    /// A shortage kept us from looking, so there may be anything.
    OutOfReach(Errno),
    Found(Receipt),
}

/// A run's entry, and whether a living shim answers for it.
pub struct Sighting {
    pub entry: Entry,
    pub is_live: bool,
}

impl Store {
    pub fn new(environment: Strings, shim: ShimId) -> Self {
        Self {
            environment,
            folder: Err(Errno::NOENT),
            shim,
            boot: [0; 16],
            vouched: false,
            unbooked: 0,
        }
    }

    /// Finds or makes the folder. Nothing else here does anything until this has succeeded.
    fn open(&mut self, create: bool) {
        if self.folder.is_err() {
            // This comes first, since the folder may take the last descriptor.
            self.boot = boot_id();
            self.folder = folder::open(self.environment, create);
        }
    }

    fn open_file(&self, name: &mut Path, flags: OFlags) -> Result<OwnedFd> {
        let folder = self.folder.as_ref().map_err(|&errno| errno)?;
        files::open(folder.as_fd(), name.finish(), flags | OFlags::NOFOLLOW)
    }

    fn remove(&self, name: &mut Path) {
        if let Ok(folder) = &self.folder {
            let _ = unlinkat(folder, name.finish(), AtFlags::empty());
        }
    }

    /// Gives our word that every run that we start has a receipt, so that a later shim can tell a
    /// request that never arrived from one that ran.
    pub fn vouch(&mut self) {
        self.open(true);
        if !core::mem::replace(&mut self.vouched, true) {
            let file = self.open_file(&mut shim_name(self.shim), OFlags::CREATE | OFlags::WRONLY);
            let _ = file.and_then(|file| files::write_all(file.as_fd(), &self.boot));
            self.unbooked += prune::BLOCK;
        }
    }

    /// Takes that word back. Removing a file works even on a full disk.
    pub fn stop_vouching(&mut self) {
        self.remove(&mut shim_name(self.shim));
    }

    /// Whether `shim` still vouches for its runs. Only `durable` receipts outlast a restart for sure.
    fn is_vouched_by(&self, shim: ShimId, durable: bool) -> bool {
        let Ok(file) = self.open_file(&mut shim_name(shim), OFlags::RDONLY) else {
            return false;
        };
        let mut boot = [0; 16];
        durable || pread(file, &mut boot[..], 0) == Ok(16) && boot == self.boot && boot != [0; 16]
    }

    pub fn look(&mut self, id: RunId) -> Sighting {
        self.open(false);
        match self.open_file(&mut receipts_name(id), OFlags::RDONLY) {
            Ok(file) => look_in(&file, id.number),
            Err(errno) => Sighting {
                entry: match errno {
                    Errno::NOENT => Entry::Empty,
                    _ if is_shortage(errno) => Entry::OutOfReach(errno),
                    _ => Entry::Unreadable,
                },
                is_live: false,
            },
        }
    }

    /// How a run ended, as far as its receipt shows. `None` means that it has yet to end.
    pub fn settle(&self, receipt: &Receipt, is_live: bool) -> Option<Finished> {
        let restarted = receipt.boot != self.boot;
        let mut result = match (&receipt.result, receipt.started_at_ms) {
            (Some(result), _) => result.clone(),
            (None, _) if is_live => return None,
            (None, Some(_)) if restarted => Finished::unstarted(Ending::Stopped(Stop::Reboot)),
            (None, Some(_)) => Finished::unstarted(Ending::Unknown(Doubt::ShimLost)),
            (None, None) if self.is_vouched_by(receipt.shim, receipt.digest.is_some()) => {
                Finished::unstarted(Ending::Skipped)
            }
            (None, None) => Finished::unstarted(Ending::Unknown(Doubt::NoReceipt)),
        };
        // An orderly shutdown sends the shim SIGTERM.
        if restarted && result.ending == Ending::Stopped(Stop::Signal) {
            result.ending = Ending::Stopped(Stop::Reboot);
        }
        result.started_at_ms = receipt.started_at_ms;
        Some(result)
    }
}

/// Whether an error tells only of what we lacked just then, and nothing of the file.
fn is_shortage(errno: Errno) -> bool {
    matches!(errno, Errno::MFILE | Errno::NFILE | Errno::NOMEM)
}

fn look_in(file: &OwnedFd, number: u64) -> Sighting {
    // The lock comes first: if it is free now, what is read next is final.
    let is_live = locks::is_locked_by_another(file.as_fd(), place(number)) == Ok(true);
    Sighting {
        entry: read_entry(file, number),
        is_live,
    }
}

fn read_entry(file: &OwnedFd, number: u64) -> Entry {
    let mut bytes = [0; Receipt::LEN];
    match pread(file, &mut bytes[..], place(number).start) {
        Ok(_) if bytes.iter().all(|&byte| byte == 0) => Entry::Empty,
        Ok(_) => Receipt::decode(&bytes).map_or(Entry::Unreadable, Entry::Found),
        Err(_) => Entry::Unreadable,
    }
}

fn place(number: u64) -> core::ops::Range<u64> {
    let start = number % PER_FILE * Receipt::LEN as u64;
    start..start + Receipt::LEN as u64
}

fn job_prefix(kind: &[u8], job: &JobId) -> Path {
    let mut name = Path::new();
    name.push(kind).push_hex(job).push(b"-");
    name
}

fn receipts_name(id: RunId) -> Path {
    let mut name = job_prefix(RECEIPTS, &id.job);
    name.push_number(id.number / PER_FILE);
    name
}

fn shim_name(shim: ShimId) -> Path {
    let mut name = Path::new();
    name.push(b"shim-").push_hex(&shim.0.to_be_bytes());
    name
}

/// The kernel's random id for this boot, or zeros if it can't be read.
fn boot_id() -> [u8; 16] {
    let mut text = [0; 36];
    let file = files::open(CWD, c"/proc/sys/kernel/random/boot_id", OFlags::RDONLY);
    let _ = file.and_then(|file| pread(file, &mut text[..], 0));
    let digits = text
        .iter()
        .filter_map(|&digit| char::from(digit).to_digit(16));
    digits
        .fold(0, |id: u128, digit| id << 4 | u128::from(digit))
        .to_be_bytes()
}
