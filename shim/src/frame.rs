//! Cutting a byte stream into frames.

use crate::tagged::{number_value, numbered};
use crate::{MAX_CONTROL, MAX_DATA, MAX_RUNS, Malformed};

/// A header is a 32-bit length, a 16-bit slot and a 16-bit kind, all little-endian.
pub const HEADER_LEN: usize = 8;

numbered! {
    /// What a frame carries. The messages of the same names say what each means.
    #[allow(missing_docs)]
    Kind {
        Hello = 1,
        Heartbeat = 2,
        Ping = 3,
        Open = 4,
        Text = 5,
        Stdin = 6,
        StdinEnd = 7,
        Credit = 8,
        Cancel = 9,
        Signal = 10,
        Stdout = 11,
        Stderr = 12,
        StdinCredit = 13,
        Finished = 14,
        Closing = 15,
        Welcome = 16,
        Started = 17,
        Held = 18,
        Skip = 19,
        StdinFrom = 20,
        Release = 21,
        Goodbye = 22,
        Lanes = 23,
    }
}

numbered! {
    /// One of a command's two outputs.
    #[derive(Default)]
    Stream {
        /// Standard output.
        #[default]
        Stdout = 0,
        /// Standard error.
        Stderr = 1,
    }
}

impl Stream {
    /// The kind of frame that carries this stream.
    pub fn kind(self) -> Kind {
        match self {
            Self::Stdout => Kind::Stdout,
            Self::Stderr => Kind::Stderr,
        }
    }
}

impl Kind {
    fn is_data(self) -> bool {
        matches!(self, Self::Text | Self::Stdin | Self::Stdout | Self::Stderr)
    }
}

/// A run's place on a connection. The controller picks it, and reuses it after the final frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slot(u8);

impl Slot {
    /// Every slot, lowest first.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..MAX_RUNS).map(|index| Self(index as u8))
    }

    /// The slot's number, below [`MAX_RUNS`].
    pub fn index(self) -> usize {
        // The remainder changes nothing, and lets the compiler drop bounds checks.
        usize::from(self.0) % MAX_RUNS
    }
}

impl TryFrom<u64> for Slot {
    type Error = Malformed;

    fn try_from(number: u64) -> Result<Self, Malformed> {
        let valid = number < MAX_RUNS as u64;
        valid.then_some(Self(number as u8)).ok_or(Malformed)
    }
}

number_value!(Slot, |slot| slot.0.into());

/// The header of a frame with `len` bytes of payload.
pub fn header(kind: Kind, slot: Slot, len: usize) -> [u8; HEADER_LEN] {
    (len as u64 | u64::from(slot.0) << 32 | (kind as u64) << 48).to_le_bytes()
}

/// A whole control frame, or some of the bytes of a data frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece<'a> {
    /// What the frame carries.
    pub kind: Kind,
    /// The run that it concerns.
    pub slot: Slot,
    /// Its payload, or part of it.
    pub payload: &'a [u8],
}

/// Reads frames from bytes that arrive in any split. Data is passed on and never buffered.
#[derive(Debug, Default)]
pub struct Decoder {
    /// The current frame, and how much of its payload is still to come.
    frame: Option<(Kind, Slot, usize)>,
    /// The bytes of the next header so far, shifted in from the top.
    header: u64,
    header_len: u8,
    /// The part of a control payload that has arrived.
    held: heapless::Vec<u8, MAX_CONTROL>,
}

impl Decoder {
    /// Whether the next byte begins a frame.
    pub fn is_between_frames(&self) -> bool {
        self.frame.is_none() && self.header_len == 0
    }

    /// Takes the next piece off the front of `input`. `None` means that `input` is used up.
    pub fn next<'a, 'input: 'a>(
        &'a mut self,
        input: &mut &'input [u8],
    ) -> Result<Option<Piece<'a>>, Malformed> {
        let (kind, slot, owed) = match self.frame {
            Some(frame) => frame,
            None => match self.read_header(input)? {
                Some(frame) => frame,
                None => return Ok(None),
            },
        };
        let (taken, rest) = input.split_at(owed.min(input.len()));
        *input = rest;
        let owed = owed - taken.len();
        self.frame = (owed > 0).then_some((kind, slot, owed));
        let payload = if kind.is_data() {
            (!taken.is_empty()).then_some(taken)
        } else {
            self.held.extend_from_slice(taken).map_err(|_| Malformed)?;
            (owed == 0).then_some(&self.held[..])
        };
        Ok(payload.map(|payload| Piece {
            kind,
            slot,
            payload,
        }))
    }

    fn read_header(&mut self, input: &mut &[u8]) -> Result<Option<(Kind, Slot, usize)>, Malformed> {
        while self.header_len < HEADER_LEN as u8 {
            let Some(&byte) = input.split_off_first() else {
                return Ok(None);
            };
            self.header = self.header >> 8 | u64::from(byte) << 56;
            self.header_len += 1;
        }
        self.header_len = 0;
        self.held.clear();
        let kind = Kind::try_from(self.header >> 48)?;
        let slot = Slot::try_from(self.header >> 32 & 0xffff)?;
        let len = self.header as u32 as usize;
        let (least, most) = match kind.is_data() {
            true => (1, MAX_DATA),
            false => (0, MAX_CONTROL),
        };
        let allowed = (least..=most).contains(&len);
        allowed.then_some(Some((kind, slot, len))).ok_or(Malformed)
    }
}
