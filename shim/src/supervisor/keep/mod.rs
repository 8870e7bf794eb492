//! The guard and the keeper: the two processes between the server and a command.
//!
//! Both are subreapers, and they share one table of descriptors. The keeper does the work. The
//! guard sleeps until the keeper is killed or stopped, and then ends the run in its place.

mod forks;
mod launch;
mod transfer;
mod tree;
mod watch;

use core::sync::atomic::Ordering::Relaxed;

use bsup::{Ending, Finished, Request, Step};
use rustix::event::PollFlags;
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use rustix::io::{Errno, Result};
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, getppid, kill_process, set_child_subreaper,
    set_parent_process_death_signal, setsid,
};

use crate::Settings;
use crate::orders::{Descriptors, Notice, Order};
use crate::sys::{self, Board, Instant, PollSet, SignalQueue};
use launch::Workspace;
pub use transfer::remove_scratch;
use tree::Tree;
use watch::Watch;

/// The socket to the server, which takes the place of the standard streams.
const SERVER: BorrowedFd = crate::sys::stdin();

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

/// What lasts from one run to the next.
struct Post<'a> {
    settings: Settings,
    board: &'a Board,
    signals: SignalQueue,
    tree: Tree,
    server: Option<Pid>,
    /// This process's parent, for as long as that lives.
    parent: Option<Pid>,
}

/// The life of a guard, which the server has just forked.
pub fn guard(socket: &OwnedFd, board: &Board, settings: Settings) {
    // A signal to the server's group must not take all three at once.
    let _ = setsid();
    if sys::keep_only([socket.as_raw_fd(); 3], true).is_err() {
        return;
    }
    if let Err(failure) = stand_guard(board, settings) {
        // Waiting for the order keeps the server from taking this for an idle worker's death.
        Order::receive(SERVER, &mut Descriptors::new());
        report(Finished::unstarted(failed(failure)), false);
    }
}

fn stand_guard(board: &Board, settings: Settings) -> core::result::Result<(), Failure> {
    adopt_orphans(settings).during(Step::Subreaper)?;
    let mut post = Post {
        settings,
        board,
        signals: SignalQueue::open().during(Step::Fork)?,
        tree: Tree::new()?,
        server: getppid(),
        parent: getppid(),
    };
    let guard = getpid();
    // Emulators share descriptors only between threads.
    let keeper = sys::fork(!settings.emulated, &mut || post.keep(guard)).during(Step::Fork)?;
    while let Ok(Some(child)) = sys::reap(WaitOptions::UNTRACED) {
        match child.ending() {
            _ if child.pid != keeper => {}
            Some(Ending::Exited(0)) => return Ok(()),
            Some(_) => break,
            None => _ = kill_process(keeper, Signal::KILL),
        }
    }
    let result = Watch::take_over(&mut post);
    post.conclude(result);
    Ok(())
}

fn adopt_orphans(settings: Settings) -> Result<()> {
    set_child_subreaper(Some(Pid::INIT))
        .or_else(|errno| settings.emulated.then_some(()).ok_or(errno))
}

fn report(result: Finished, reusable: bool) {
    Notice::Done { reusable, result }.send(SERVER);
}

impl Post<'_> {
    /// The life of a keeper: run after run, until one leaves a process behind.
    fn keep(&mut self, guard: Pid) {
        self.parent = Some(guard);
        self.tree.adopt();
        // The guard's has worked. SIGCONT also wakes a keeper that was stopped.
        let _ = adopt_orphans(self.settings);
        let _ = set_parent_process_death_signal(Some(Signal::CONT));
        let mut workspace = Workspace::EMPTY;
        while let Some((request, mut fds)) = self.await_start() {
            let mut input = if fds.is_full() { fds.pop() } else { None };
            let result = Watch::launch(self, &request, &mut workspace, fds, &mut input);
            if !self.conclude(result) {
                return hold_open(input);
            }
            let _ = workspace.fit(0, self.settings.environment);
        }
    }

    fn await_start(&self) -> Option<(Request, Descriptors)> {
        while getppid() == self.parent {
            let mut set = PollSet::<bool, 2>::new();
            set.add(self.signals.as_fd(), PollFlags::IN, true);
            set.add(SERVER, PollFlags::IN, false);
            match set.wait(Instant::NEVER).next() {
                Some((true, _)) if self.signals.next().is_some_and(asks_to_stop) => break,
                Some((true, _)) | None => {}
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
        remove_scratch(self.board);
        self.board.leader.store(0, Relaxed);
        let childless = sys::reap(WaitOptions::NOHANG).is_err();
        let lost = result.ending == Ending::Stopped(bsup::Stop::SupervisorLost);
        let reusable = childless && !lost && getppid() == self.parent;
        if self.settings.emulated {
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
        if let (Some(server), None) = (self.server, set.wait(Instant::now()).next()) {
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
    let _ = sys::fork(false, &mut || {
        let _ = sys::keep_only([input.as_raw_fd(); 3], true);
        let mut set = PollSet::<(), 1>::new();
        set.add(crate::sys::stdin(), PollFlags::empty(), ());
        while set.wait(Instant::NEVER).next().is_none() {}
    });
}
