//! Sending a file as it was at one moment.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;

use bsup::Step;
use bsup::replace::{open_during, regular};
use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{CWD, OFlags, SeekFrom, Statx, seek};
use rustix::io::Errno;

use super::BUFFER;
use crate::failure::{During, Failure};
use crate::files;
use crate::sys::{SharedRunState, stdout};

/// Tells one reading of a file from another. It guards against accidents, not against forgery.
#[derive(Default, PartialEq)]
struct Reading {
    len: u64,
    hash: [u64; 4],
}

/// A word for each of four hashes, which a CPU can work on at the same time.
type Lanes = [[u8; 8]; 4];

/// Sends as much as the file held at the start. If it was written to meanwhile, that part is read
/// again, so that a log which only grew is told from a file that was cut or rewritten.
#[inline(never)]
pub fn get(path: &CStr, shared: &SharedRunState) -> Result<(), Failure> {
    // Opening a FIFO would wait for a writer.
    let file = open_during(Step::Open, CWD, path, OFlags::NONBLOCK)?;
    let file = file.as_fd();
    let before = regular(file)?;
    let mode = u32::from(before.stx_mode) & 0o777;
    shared.file_mode.store(mode, Relaxed);
    // The files of /proc claim to be empty, and those of /sys to be longer than they are.
    let most = if before.stx_size == 0 {
        u64::MAX
    } else {
        before.stx_size
    };
    let sent = read(file, most, Some(stdout())).during(Step::Copy)?;
    let version = |of: &Statx| (of.stx_size, of.stx_ctime.tv_sec, of.stx_ctime.tv_nsec);
    if version(&before) == version(&regular(file)?) {
        return Ok(());
    }
    let again = seek(file, SeekFrom::Start(0)).and_then(|_| read(file, sent.len, None));
    match again.during(Step::Copy)? == sent && sent.len >= before.stx_size {
        true => Ok(()),
        false => Err((Step::Changed, Errno::STALE)),
    }
}

fn read(file: BorrowedFd, most: u64, copy_to: Option<BorrowedFd>) -> Result<Reading, Errno> {
    let mut buffer = [Lanes::default(); BUFFER / size_of::<Lanes>()];
    let mut reading = Reading::default();
    loop {
        // Each buffer is filled, so that the hash does not depend on where reads end.
        let wanted = (most - reading.len).min(BUFFER as u64) as usize;
        let bytes = buffer.as_flattened_mut().as_flattened_mut();
        let filled = files::fill(file, &mut bytes[..wanted])?.min(BUFFER);
        copy_to.map_or(Ok(()), |to| files::write_all(to, &bytes[..filled]))?;
        // What a short read has left of the last round is the same in both readings.
        for words in &buffer[..filled.div_ceil(size_of::<Lanes>())] {
            let [a, b, c, d] = &mut reading.hash;
            let mix = |hash: u64, word: [u8; 8]| {
                let product = (hash ^ u64::from_le_bytes(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                product ^ product >> 32
            };
            (*a, *b) = (mix(*a, words[0]), mix(*b, words[1]));
            (*c, *d) = (mix(*c, words[2]), mix(*d, words[3]));
        }
        reading.len += filled as u64;
        if filled < BUFFER {
            return Ok(reading);
        }
    }
}
