//! A TCP relay that stands for a network, good or bad.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::linux::net::TcpStreamExt;
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::thread;
use std::time::{Duration, Instant};

/// Which way bytes travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the client to the server.
    Up,
    /// From the server to the client.
    Down,
}

/// What can go wrong with a network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Every open connection is closed at both ends. New ones work.
    Cut,
    /// Nothing is delivered either way, not even a close, until [`Relay::resume`] or a cut.
    Silence,
    /// As `Silence`, but only for the connections that are open now.
    Stall,
    /// As `Cut`, and new connections are closed at once, until [`Relay::resume`].
    Outage,
}

/// A relay from one loopback port to another, made by [`World::relay`](crate::World::relay).
#[derive(Clone)]
pub struct Relay(Arc<Shared>);

struct Shared {
    listener: TcpListener,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    round_trip: Duration,
    split: bool,
    /// The connections with lower numbers than this deliver nothing.
    silent_below: usize,
    refusing: bool,
    bytes_per_second: Option<u32>,
    /// When each direction will have sent all that it has been given, at that rate.
    busy_until: [Option<Instant>; 2],
    /// Bytes let through so far, by direction.
    carried: [u64; 2],
    /// A fault that is due when a direction's count reaches a number.
    planned: Option<(Direction, u64, Fault)>,
    connections: usize,
    sockets: Vec<Weak<TcpStream>>,
}

impl State {
    /// Queues `count` bytes for the link, and returns how long it is until they have crossed.
    fn book(&mut self, direction: Direction, count: usize) -> Duration {
        let Some(rate) = self.bytes_per_second else {
            return Duration::ZERO;
        };
        let now = Instant::now();
        let busy_until = self.busy_until[direction as usize].get_or_insert(now);
        *busy_until = now.max(*busy_until) + Duration::from_secs(count as u64) / rate;
        *busy_until - now
    }
}

impl Relay {
    pub(crate) fn start(port: u16, to: u16) -> Self {
        let listener = TcpListener::bind(("0.0.0.0", port)).unwrap();
        let relay = Self(Arc::new(Shared {
            listener,
            state: Mutex::default(),
            changed: Condvar::new(),
        }));
        let accepting = relay.clone();
        thread::spawn(move || {
            while let Ok((client, _)) = accepting.0.listener.accept() {
                if !accepting.state().refusing
                    && let Ok(server) = TcpStream::connect(("127.0.0.1", to))
                {
                    accepting.join(Arc::new(client), Arc::new(server));
                }
            }
        });
        relay
    }

    /// The port that it listens on, at every loopback address.
    pub fn port(&self) -> u16 {
        self.0.listener.local_addr().unwrap().port()
    }

    /// `operator@127.0.0.1:PORT`.
    pub fn destination(&self) -> String {
        crate::server::destination_at(self.port())
    }

    /// Holds bytes for half of `round_trip` each way, without limiting their rate.
    pub fn delay(&self, round_trip: Duration) {
        self.state().round_trip = round_trip;
    }

    /// Slows each direction to this rate, which all connections share.
    pub fn limit_rate(&self, bytes_per_second: u32) {
        self.state().bytes_per_second = Some(bytes_per_second);
    }

    /// Sends each byte in a segment of its own.
    pub fn split(&self) {
        self.state().split = true;
    }

    /// Causes a fault now.
    pub fn cause(&self, fault: Fault) {
        let mut state = self.state();
        state.refusing = fault == Fault::Outage;
        state.silent_below = match fault {
            Fault::Silence => usize::MAX,
            Fault::Stall => state.connections,
            Fault::Cut | Fault::Outage => 0,
        };
        if let Fault::Cut | Fault::Outage = fault {
            for socket in state
                .sockets
                .drain(..)
                .filter_map(|socket| socket.upgrade())
            {
                // The peer may have closed it already.
                let _ = socket.shutdown(Shutdown::Both);
            }
        }
        self.0.changed.notify_all();
    }

    /// Causes a fault once exactly `bytes` more have gone in `direction`.
    pub fn cause_after(&self, fault: Fault, direction: Direction, bytes: u64) {
        let mut state = self.state();
        state.planned = Some((direction, state.carried[direction as usize] + bytes, fault));
    }

    /// Ends an outage or a silence, and delivers what that held back.
    pub fn resume(&self) {
        let mut state = self.state();
        (state.silent_below, state.refusing) = (0, false);
        self.0.changed.notify_all();
    }

    /// How many bytes have gone in `direction`, over all connections.
    pub fn carried(&self, direction: Direction) -> u64 {
        self.state().carried[direction as usize]
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.state().connections
    }

    pub(crate) fn close(&self) {
        rustix::net::shutdown(&self.0.listener, rustix::net::Shutdown::Read).unwrap();
        self.cause(Fault::Cut);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap()
    }

    fn join(&self, client: Arc<TcpStream>, server: Arc<TcpStream>) {
        let mut state = self.state();
        let number = state.connections;
        state.connections += 1;
        state.sockets.extend([&client, &server].map(Arc::downgrade));
        drop(state);
        self.carry(client.clone(), server.clone(), Direction::Up, number);
        self.carry(server, client, Direction::Down, number);
    }

    /// One thread stamps bytes as they arrive, and another delivers them when they are due.
    fn carry(&self, from: Arc<TcpStream>, to: Arc<TcpStream>, direction: Direction, number: usize) {
        // A longer link holds more on its way.
        let most_reads = 256 + 16 * self.state().round_trip.as_millis().min(1000) as usize;
        let (sender, arrivals) = sync_channel(most_reads);
        let source = from.clone();
        thread::spawn(move || {
            let mut buffer = vec![0; 64 * 1024];
            loop {
                // The relay must add no stall of its own.
                let _ = source.set_quickack(true);
                let count = (&*source).read(&mut buffer).unwrap_or(0);
                if sender
                    .send((Instant::now(), buffer[..count].to_vec()))
                    .is_err()
                    || count == 0
                {
                    return;
                }
            }
        });
        let relay = self.clone();
        thread::spawn(move || {
            let _ = to.set_nodelay(true);
            for (arrived, bytes) in arrivals {
                let one_way = relay.state().round_trip / 2;
                thread::sleep(one_way.saturating_sub(arrived.elapsed()));
                if relay.deliver(&bytes, &to, direction, number).is_err() {
                    let _ = from.shutdown(Shutdown::Read);
                    return;
                }
            }
            let _ = to.shutdown(Shutdown::Write);
        });
    }

    /// Waits out a silence even for no bytes, which stand for a close.
    fn deliver(
        &self,
        mut bytes: &[u8],
        mut to: &TcpStream,
        direction: Direction,
        number: usize,
    ) -> std::io::Result<()> {
        loop {
            let mut state = self
                .0
                .changed
                .wait_while(self.state(), |state| number < state.silent_below)
                .unwrap();
            let mut count = bytes.len().min(if state.split { 1 } else { usize::MAX });
            let carried = state.carried[direction as usize];
            let reached = |(way, at, _): &mut _| *way == direction && carried + count as u64 >= *at;
            let due = state.planned.take_if(reached);
            if let Some((_, at, _)) = due {
                count = (at - carried) as usize;
            }
            state.carried[direction as usize] += count as u64;
            let crossing = state.book(direction, count);
            drop(state);
            thread::sleep(crossing);
            to.write_all(bytes.split_off(..count).unwrap())?;
            if let Some((.., fault)) = due {
                self.cause(fault);
            }
            if bytes.is_empty() {
                return Ok(());
            }
        }
    }
}
