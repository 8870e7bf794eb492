//! The sentinel, and the echo that separates the transport's bytes from the controller's.

use crate::sys::{stderr, stdin, stdout};
use bsup::{Nonce, Sentinel};
use rustix::io::ioctl_fionbio;

use super::outbox::Outbox;
use crate::sys;
use crate::text::Path;

pub struct Echo {
    nonce: u128,
    /// The last 16 bytes that have arrived, until they are the nonce.
    recent: u128,
}

pub fn new_nonce() -> Result<Nonce, &'static str> {
    let mut nonce = Nonce::default();
    getrandom::fill(&mut nonce).map_err(|_| "bsup: getrandom failed; allow that system call\n")?;
    Ok(nonce)
}

impl Echo {
    /// Writes the sentinel.
    pub fn greet(nonce: Nonce, outbox: &mut Outbox) -> Result<Self, &'static str> {
        for stream in [stdin(), stdout()] {
            ioctl_fionbio(stream, true).map_err(|_| "bsup: stdin and stdout must be open\n")?;
        }
        let (version, cpu) = (bsup::VERSION, sys::CPU as u8);
        outbox.push_raw(
            &Sentinel {
                version,
                cpu,
                nonce,
            }
            .encode(),
        );
        outbox.flush();
        let nonce = u128::from_be_bytes(nonce);
        Ok(Self {
            nonce,
            recent: !nonce,
        })
    }

    /// What follows the echo in `bytes`.
    pub fn skip<'a>(&mut self, mut bytes: &'a [u8]) -> &'a [u8] {
        while self.recent != self.nonce
            && let Some(&byte) = bytes.split_off_first()
        {
            self.recent = self.recent << 8 | u128::from(byte);
        }
        bytes
    }
}

pub fn name_versions(theirs: u16) {
    let mut line = Path::new();
    line.push(b"bsup: this shim speaks protocol ")
        .push_number(bsup::VERSION);
    line.push(b" and the controller protocol ")
        .push_number(theirs);
    line.push(b"; use the shim of the controller's release\n");
    let _ = rustix::io::write(stderr(), line.finish().to_bytes());
}
