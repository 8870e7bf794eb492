//! The first bytes that the shim writes. Their layout is the same in every version.

use crate::tagged::{number_value, numbered};

/// The random value that the controller echoes before its first frame.
pub type Nonce = [u8; 16];

/// A shim's public name, which is the first half of its nonce. The whole nonce stays a secret.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShimId(pub u64);

impl ShimId {
    /// The name of the shim that has this nonce.
    pub fn of(nonce: Nonce) -> Self {
        Self(u128::from_le_bytes(nonce) as u64)
    }
}

impl From<u64> for ShimId {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

number_value!(ShimId, |id| id.0);

numbered! {
    /// A CPU that the shim can be built for.
    #[allow(missing_docs)]
    Cpu {
        X86_64 = 1,
        Aarch64 = 2,
        Armv7 = 3,
        Riscv64 = 4,
    }
}

/// Marks the end of whatever the transport printed, and the start of frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sentinel {
    /// The shim's protocol version.
    pub version: u16,
    /// The shim's [`Cpu`], as a number, since a later version may know more of them.
    pub cpu: u8,
    /// The value to echo.
    pub nonce: Nonce,
}

impl Sentinel {
    /// No text holds these bytes, and a transport that rewrites line ends breaks them.
    pub const MAGIC: [u8; 8] = *b"\0\xb5bsup\r\n";

    /// The length of a sentinel, its magic included.
    pub const LEN: usize = 27;

    /// The sentinel's bytes.
    pub fn encode(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..8].copy_from_slice(&Self::MAGIC);
        bytes[8..10].copy_from_slice(&self.version.to_le_bytes());
        bytes[10] = self.cpu;
        bytes[11..].copy_from_slice(&self.nonce);
        bytes
    }

    /// The sentinel at the start of `bytes`, if a whole one is there.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (&[low, high, cpu], rest) = bytes.strip_prefix(&Self::MAGIC)?.split_first_chunk()?;
        Some(Self {
            version: u16::from_le_bytes([low, high]),
            cpu,
            nonce: *rest.first_chunk()?,
        })
    }
}
