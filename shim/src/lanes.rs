//! Spreading the controller's bytes over several pipes.
//!
//! sshd takes 2 MiB a round trip on each channel, so a long, fast link needs several. Each is a
//! *lane*, and lane 0 is the connection itself. Both ends follow one [`Rotation`], so a lane carries
//! nothing but its share of the stream.

/// How many lanes a connection may have. sshd allows ten channels, and other identities need some.
pub const MAX_LANES: usize = 6;

/// How much goes on one lane before the next has its turn. It is more than the shim reads at once,
/// so the shim is never past the end of the block in which it learns of lanes.
const BLOCK: usize = 256 << 10;

/// The byte with which a shim says, on a lane, that it has taken it.
pub const LANE_TAKEN: u8 = b'.';

/// Which lane the next bytes are on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rotation {
    /// A bit for each lane in use. There are none until the first `Lanes` frame.
    in_use: u8,
    lane: u8,
    /// How much of the present block is still to come.
    left: usize,
}

impl Rotation {
    /// The lane of the next byte, below [`MAX_LANES`].
    pub fn lane(&self) -> usize {
        usize::from(self.lane) % MAX_LANES
    }

    /// How many of the next `len` bytes are on that lane.
    pub fn limit(&self, len: usize) -> usize {
        match self.in_use {
            0 => len,
            _ => len.min(self.left),
        }
    }

    /// Obeys a `Lanes` frame that ends `offset` bytes from here. A new block starts there.
    pub fn use_lanes(&mut self, in_use: u8, offset: usize) {
        (self.in_use, self.left) = (in_use | 1, offset + BLOCK);
    }

    /// This many bytes have gone by, which is no more than the [`limit`](Self::limit).
    pub fn advance(&mut self, count: usize) {
        self.left = self.left.saturating_sub(count);
        while self.left == 0 && self.in_use != 0 {
            self.lane = (self.lane + 1) % MAX_LANES as u8;
            self.left = BLOCK * usize::from(self.in_use >> self.lane & 1);
        }
    }
}
