//! A connection's state machines with no pipe and no clock, for fuzzing.

use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use bsup::Stream;

use super::job::Input;
use super::queue::Queue;
use super::session::Session;
use super::{Effects, Link, Plan, Run, Urgency};
use crate::handles::child::Delivery;
use crate::launch::{Greeting, fuzz::greeting};
use crate::{Command, ErrorKind, Failure, Host, Identity, Report};

/// The controller's end of one connection. Runs are numbered in the order of their submission.
pub struct Controller {
    session: Session,
    queue: Queue,
    shim: Greeting,
    link: Link,
    now: Instant,
    runs: Vec<Arc<Run>>,
}

impl Controller {
    /// A connection whose shim has just started.
    pub fn new(lease: Option<Duration>) -> Self {
        let (now, shim) = (Instant::now(), greeting());
        Self {
            session: Session::new(shim.nonce, lease, now),
            queue: Queue::default(),
            shim,
            link: Link::new(Host::local().settings().clone(), Identity::Operator),
            now,
            runs: Vec::new(),
        }
    }

    /// Queues a run. If `chained`, it waits for the one before it to succeed.
    pub fn submit(&mut self, command: &Command, input: Vec<u8>, live: bool, chained: bool) {
        let delivery = [Delivery::Collected, Delivery::Live][usize::from(live)];
        let plan = Plan {
            job: command
                .request
                .encode(crate::request::Context {
                    local: false,
                    collected: [delivery == Delivery::Collected; 2],
                })
                .expect("a valid command"),
            input: Some(Input::Bytes(input.into())),
            live,
            ..Plan::default()
        };
        let before = self.runs.last().filter(|_| chained);
        let run = Run::new(&self.link, plan, before.map(|run| (run, true)));
        run.open(&mut Effects::default());
        self.queue.push(&run, self.now);
        self.runs.push(run);
    }

    /// What a transport with room for `most` bytes would be given.
    pub fn send(&mut self, most: usize) -> Vec<u8> {
        let (session, effects) = (&mut self.session, &mut Effects::default());
        self.queue.admit(session, &self.shim, self.now, effects);
        session.fill(self.now, effects);
        let offered = session.out.offer();
        let taken = offered[..most.min(offered.len())].to_vec();
        session.out.advance(taken.len());
        taken
    }

    /// Takes bytes from the target. Returns whether the connection goes on.
    pub fn receive(&mut self, bytes: &[u8]) -> bool {
        let effects = &mut Effects::default();
        self.session.receive(bytes, self.now, effects).is_ok()
    }

    /// Lets time pass. Returns whether the connection goes on.
    pub fn wait(&mut self, time: Duration) -> bool {
        self.now += time;
        self.session.tick(self.now, &mut Effects::default()).is_ok()
    }

    /// Cancels a run.
    pub fn cancel(&self, run: usize) {
        self.runs[run].cancel(Urgency::Graceful, None);
    }

    /// Takes the output that a run holds, and returns its length.
    pub fn read(&self, run: usize, stream: Stream) -> usize {
        let (mut taken, context) = (Vec::new(), &mut Context::from_waker(Waker::noop()));
        let _ = self.runs[run].poll_output(context, stream, &mut taken);
        taken.len()
    }

    /// A run's result, without its output.
    pub fn report(&self, run: usize) -> Option<Report> {
        self.runs[run].report(false)
    }

    /// Ends the connection, and fails the runs that wait for one.
    pub fn close(&mut self) {
        let cause = Failure::new(ErrorKind::Connect, "closed");
        self.session.abort(&cause, &mut Effects::default());
        self.queue.fail(&cause, &mut Effects::default());
    }
}
