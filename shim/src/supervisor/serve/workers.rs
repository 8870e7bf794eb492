//! The server's side of its guard-and-keeper pairs.

use core::sync::atomic::Ordering::Relaxed;

use bsup::{Ending, Finished, Request, Stop};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::orders::{Notice, Order};
use crate::sys::{self, Kin, SharedBoard};
use crate::{Settings, keep};

/// Idle pairs that are kept while other runs go on, and once none does.
const IDLE_WHILE_BUSY: usize = 64;
const IDLE_AT_REST: usize = 2;

/// A guard and its keeper. Both exit when this is dropped.
pub struct Worker {
    socket: OwnedFd,
    board: SharedBoard,
}

impl Worker {
    fn spawn(settings: Settings) -> Result<Self> {
        let (socket, theirs) = sys::packets::sockets()?;
        let board = sys::fork_with_board(Kin::Child([theirs.as_fd(); 3]), settings, keep::guard)?;
        Ok(Self { socket, board })
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    pub fn tell(&self, order: &Order) {
        // If it has gone, its socket says so.
        let _ = order.send(self.socket(), &[]);
    }

    /// Reads what the pair has said. If both are dead, does what can still be done in their place.
    pub fn hear(&self) -> Notice {
        Notice::receive(self.socket()).unwrap_or_else(|| {
            if let Some(leader) = Pid::from_raw(self.board.leader.load(Relaxed) as i32) {
                let _ = kill_process_group(leader, Signal::KILL);
            }
            keep::remove_scratch(&self.board);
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
    settings: Settings,
}

impl Pool {
    /// Starts a first pair, which gets ready while the controller answers the sentinel.
    pub fn new(settings: Settings) -> Self {
        let idle = heapless::Vec::new();
        let mut pool = Self { idle, settings };
        if let Ok(worker) = Worker::spawn(settings) {
            pool.give_back(worker);
        }
        pool
    }

    pub fn start(&mut self, request: &Request, fds: &[BorrowedFd]) -> Result<Worker> {
        let order = Order::Start(*request);
        while let Some(worker) = self.idle.pop() {
            match order.send(worker.socket(), fds) {
                // It was killed while idle.
                Err(Errno::PIPE | Errno::CONNRESET) => {}
                sent => return sent.map(|()| worker),
            }
        }
        let worker = Worker::spawn(self.settings)?;
        order.send(worker.socket(), fds).map(|()| worker)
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
