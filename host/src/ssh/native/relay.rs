//! A thread that carries many targets' bytes over one connection to a jump host.

use std::io::{self, ErrorKind::WouldBlock, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{SendFlags, send};
use ssh2::{Channel, Stream};

use super::link::{HANDOVER, Link, would_block};
use crate::transport::Readiness;

/// How long a connection with no target on it is kept for the next.
const LINGER: Duration = Duration::from_secs(30);
const CHUNK: usize = 64 << 10;

/// Only a target that grants credit for what it has not been sent can make this much wait for it.
const MAX_BACKLOG: usize = 32 << 20;

type Answer = Result<(), ssh2::Error>;

/// Once this is dropped, the thread ends with its last tunnel.
pub(super) struct Relay {
    requests: Sender<Request>,
    bell: UnixStream,
}

struct Request {
    host: String,
    port: u16,
    socket: OwnedFd,
    answer: Sender<Answer>,
}

impl Relay {
    pub(super) fn start(link: Link) -> io::Result<Self> {
        let (bell, heard) = UnixStream::pair()?;
        heard.set_nonblocking(true)?;
        let (requests, queue) = mpsc::channel();
        let pump = Pump {
            tunnels: Vec::new(),
            closing: Vec::new(),
            link,
            queue,
            bell: Some(Arc::new(heard.into())),
            opening: None,
        };
        let thread = std::thread::Builder::new().name("bsup-jump".into());
        thread.spawn(move || pump.run())?;
        Ok(Self { requests, bell })
    }

    /// Joins `socket` to a target's port. No answer comes if the connection has closed.
    pub(super) fn open(&self, host: &str, port: u16, socket: OwnedFd) -> Receiver<Answer> {
        let (answer, answered) = mpsc::channel();
        let host = host.to_owned();
        let _ = self.requests.send(Request {
            host,
            port,
            socket,
            answer,
        });
        let _ = send(&self.bell, &[0], SendFlags::NOSIGNAL);
        answered
    }
}

struct Pump {
    /// Goes before the channels, so that it can still say goodbye.
    link: Link,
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
    down: Vec<u8>,
}

impl Pump {
    fn run(mut self) {
        let mut buffer = vec![0; CHUNK];
        let mut last_used = Instant::now();
        loop {
            let received = self.link.wire.received;
            self.link.wire.tunnels = self.tunnels.len() + self.closing.len();
            let mut moved = self.take_request();
            // Any read takes in every channel's data, and an empty one consumes none of it.
            if let Some(mut stream) = self.reader() {
                let _ = self.link.pull(|_| stream.read(&mut []));
            }
            moved |= self.open();
            let finished = self.tunnels.extract_if(.., |tunnel| {
                let step = tunnel.step(&mut self.link, &mut buffer);
                moved |= step.unwrap_or(true);
                step.is_none()
            });
            self.closing.extend(finished.map(|tunnel| tunnel.channel));
            self.closing.retain_mut(|channel| {
                let closed = self.link.pull(|_| channel.close());
                closed.is_err_and(|error| would_block(&error))
            });
            let queued = self.link.wire.queued();
            let _ = self.link.wire.flush();
            moved |= queued > self.link.wire.queued() || received != self.link.wire.received;
            if self.link.wire.ended {
                // Nobody gets an answer now, and tunnels only hand over what has arrived.
                self.opening = None;
                self.bell = None;
                self.queue = mpsc::channel().1;
            }

            let idle = self.tunnels.is_empty() && (self.opening.is_none() || self.bell.is_none());
            let linger = match &self.bell {
                Some(_) => LINGER,
                None if self.closing.is_empty() || self.link.wire.ended => Duration::ZERO,
                None => HANDOVER,
            };
            if !idle {
                last_used = Instant::now();
            } else if last_used.elapsed() >= linger {
                return;
            }
            if !moved && self.wait(idle.then(|| last_used + linger)).is_err() {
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
            .link
            .pull(|session| session.channel_direct_tcpip(host, port, None));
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
            // libssh2 names the reason if the jump host gave one. Otherwise the link is broken.
            Err(error) if error.message().starts_with("Channel open failure") => {
                let _ = request.answer.send(Err(error));
            }
            Err(_) => self.link.wire.abandon(),
        }
        true
    }

    fn wait(&mut self, until: Option<Instant>) -> io::Result<()> {
        let reads = self.opening.is_some() || !self.closing.is_empty() || self.reader().is_some();
        let wire = &mut self.link.wire;
        let mut readiness = Readiness::default();
        if reads && !wire.ended {
            wire.hurry();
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
        readiness.wait(until)
    }
}

impl Tunnel {
    /// Moves bytes both ways, and says whether any moved. `None` ends the tunnel.
    fn step(&mut self, link: &mut Link, buffer: &mut [u8]) -> Option<bool> {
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
        let written = link.write(&mut self.channel, &self.up, &mut done, 2 * CHUNK);
        self.up.drain(..done);
        moved |= done > 0;
        if written.is_err_and(|error| error.kind() != WouldBlock) {
            self.up.clear();
        }
        let Some(socket) = &self.socket else {
            // What a closed window holds up is of no use to a client that has gone.
            let open = self.channel.write_window().remaining > 0 && !link.wire.ended;
            return (open && !self.up.is_empty()).then_some(moved);
        };
        if self.down.is_empty() {
            match link.read(&mut self.channel, buffer) {
                Ok(count @ 1..) => self.down.extend(&buffer[..count]),
                Err(error) if error.kind() == WouldBlock && !link.wire.ended => return Some(moved),
                Ok(0) | Err(_) => return None,
            }
        }
        match send(socket, &self.down, SendFlags::NOSIGNAL) {
            Ok(count) => drop(self.down.drain(..count)),
            Err(Errno::AGAIN) => return Some(moved),
            // The socket's last bytes are still to be read.
            Err(_) => self.down.clear(),
        }
        Some(true)
    }
}
