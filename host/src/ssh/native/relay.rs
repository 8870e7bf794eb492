//! A thread that carries many targets' bytes over one connection to a jump host.

use std::io::{self, ErrorKind::WouldBlock, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use ssh2::{Channel, Stream};

use super::connection::{Connection, HANDOVER, would_block};
use crate::platform::send;
use crate::wait::Readiness;

/// How long a connection with no target on it is kept for the next.
const LINGER: Duration = Duration::from_secs(30);
const CHUNK: usize = 64 << 10;

/// Only a target that grants credit for what it has not been sent can make this much wait for it.
const MAX_BACKLOG: usize = 32 << 20;

/// How long a jump host may leave a request unanswered before we ask whether it is still there.
const QUIET: Duration = Duration::from_millis(500);
/// How long it then has to say so.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

type Answer = Result<(), ssh2::Error>;

/// Once this is dropped, the thread ends with its last tunnel.
pub(super) struct Relay {
    requests: Sender<Request>,
    /// A byte on this socket wakes the thread to look at its requests.
    bell: UnixStream,
    pub(super) started: Instant,
}

struct Request {
    host: String,
    port: u16,
    socket: OwnedFd,
    answer: Sender<Answer>,
    watch: Option<SilenceWatch>,
}

/// Tells a jump host that has gone silent from one that is waiting for a slow target.
struct SilenceWatch {
    /// How much had arrived when the connection was last heard from, and when that was.
    heard: (u64, Instant),
    probed: Option<Instant>,
}

impl SilenceWatch {
    fn is_silent(&mut self, connection: &mut Connection) -> bool {
        if self.heard.0 != connection.wire.received {
            (self.heard, self.probed) = ((connection.wire.received, Instant::now()), None);
        }
        if self.probed.is_none() && self.heard.1.elapsed() >= QUIET {
            // libssh2 sends nothing if its last probe is younger than the interval.
            let before = connection.wire.queued();
            connection.session.set_keepalive(true, 2);
            let _ = connection.call(|session| session.keepalive_send());
            self.probed = (connection.wire.queued() > before).then(Instant::now);
        }
        self.probed
            .is_some_and(|when| when.elapsed() >= PROBE_TIMEOUT)
    }
}

impl Relay {
    pub(super) fn start(connection: Connection) -> io::Result<Self> {
        let (bell, heard) = UnixStream::pair()?;
        heard.set_nonblocking(true)?;
        let (requests, queue) = mpsc::channel();
        let pump = RelayLoop {
            tunnels: Vec::new(),
            closing: Vec::new(),
            connection,
            queue,
            bell: Some(Arc::new(heard.into())),
            opening: None,
        };
        let thread = std::thread::Builder::new().name("bsup-jump".into());
        thread.spawn(move || pump.run())?;
        Ok(Self {
            requests,
            bell,
            started: Instant::now(),
        })
    }

    /// Joins `socket` to a target's port. No answer comes if the connection has closed, or if it
    /// is `reused` and turns out to have gone silent.
    pub(super) fn open(
        &self,
        host: &str,
        port: u16,
        socket: OwnedFd,
        reused: bool,
    ) -> Receiver<Answer> {
        let (answer, answered) = mpsc::channel();
        let host = host.to_owned();
        let _ = self.requests.send(Request {
            host,
            port,
            socket,
            answer,
            watch: reused.then(|| SilenceWatch {
                heard: (0, Instant::now()),
                probed: None,
            }),
        });
        let _ = send(&self.bell, &[0]);
        answered
    }
}

struct RelayLoop {
    /// Dropped before the channels, so that it can still say goodbye.
    connection: Connection,
    tunnels: Vec<Tunnel>,
    closing: Vec<Channel>,
    queue: Receiver<Request>,
    /// Gone once no more requests can come.
    bell: Option<Arc<OwnedFd>>,
    opening: Option<Request>,
}

struct Tunnel {
    channel: Channel,
    /// Gone once our end has closed.
    socket: Option<Arc<OwnedFd>>,
    /// Bytes for the target.
    up: Vec<u8>,
    /// Bytes from the target.
    down: Vec<u8>,
}

impl RelayLoop {
    fn run(mut self) {
        let mut buffer = vec![0; CHUNK];
        let mut last_used = Instant::now();
        loop {
            let received = self.connection.wire.received;
            let tunnels = self.tunnels.len() + self.closing.len();
            self.connection.wire.meter.carries_channels(tunnels);
            let mut moved = self.take_request();
            // Any read takes in every channel's data, and an empty one consumes none of it.
            if let Some(mut stream) = self.reader() {
                let _ = self.connection.call_reading(|_| stream.read(&mut []));
            }
            moved |= self.open();
            let finished = self.tunnels.extract_if(.., |tunnel| {
                let step = tunnel.step(&mut self.connection, &mut buffer);
                moved |= step.unwrap_or(true);
                step.is_none()
            });
            self.closing.extend(finished.map(|tunnel| tunnel.channel));
            if !self.closing.is_empty() {
                // With no tunnel open, nothing else reads the server's answers.
                self.connection.wire.allow_reading();
                self.connection.close_channels(&mut self.closing);
                self.connection.wire.stop_reading();
            }
            let watch = self.opening.as_mut().and_then(|it| it.watch.as_mut());
            let silent = watch.is_some_and(|watch| watch.is_silent(&mut self.connection));
            let queued = self.connection.wire.queued();
            let _ = self.connection.wire.flush();
            moved |=
                queued > self.connection.wire.queued() || received != self.connection.wire.received;
            if self.connection.wire.ended || silent {
                // No request gets an answer now. Open tunnels stay, to hand over what has arrived
                // and in case the silence ends.
                self.opening = None;
                self.bell = None;
                self.queue = mpsc::channel().1;
            }

            let idle = self.tunnels.is_empty() && (self.opening.is_none() || self.bell.is_none());
            let linger = match &self.bell {
                Some(_) => LINGER,
                None if self.closing.is_empty() || self.connection.wire.ended => Duration::ZERO,
                None => HANDOVER,
            };
            if !idle {
                last_used = Instant::now();
            } else if last_used.elapsed() >= linger {
                return;
            }
            let until = match &self.opening {
                _ if idle => Some(last_used + linger),
                Some(Request { watch: Some(_), .. }) => Some(Instant::now() + QUIET / 2),
                _ => None,
            };
            if !moved && self.wait(until).is_err() {
                return;
            }
        }
    }

    /// A stream on whose behalf libssh2 will still read.
    fn reader(&self) -> Option<Stream> {
        let open = self.tunnels.iter().find(|tunnel| !tunnel.channel.eof())?;
        Some(open.channel.stderr())
    }

    fn take_request(&mut self) -> bool {
        if let Some(bell) = &self.bell
            && rustix::io::read(bell, &mut [0; 64]) == Ok(0)
        {
            self.bell = None;
        }
        if self.opening.is_some() {
            return false;
        }
        self.opening = self.queue.try_recv().ok();
        self.opening.is_some()
    }

    fn open(&mut self) -> bool {
        let Some(request) = self.opening.take() else {
            return false;
        };
        let (host, port) = (&request.host, request.port);
        let opened = self
            .connection
            .call_reading(|session| session.channel_direct_tcpip(host, port, None));
        match opened {
            Ok(channel) => {
                self.tunnels.push(Tunnel {
                    channel,
                    socket: Some(Arc::new(request.socket)),
                    up: Vec::new(),
                    down: Vec::new(),
                });
                let _ = request.answer.send(Ok(()));
            }
            Err(error) if would_block(&error) => {
                self.opening = Some(request);
                return false;
            }
            // libssh2 says this if the jump host declined. Other errors are the connection's.
            Err(error) if error.message().starts_with("Channel open failure") => {
                self.connection.wire.meter.expect_reply();
                let _ = request.answer.send(Err(error));
            }
            Err(_) => self.connection.wire.abandon(),
        }
        true
    }

    fn wait(&mut self, until: Option<Instant>) -> io::Result<()> {
        let reads = self.opening.is_some() || !self.closing.is_empty() || self.reader().is_some();
        let wire = &mut self.connection.wire;
        let mut readiness = Readiness::default();
        if reads && !wire.ended {
            wire.acknowledge_at_once();
            let Some(wire) = wire.readiness() else {
                return Ok(());
            };
            readiness = wire;
        }
        if let Some(bell) = &self.bell {
            readiness = readiness.or(bell, false);
        }
        for tunnel in &self.tunnels {
            if let Some(socket) = &tunnel.socket {
                readiness = readiness.or(socket, !tunnel.down.is_empty());
            }
        }
        readiness.block(until).map(drop)
    }
}

impl Tunnel {
    /// Moves bytes both ways, and says whether any moved. `None` ends the tunnel.
    fn step(&mut self, connection: &mut Connection, buffer: &mut [u8]) -> Option<bool> {
        let mut moved = false;
        if let Some(socket) = &self.socket {
            match rustix::io::read(socket, &mut *buffer) {
                Ok(count @ 1..) => self.up.extend(&buffer[..count]),
                Err(Errno::AGAIN) => {}
                Ok(0) | Err(_) => self.socket = None,
            }
        }
        if self.up.len() > MAX_BACKLOG {
            return None;
        }
        let mut done = 0;
        let written = connection.write(&mut self.channel, &self.up, &mut done, 2 * CHUNK);
        self.up.drain(..done);
        moved |= done > 0;
        if written.is_err_and(|error| error.kind() != WouldBlock) {
            self.up.clear();
        }
        let Some(socket) = &self.socket else {
            // What a closed window holds up is of no use to a client that has gone.
            let open = self.channel.write_window().remaining > 0 && !connection.wire.ended;
            return (open && !self.up.is_empty()).then_some(moved);
        };
        if self.down.is_empty() {
            match connection.read(&mut self.channel, buffer) {
                Ok(count @ 1..) => self.down.extend(&buffer[..count]),
                Err(error) if error.kind() == WouldBlock && !connection.wire.ended => {
                    return Some(moved);
                }
                Ok(0) | Err(_) => return None,
            }
        }
        match send(socket, &self.down) {
            Ok(count) => drop(self.down.drain(..count)),
            Err(Errno::AGAIN) => return Some(moved),
            // The socket's last bytes are still to be read.
            Err(_) => self.down.clear(),
        }
        Some(true)
    }
}
