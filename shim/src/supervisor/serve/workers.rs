//! The server's side of its guard-and-keeper pairs.

use bsup::{Ending, Finished, Request, Stop};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::{Errno, Result};
use rustix::process::{Signal, kill_process_group};

use crate::orders::{Notice, Order, RunFiles};
use crate::sys::{self, CloneMode, RunStateMapping, Streams};
use crate::{ShimOptions, keep, packets, transfer};

/// Idle pairs that are kept while other runs go on, and once none does.
const IDLE_WHILE_BUSY: usize = 64;
const IDLE_AT_REST: usize = 2;

/// A guard and its keeper. Both exit when this is dropped.
pub struct Worker {
    socket: OwnedFd,
    shared: RunStateMapping,
}

impl Worker {
    fn spawn(options: ShimOptions) -> Result<Self> {
        let (socket, theirs) = packets::sockets()?;
        let mode = CloneMode::OnlyStreams(Streams::all(theirs.as_fd()));
        let shared = sys::fork_with_shared_state(mode, options, keep::run_guard)?;
        Ok(Self { socket, shared })
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Whether the run's first process exists, and has not failed to set itself up.
    pub fn has_launched(&self) -> bool {
        self.shared.leader().is_some() && !self.shared.has_failure()
    }

    pub fn tell(&self, order: &Order) {
        // If it has gone, its socket says so.
        let _ = order.send(self.socket(), None);
    }

    /// Reads what the pair has said. If both are dead, does what can still be done in their place.
    #[inline(never)]
    pub fn hear(&self) -> Notice {
        Notice::receive(self.socket()).unwrap_or_else(|| {
            if let Some(leader) = self.shared.leader() {
                let _ = kill_process_group(leader, Signal::KILL);
            }
            transfer::remove_temporary_file(&self.shared);
            let result = Finished {
                ending: Ending::Stopped(Stop::SupervisorLost),
                survivors: None,
                ..Finished::default()
            };
            let reusable = false;
            Notice::Done { reusable, result }
        })
    }
}

pub struct Pool {
    idle: heapless::Vec<Worker, IDLE_WHILE_BUSY>,
    options: ShimOptions,
}

impl Pool {
    /// Starts a first pair, which gets ready while the controller answers the sentinel.
    pub fn new(options: ShimOptions) -> Self {
        let idle = heapless::Vec::new();
        let mut pool = Self { idle, options };
        if let Ok(worker) = Worker::spawn(options) {
            pool.give_back(worker);
        }
        pool
    }

    pub fn start(&mut self, request: &Request, files: RunFiles<BorrowedFd>) -> Result<Worker> {
        let order = Order::Start(*request);
        while let Some(worker) = self.idle.pop() {
            match order.send(worker.socket(), Some(files)) {
                // It was killed while idle.
                Err(Errno::PIPE | Errno::CONNRESET) => {}
                sent => return sent.map(|()| worker),
            }
        }
        let worker = Worker::spawn(self.options)?;
        order.send(worker.socket(), Some(files)).map(|()| worker)
    }

    pub fn give_back(&mut self, worker: Worker) {
        let _ = self.idle.push(worker);
    }

    pub fn rest(&mut self) {
        self.idle.truncate(IDLE_AT_REST);
    }

    pub fn dismiss(&mut self) {
        self.idle.clear();
    }
}
