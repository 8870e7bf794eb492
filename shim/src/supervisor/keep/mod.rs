//! The guard and the keeper: the two processes between the server and a command.
//!
//! Both are subreapers, and they share one table of descriptors. The keeper does the work. The
//! guard sleeps until the keeper is killed or stopped, and then ends the run in its place.

mod forks;
mod launch;
mod process;
mod sweep;
mod transfer;
mod tree;
mod watch;

use core::sync::atomic::Ordering::Relaxed;

use bsup::{Ending, Finished, Request, Step};
use rustix::event::PollFlags;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::{Errno, Result};
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, getppid, kill_process, set_child_subreaper,
    set_parent_process_death_signal, setsid,
};

use crate::Settings;
use crate::orders::{Notice, Order};
use crate::sys::packets::Descriptors;
use crate::sys::{self, Board, Instant, Kin, PollSet, SignalQueue};
use launch::Workspace;
pub use transfer::remove_scratch;
use tree::Tree;
use watch::Watch;

/// The socket to the server, which takes the place of the standard streams.
const SERVER: BorrowedFd = sys::stdin();

/// The step that failed, and why.
pub type Failure = (Step, Errno);

pub fn failed((step, errno): Failure) -> Ending {
    Ending::Failed(step, errno.raw_os_error() as u16)
}

/// Names the step that a system call belongs to.
pub trait During<T> {
    fn during(self, step: Step) -> core::result::Result<T, Failure>;
}

impl<T> During<T> for Result<T> {
    fn during(self, step: Step) -> core::result::Result<T, Failure> {
        self.map_err(|errno| (step, errno))
    }
}

/// A guard's or a keeper's place among the shim's processes.
#[derive(Clone, Copy)]
struct Place {
    settings: Settings,
    board: &'static Board,
    server: Option<Pid>,
    /// This process's parent, for as long as that lives.
    parent: Option<Pid>,
}

/// What lasts from one run to the next.
struct Post {
    place: Place,
    signals: SignalQueue,
    tree: Tree,
}

/// The life of a guard, which the server has just forked.
pub fn guard(board: &'static Board, settings: Settings) {
    // A signal to the server's group must not take all three at once.
    let _ = setsid();
    let server = getppid();
    let place = Place {
        settings,
        board,
        server,
        parent: server,
    };
    take_up(place, Post::guard);
}

/// Does a guard's or a keeper's duty, or says why it can't be done.
#[inline(never)]
fn take_up(place: Place, duty: fn(&mut Post) -> core::result::Result<(), Failure>) {
    if let Err(failure) = Post::open(place).and_then(|mut post| duty(&mut post)) {
        // Waiting for the order keeps the server from taking this for an idle worker's death.
        Order::receive(SERVER, &mut Descriptors::new());
        report(Finished::unstarted(failed(failure)), false);
    }
}

fn report(result: Finished, reusable: bool) {
    Notice::Done { reusable, result }.send(SERVER);
}

impl Post {
    fn open(place: Place) -> core::result::Result<Self, Failure> {
        let adopts = set_child_subreaper(Some(Pid::INIT));
        if !place.settings.emulated {
            adopts.during(Step::Subreaper)?;
        }
        Ok(Self {
            place,
            signals: SignalQueue::open().during(Step::Fork)?,
            tree: Tree::new()?,
        })
    }

    /// Starts the keeper, and ends the run if that is lost.
    fn guard(&mut self) -> core::result::Result<(), Failure> {
        // Emulators share descriptors only between threads.
        let kin = if self.place.settings.emulated {
            Kin::Copy
        } else {
            Kin::Twin
        };
        let below = Place {
            parent: Some(getpid()),
            ..self.place
        };
        let keeper =
            sys::fork(kin, below, |place| take_up(place, Self::keep)).during(Step::Fork)?;
        while let Ok(Some(child)) = sys::reap(WaitOptions::UNTRACED) {
            match child.ending() {
                _ if child.pid != keeper => {}
                Some(Ending::Exited(0)) => return Ok(()),
                Some(_) => break,
                None => _ = kill_process(keeper, Signal::KILL),
            }
        }
        let result = Watch::take_over(self);
        self.conclude(result);
        Ok(())
    }

    /// The life of a keeper: run after run, until one leaves a process behind.
    fn keep(&mut self) -> core::result::Result<(), Failure> {
        // SIGCONT also wakes a keeper that was stopped.
        let _ = set_parent_process_death_signal(Some(Signal::CONT));
        let mut workspace = Workspace::EMPTY;
        while let Some((request, mut fds)) = self.await_start() {
            let mut input = if fds.is_full() { fds.pop() } else { None };
            let result = Watch::launch(self, &request, &mut workspace, fds, &mut input);
            if !self.conclude(result) {
                hold_open(input);
                break;
            }
            let _ = workspace.fit(0, self.place.settings.environment);
        }
        Ok(())
    }

    fn await_start(&self) -> Option<(Request, Descriptors)> {
        while getppid() == self.place.parent {
            let mut set = PollSet::<bool, 2>::new();
            set.add(self.signals.as_fd(), PollFlags::IN, true);
            set.add(SERVER, PollFlags::IN, false);
            match set.wait(Instant::NEVER).next() {
                // A signal was meant for the last run. To leave now would lose the next.
                Some((true, _)) => _ = self.signals.next(),
                None => {}
                Some((false, _)) => {
                    let mut fds = Descriptors::new();
                    // Any other order was meant for the run that has just ended.
                    if let Order::Start(request) = Order::receive(SERVER, &mut fds)? {
                        return Some((request, fds));
                    }
                }
            }
        }
        None
    }

    /// Reports a result, and says whether this keeper can take another run.
    fn conclude(&self, mut result: Finished) -> bool {
        remove_scratch(self.place.board);
        self.place.board.leader.store(0, Relaxed);
        let childless = sys::reap(WaitOptions::NOHANG).is_err();
        let lost = result.ending == Ending::Stopped(bsup::Stop::SupervisorLost);
        let aided = self.place.board.aides.load(Relaxed) > 0;
        let reusable = childless && !lost && !aided && getppid() == self.place.parent;
        if self.place.settings.emulated {
            result.survivors = None;
        }
        report(result, reusable);
        self.rouse_server();
        reusable
    }

    /// A stopped server would pass on no cancel and no result.
    fn rouse_server(&self) {
        let mut set = PollSet::<(), 1>::new();
        set.add(SERVER, PollFlags::empty(), ());
        // Once it has hung up, its id may be another process's.
        if let (Some(server), None) = (self.place.server, set.wait(Instant::now()).next()) {
            let _ = kill_process(server, Signal::CONT);
        }
    }
}

pub fn asks_to_stop(signal: Signal) -> bool {
    [Signal::TERM, Signal::INT, Signal::QUIT, Signal::HUP].contains(&signal)
}

/// Keeps unfinished input from looking complete to a process that outlives its run.
fn hold_open(input: Option<OwnedFd>) {
    let Some(input) = input else { return };
    let _ = sys::fork(Kin::Child([input.as_fd(); 3]), (), |()| {
        let mut set = PollSet::<(), 1>::new();
        set.add(sys::stdin(), PollFlags::empty(), ());
        while set.wait(Instant::NEVER).next().is_none() {}
    });
}
