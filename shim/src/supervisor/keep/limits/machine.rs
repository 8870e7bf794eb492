//! What `/proc/loadavg` says about the processes of the whole machine.

use core::mem::MaybeUninit;
use core::ops::RangeInclusive;

use rustix::fd::OwnedFd;
use rustix::fs::{CWD, OFlags};
use rustix::process::Pid;

use crate::{files, text};

#[derive(Clone, Copy)]
pub struct MachineState {
    /// The number of threads, of all processes.
    pub threads: u32,
    /// The id that was last given to a thread or a process.
    last_id: u32,
}

impl MachineState {
    /// How many ids have been given out since `earlier`. It is huge if they have started over.
    pub fn ids_since(self, earlier: Self) -> usize {
        self.last_id.wrapping_sub(earlier.last_id) as usize
    }

    /// The `most` ids that were given out last, and none from before the run's `leader`.
    pub fn latest_ids(self, most: usize, leader: Option<Pid>) -> RangeInclusive<u32> {
        let leader = Some(Pid::as_raw(leader) as u32).filter(|&id| id <= self.last_id);
        self.last_id
            .saturating_sub(most as u32 - 1)
            .max(leader.unwrap_or(0))..=self.last_id
    }
}

/// The file, held open since it is read every millisecond. Some mounts of `/proc` lack it.
pub struct Machine(Option<OwnedFd>);

impl Machine {
    pub fn open() -> Self {
        Self(files::open(CWD, c"/proc/loadavg", OFlags::RDONLY).ok())
    }

    pub fn state(&self) -> Option<MachineState> {
        let mut buffer = [MaybeUninit::uninit(); 128];
        let (line, _) = rustix::io::pread(self.0.as_ref()?, &mut buffer, 0).ok()?;
        // The line is like "0.20 0.18 0.12 1/80 11206".
        let mut fields = line.trim_ascii_end().rsplit(|byte| b" /".contains(byte));
        Some(MachineState {
            last_id: text::number(fields.next()?)?,
            threads: text::number(fields.next()?)?,
        })
    }
}
