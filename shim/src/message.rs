//! What frames mean, in each direction.

use crate::tagged::tagged;
use crate::{
    Finished, HEADER_LEN, Kind, Malformed, Nonce, Piece, Reader, Request, Slot, Stream, Value,
    Writer, header,
};

tagged! {
    /// The controller's first frame.
    #[derive(Copy)]
    Hello {
        /// The controller's protocol version.
        1 version: u16,
        /// How long a silence either end will bear.
        2 lease_ms: Option<u64>,
        /// How long the controller will try to come back after a loss. No output is dropped
        /// before then.
        3 return_ms: u64,
        /// The nonce of the shim that had this controller's runs. That shim takes this connection
        /// over if it still lives. The controller sends nothing more until it is welcomed.
        4 resume: Option<Nonce>,
        /// Counts the controller's connections, so that a late one can't take a newer one's place.
        5 generation: u64,
        /// With `resume`: this pipe is only that [lane](crate::Rotation) of the present connection.
        6 lane: u8,
    }
}

/// A message from the controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "the shim has no allocator")]
pub enum ToShim<'a> {
    /// The first frame.
    Hello(Hello),
    /// Renews the lease.
    Heartbeat,
    /// Asks for a heartbeat now.
    Ping,
    /// Takes a slot for a run, which starts once its text has followed.
    Open(Request),
    /// An `Open` with a field that this version does not know, by its tag.
    OpenUnknown(u8),
    /// Part of the request's text.
    Text(&'a [u8]),
    /// Input for the command, against credit.
    Stdin(&'a [u8]),
    /// The input is complete.
    StdinEnd,
    /// A stream has been dealt with up to an offset, and may go a window further.
    Credit {
        /// Which one.
        stream: Stream,
        /// How much of it has been dealt with.
        offset: u64,
        /// How much further still it may go, up to [`MAX_EXTRA_CREDIT`](crate::MAX_EXTRA_CREDIT).
        extra: u64,
    },
    /// Stops the run.
    Cancel {
        /// Skips the grace.
        now: bool,
    },
    /// Sends a signal to the command's first process.
    Signal(u8),
    /// The run's result has arrived, so its output need not be kept.
    Release,
    /// The controller is leaving on purpose, and will not come back.
    Goodbye,
    /// What follows is spread over the [lanes](crate::Rotation) that have these bits.
    Lanes(u8),
}

/// A message from the shim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToController<'a> {
    /// Renews the lease.
    Heartbeat,
    /// Answers a [`Hello`] that asked to resume.
    Welcome {
        /// This is the shim that was asked for, and not a new one in its place.
        resumed: bool,
    },
    /// The command started at this many milliseconds since 1970. A brief run goes without.
    Started(u64),
    /// The target has all that a detached run needs.
    Held {
        /// Its receipt could not be written.
        unrecorded: bool,
    },
    /// The command's output, against credit.
    Output(Stream, &'a [u8]),
    /// The stream goes on at this offset, because what comes before it was not kept.
    Skip(Stream, u64),
    /// The input has been passed on up to this offset, and may go a window further.
    StdinCredit(u64),
    /// Answers a request that was sent again: its input is to go on from this offset.
    StdinFrom(u64),
    /// The run's last frame.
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
        let to = &mut Writer::default();
        let (kind, ()) = match self {
            Self::Text(data) => return emit(Kind::Text, slot, data, sink),
            Self::Stdin(data) => return emit(Kind::Stdin, slot, data, sink),
            Self::Hello(hello) => (Kind::Hello, hello.write(to)),
            Self::Heartbeat => (Kind::Heartbeat, ()),
            Self::Ping => (Kind::Ping, ()),
            Self::Open(request) => (Kind::Open, request.write(to)),
            Self::OpenUnknown(tag) => (Kind::Open, _ = to.field(*tag, &true)),
            Self::StdinEnd => (Kind::StdinEnd, ()),
            Self::Credit {
                stream,
                offset,
                extra,
            } => {
                to.field(1, stream).field(2, offset).field(3, extra);
                (Kind::Credit, ())
            }
            Self::Cancel { now } => (Kind::Cancel, _ = to.field(1, now)),
            Self::Signal(number) => (Kind::Signal, _ = to.field(1, number)),
            Self::Release => (Kind::Release, ()),
            Self::Goodbye => (Kind::Goodbye, ()),
            Self::Lanes(in_use) => (Kind::Lanes, _ = to.field(1, in_use)),
        };
        emit(kind, slot, to.as_bytes(), sink);
    }

    /// The message in a piece of a frame.
    #[inline(never)]
    pub fn decode(piece: Piece<'a>) -> Result<Self, Malformed> {
        let from = &mut Reader(piece.payload);
        let message = match piece.kind {
            Kind::Text => return Ok(Self::Text(piece.payload)),
            Kind::Stdin => return Ok(Self::Stdin(piece.payload)),
            Kind::Hello => Self::Hello(Hello::take(from)?),
            Kind::Heartbeat => Self::Heartbeat,
            Kind::Ping => Self::Ping,
            Kind::Open => match (Request::take(from)?, from.0) {
                (_, [tag, ..]) => return Ok(Self::OpenUnknown(*tag)),
                (request, []) => Self::Open(request.checked()?),
            },
            Kind::StdinEnd => Self::StdinEnd,
            Kind::Credit => Self::Credit {
                stream: from.field(1)?,
                offset: from.field(2)?,
                extra: from.field(3)?,
            },
            Kind::Cancel => Self::Cancel {
                now: from.field(1)?,
            },
            Kind::Signal => Self::Signal(from.field(1)?),
            Kind::Release => Self::Release,
            Kind::Goodbye => Self::Goodbye,
            Kind::Lanes => Self::Lanes(from.field(1)?),
            _ => return Err(Malformed),
        };
        from.finish(message)
    }
}

