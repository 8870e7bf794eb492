//! What a target keeps of a run, on its disk and in answer to a listing.

use crate::tagged::tagged;
use crate::{Digest, Finished, Malformed, RunId, ShimId, Value, Writer};

/// A job's name, as people see it.
pub type JobName = heapless::Vec<u8, 64>;

/// What the controller wants to be told again about a run. The shim does not read it.
pub type Label = heapless::Vec<u8, 512>;

tagged! {
    /// The record of one run. It holds no input and no variables.
    Receipt {
        /// The run.
        1 id: RunId,
        /// Its job's name.
        2 job: JobName,
        /// See [`Label`].
        3 label: Label,
        /// For a named job: what tells this request from another under the same name.
        4 digest: Option<Digest>,
        /// The boot in which it was accepted.
        5 boot: [u8; 16],
        /// The shim that accepted it.
        6 shim: ShimId,
        /// When it started, in milliseconds since 1970.
        7 started_at_ms: Option<u64>,
        /// How it ended.
        8 result: Option<Finished>,
    }
}

impl Receipt {
    /// The length of an encoded receipt. It is fixed, so that the room for a result is taken at the
    /// start, and a receipt is found by its number.
    pub const LEN: usize = 1024;

    /// The last byte is the layout's version.
    const MAGIC: [u8; 6] = *b"bsupr\x01";

    /// The magic, the payload's length, its checksum, the payload, and zeros.
    pub fn encode(&self) -> [u8; Self::LEN] {
        let mut payload = Writer::default();
        self.write(&mut payload);
        let payload = payload.as_bytes();
        let mut bytes = [0; Self::LEN];
        bytes[..6].copy_from_slice(&Self::MAGIC);
        bytes[6..8].copy_from_slice(&(payload.len() as u16).to_le_bytes());
        bytes[8..12].copy_from_slice(&checksum(payload));
        bytes[12..][..payload.len()].copy_from_slice(payload);
        bytes
    }

    /// Fails for a receipt that was cut short, is half written, or is of another version.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let rest = bytes.strip_prefix(&Self::MAGIC).ok_or(Malformed)?;
        let (&[low, high, ref sum @ ..], rest) = rest.split_first_chunk::<6>().ok_or(Malformed)?;
        let payload = rest.get(..usize::from(u16::from_le_bytes([low, high])));
        Self::read(
            payload
                .filter(|payload| checksum(payload) == *sum)
                .ok_or(Malformed)?,
        )
    }
}

/// 32-bit FNV-1a.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    let mix = |hash: u32, &byte: &u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    bytes.iter().fold(0x811c_9dc5, mix).to_le_bytes()
}
