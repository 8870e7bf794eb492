//! What frames mean, in each direction.

use crate::words::{numbered, optional};
use crate::{Finished, HEADER_LEN, Kind, Malformed, Piece, Reader, Request, Slot, Words, header};

numbered! {
    /// One of a command's two outputs.
    Stream {
        /// Standard output.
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

/// A message from the controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToShim<'a> {
    /// The first frame.
    Hello {
        /// The controller's protocol version.
        version: u16,
        /// How long a silence either end will bear.
        lease_ms: Option<u64>,
    },
    /// Renews the lease.
    Heartbeat,
    /// Asks for a heartbeat now.
    Ping,
    /// Claims a free slot. The run starts once its text has followed.
    Open(Request),
    /// Part of the request's text.
    Text(&'a [u8]),
    /// Input for the command, against credit.
    Stdin(&'a [u8]),
    /// The input is complete.
    StdinEnd,
    /// Allows this many more bytes of a stream.
    Credit(Stream, u32),
    /// Stops the run.
    Cancel {
        /// Skips the grace.
        now: bool,
    },
    /// Sends a signal to the command's first process.
    Signal(u8),
}

/// A message from the shim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToController<'a> {
    /// Renews the lease.
    Heartbeat,
    /// The command's output, against credit.
    Output(Stream, &'a [u8]),
    /// Allows this many more bytes of input.
    StdinCredit(u32),
    /// The run's last frame, which frees its slot.
    Finished(Finished),
    /// The shim will start no more runs, and exits once it has reported those that it has.
    Closing,
}

/// Receives a frame's header and payload.
type Sink<'a> = &'a mut dyn FnMut([u8; HEADER_LEN], &[u8]);

fn emit(kind: Kind, slot: Slot, payload: &[u8], sink: Sink) {
    sink(header(kind, slot, payload.len()), payload);
}

impl<'a> ToShim<'a> {
    /// Hands the frame to `sink`. Data must be from 1 to [`MAX_DATA`](crate::MAX_DATA) bytes.
    pub fn encode(&self, slot: Slot, sink: Sink) {
        let mut words = Words::default();
        let (kind, plain): (_, &[u64]) = match *self {
            Self::Text(data) => return emit(Kind::Text, slot, data, sink),
            Self::Stdin(data) => return emit(Kind::Stdin, slot, data, sink),
            Self::Hello { version, lease_ms } => {
                (Kind::Hello, &[version.into(), optional(lease_ms)])
            }
            Self::Heartbeat => (Kind::Heartbeat, &[]),
            Self::Ping => (Kind::Ping, &[]),
            Self::StdinEnd => (Kind::StdinEnd, &[]),
            Self::Credit(stream, bytes) => (Kind::Credit, &[stream as u64, bytes.into()]),
            Self::Cancel { now } => (Kind::Cancel, &[now.into()]),
            Self::Signal(number) => (Kind::Signal, &[number.into()]),
            Self::Open(request) => {
                request.write(&mut words);
                (Kind::Open, &[])
            }
        };
        words.put(plain);
        emit(kind, slot, words.as_bytes(), sink);
    }

    /// The message in a piece of a frame.
    pub fn decode(piece: Piece<'a>) -> Result<Self, Malformed> {
        let mut words = Reader(piece.payload);
        let message = match piece.kind {
            Kind::Text => return Ok(Self::Text(piece.payload)),
            Kind::Stdin => return Ok(Self::Stdin(piece.payload)),
            Kind::Hello => Self::Hello {
                version: words.value()?,
                lease_ms: words.optional()?,
            },
            Kind::Heartbeat => Self::Heartbeat,
            Kind::Ping => Self::Ping,
            Kind::Open => Self::Open(Request::read(&mut words)?),
            Kind::StdinEnd => Self::StdinEnd,
            Kind::Credit => Self::Credit(words.value()?, words.value()?),
            Kind::Cancel => Self::Cancel { now: words.flag()? },
            Kind::Signal => Self::Signal(words.value()?),
            Kind::Stdout | Kind::Stderr | Kind::StdinCredit | Kind::Finished | Kind::Closing => {
                return Err(Malformed);
            }
        };
        words.finish(message)
    }
}

impl<'a> ToController<'a> {
    /// Hands the frame to `sink`. Data must be from 1 to [`MAX_DATA`](crate::MAX_DATA) bytes.
    pub fn encode(&self, slot: Slot, sink: Sink) {
        let mut words = Words::default();
        let kind = match self {
            Self::Output(stream, data) => return emit(stream.kind(), slot, data, sink),
            Self::Heartbeat => Kind::Heartbeat,
            Self::Closing => Kind::Closing,
            Self::StdinCredit(bytes) => {
                words.put(&[(*bytes).into()]);
                Kind::StdinCredit
            }
            Self::Finished(finished) => {
                finished.write(&mut words);
                Kind::Finished
            }
        };
        emit(kind, slot, words.as_bytes(), sink);
    }

    /// The message in a piece of a frame.
    pub fn decode(piece: Piece<'a>) -> Result<Self, Malformed> {
        let mut words = Reader(piece.payload);
        let message = match piece.kind {
            Kind::Stdout => return Ok(Self::Output(Stream::Stdout, piece.payload)),
            Kind::Stderr => return Ok(Self::Output(Stream::Stderr, piece.payload)),
            Kind::Heartbeat => Self::Heartbeat,
            Kind::Closing => Self::Closing,
            Kind::StdinCredit => Self::StdinCredit(words.value()?),
            Kind::Finished => Self::Finished(Finished::read(&mut words)?),
            Kind::Hello
            | Kind::Ping
            | Kind::Open
            | Kind::Text
            | Kind::Stdin
            | Kind::StdinEnd
            | Kind::Credit
            | Kind::Cancel
            | Kind::Signal => return Err(Malformed),
        };
        words.finish(message)
    }
}