impl<'a> ToController<'a> {
    /// Hands the frame to `sink`. Data must be from 1 to [`MAX_DATA`](crate::MAX_DATA) bytes.
    pub fn encode(&self, slot: Slot, sink: Sink) {
        let to = &mut Writer::default();
        let (kind, ()) = match self {
            Self::Output(stream, data) => return emit(stream.kind(), slot, data, sink),
            Self::Heartbeat => (Kind::Heartbeat, ()),
            Self::Welcome { resumed } => (Kind::Welcome, _ = to.field(1, resumed)),
            Self::Started(at_ms) => (Kind::Started, _ = to.field(1, at_ms)),
            Self::Held { unrecorded } => (Kind::Held, _ = to.field(1, unrecorded)),
            Self::Skip(stream, at) => (Kind::Skip, _ = to.field(1, stream).field(2, at)),
            Self::StdinCredit(at) => (Kind::StdinCredit, _ = to.field(1, at)),
            Self::StdinFrom(at) => (Kind::StdinFrom, _ = to.field(1, at)),
            Self::Finished(finished) => (Kind::Finished, finished.write(to)),
            Self::Closing => (Kind::Closing, ()),
        };
        emit(kind, slot, to.as_bytes(), sink);
    }

    /// The message in a piece of a frame.
    pub fn decode(piece: Piece<'a>) -> Result<Self, Malformed> {
        let from = &mut Reader(piece.payload);
        let message = match piece.kind {
            Kind::Stdout => return Ok(Self::Output(Stream::Stdout, piece.payload)),
            Kind::Stderr => return Ok(Self::Output(Stream::Stderr, piece.payload)),
            Kind::Heartbeat => Self::Heartbeat,
            Kind::Welcome => Self::Welcome {
                resumed: from.field(1)?,
            },
            Kind::Started => Self::Started(from.field(1)?),
            Kind::Held => Self::Held {
                unrecorded: from.field(1)?,
            },
            Kind::Skip => Self::Skip(from.field(1)?, from.field(2)?),
            Kind::StdinCredit => Self::StdinCredit(from.field(1)?),
            Kind::StdinFrom => Self::StdinFrom(from.field(1)?),
            Kind::Finished => Self::Finished(Finished::take(from)?),
            Kind::Closing => Self::Closing,
            _ => return Err(Malformed),
        };
        from.finish(message)
    }
}
