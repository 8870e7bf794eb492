//! The guard and the keeper: the two processes between the server and a command.
//!
//! Both are subreapers, and they share one table of descriptors. The keeper does the work. The
//! guard sleeps until the keeper is killed or stopped, and then ends the run in its place.

mod child;
mod controlling_terminal;
mod launch;
mod limits;
mod process;
mod sweep;
mod tree;
mod watch;

use bsup::{Ending, Finished, Request, Step, Stop};
use rustix::event::PollFlags;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, getppid, kill_process, set_child_subreaper,
    set_parent_process_death_signal, setsid,
};

use crate::failure::{During, Failure, failed};
use crate::orders::{Notice, Order, RunFiles};
use crate::poll::{PollSet, wait_for};
use crate::sys::{self, CloneMode, Instant, SharedRunState, SignalQueue, Streams};
use crate::{ShimOptions, transfer};
use launch::Launcher;
use tree::Tree;
use watch::RunWatcher;

/// The socket to the server, which takes the place of the standard streams.
const SERVER: BorrowedFd = sys::stdin();

/// What a guard or a keeper is given when it is forked.
#[derive(Clone, Copy)]
struct Context {
    options: ShimOptions,
    shared: &'static SharedRunState,
    server: Option<Pid>,
    /// The process that forked this one.
    parent: Option<Pid>,
}

/// The state of a guard or a keeper, which lasts from one run to the next.
struct Supervisor {
    context: Context,
    signals: SignalQueue,
    tree: Tree,
}

/// What can wake a guard or a keeper.
#[derive(Clone, Copy)]
enum Wakeup {
    Signal,
    Order,
}

/// The main function of a guard, which the server has just forked.
pub fn run_guard(shared: &'static SharedRunState, options: ShimOptions) {
    // A signal to the server's group must not kill the server, the guard and the keeper at once.
    let _ = setsid();
    let server = getppid();
    let context = Context {
        options,
        shared,
        server,
        parent: server,
    };
    run_supervisor(context, Supervisor::guard);
}

/// Sets up a guard or a keeper and runs its `role`. A failure becomes the result of the next run.
fn run_supervisor(context: Context, role: fn(&mut Supervisor) -> Result<(), Failure>) {
    if let Err(failure) = Supervisor::new(context).and_then(|mut supervisor| role(&mut supervisor))
    {
        // If we left before the order came, the server would take us for an idle worker that was
        // killed, and start another.
        Order::receive(SERVER);
        let (reusable, result) = (false, Finished::unstarted(failed(failure)));
        Notice::Done { reusable, result }.send(SERVER);
    }
}

impl Supervisor {
    fn new(context: Context) -> Result<Self, Failure> {
        let adopts_orphans = set_child_subreaper(Some(Pid::INIT));
        if !context.options.emulated {
            adopts_orphans.during(Step::Subreaper)?;
        }
        Ok(Self {
            context,
            signals: SignalQueue::open().during(Step::Fork)?,
            tree: Tree::new()?,
        })
    }

    /// Starts the keeper, and ends the run if the keeper is killed or stopped.
    fn guard(&mut self) -> Result<(), Failure> {
        // Emulators share descriptors only between threads.
        let mode = match self.context.options.emulated {
            true => CloneMode::CopyDescriptors,
            false => CloneMode::ShareDescriptors,
        };
        let context = Context {
            parent: Some(getpid()),
            ..self.context
        };
        let keeper = sys::fork(mode, context, |context| run_supervisor(context, Self::keep))
            .during(Step::Fork)?;
        while let Ok(Some(child)) = sys::reap(WaitOptions::UNTRACED) {
            match child.ending() {
                _ if child.pid != keeper => {}
                Some(Ending::Exited(0)) => return Ok(()),
                Some(_) => break,
                None => _ = kill_process(keeper, Signal::KILL),
            }
        }
        let result = RunWatcher::take_over(self);
        self.report(result);
        Ok(())
    }

    /// Watches run after run, until one leaves a process behind.
    fn keep(&mut self) -> Result<(), Failure> {
        // SIGCONT tells us that the guard has died, and also wakes us if we were stopped.
        let _ = set_parent_process_death_signal(Some(Signal::CONT));
        let mut launcher = Launcher::new(self.context);
        while let Some((request, mut files)) = self.wait_for_start() {
            let mut stdin_writer = files.as_mut().and_then(|files| files.stdin_writer.take());
            let result =
                RunWatcher::launch(self, &request, &mut launcher, files, &mut stdin_writer);
            if !self.report(result) {
                hold_input_open(stdin_writer);
                break;
            }
            launcher.release_large_buffers();
        }
        Ok(())
    }

    /// `None` means that the server or the guard has gone.
    fn wait_for_start(&self) -> Option<(Request, Option<RunFiles<OwnedFd>>)> {
        while self.parent_lives() {
            let mut set = PollSet::<Wakeup, 2>::new();
            set.add(self.signals.as_fd(), PollFlags::IN, Wakeup::Signal);
            set.add(SERVER, PollFlags::IN, Wakeup::Order);
            match set.wait(Instant::NEVER).first() {
                // The signal was meant for the last run. If we obeyed it, the next would be lost.
                Some((Wakeup::Signal, _)) => _ = self.signals.next(),
                Some((Wakeup::Order, _)) => {
                    // Any other order was meant for the last run too.
                    if let (Order::Start(request), files) = Order::receive(SERVER)? {
                        return Some((request, files));
                    }
                }
                None => {}
            }
        }
        None
    }

    fn parent_lives(&self) -> bool {
        getppid() == self.context.parent
    }

    /// Sends a result to the server, and returns whether this keeper can take another run.
    fn report(&self, mut result: Finished) -> bool {
        let shared = self.context.shared;
        result.file = transfer::settle_put(shared);
        shared.set_leader(None);
        let childless = sys::reap(WaitOptions::NOHANG).is_err();
        let lost = result.ending == Ending::Stopped(Stop::SupervisorLost);
        let reusable = childless && !lost && self.parent_lives();
        if self.context.options.emulated {
            result.survivors = None;
        }
        Notice::Done { reusable, result }.send(SERVER);
        self.continue_server();
        reusable
    }

    /// Sends the server SIGCONT. While stopped, it would pass on no cancel and no result.
    fn continue_server(&self) {
        // Once the server has hung up, its id may be another process's.
        let hung_up = wait_for(SERVER, PollFlags::empty(), Instant::now());
        if let (Some(server), false) = (self.context.server, hung_up) {
            let _ = kill_process(server, Signal::CONT);
        }
    }
}

pub fn asks_to_stop(signal: Signal) -> bool {
    [Signal::TERM, Signal::INT, Signal::QUIT, Signal::HUP].contains(&signal)
}

/// Leaves a process that holds unfinished input open for as long as it has a reader. The input
/// would otherwise look complete to a process that outlives its run.
fn hold_input_open(writer: Option<OwnedFd>) {
    let Some(writer) = writer else { return };
    let mode = CloneMode::OnlyStreams(Streams::all(writer.as_fd()));
    let _ = sys::fork(mode, (), |()| {
        while !wait_for(sys::stdin(), PollFlags::empty(), Instant::NEVER) {}
    });
}
