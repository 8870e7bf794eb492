//! `HostQueues` as a program that serves requests uses them.

use std::cell::{Cell, RefCell};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Waker};

use bsup_host::fleet::{Chain, HostQueues, Pool, Queued};
use bsup_host::{Host, OutputStream, Timeout};
use bsup_tests::wait_until;

use crate::support::in_world;

static CHAINED: AtomicUsize = AtomicUsize::new(0);

/// A request to print a word, and what it has printed.
struct Print(&'static str, Vec<u8>);

impl Queued for Print {
    type Route = ();

    fn route(&self) {}

    fn host(&self) -> Host {
        Host::local()
    }

    fn add_to(&self, chain: &mut Chain, host: &Host) {
        let mut command = host.command("printf", Timeout::NONE);
        command.arg(self.0);
        chain.push(command, true);
        CHAINED.fetch_add(1, Relaxed);
    }

    fn output(&mut self, _: OutputStream, bytes: &[u8]) {
        self.1.extend(bytes);
    }
}

#[test]
fn a_hold_puts_off_a_busy_machines_next_request_and_closing_loses_none() {
    in_world(|_| {
        let queues = HostQueues::new(NonZeroUsize::MIN, Pool::new(|wanted| wanted));
        let push = |word| queues.push("a", Print(word, Vec::new())).is_ok();
        let (hold, answers) = (Cell::new(None), RefCell::new(Vec::new()));
        let answer = |request: Print, _| {
            if request.0 == "first" {
                hold.set(Some(queues.hold()));
                assert!(push("second"));
                queues.close();
            }
            answers.borrow_mut().push(request.1);
        };
        assert!(push("first"));
        let mut serving = std::pin::pin!(queues.serve(|| Chain::new().live(true), answer));
        let mut context = Context::from_waker(Waker::noop());
        let mut is_done = || serving.as_mut().poll(&mut context).is_ready();
        wait_until("an answer", || is_done() || !answers.borrow().is_empty());
        assert!(!is_done() && !push("late"));
        assert_eq!(CHAINED.load(Relaxed), 1);

        drop(hold.take());
        wait_until("the end", is_done);
        assert_eq!(*answers.borrow(), [&b"first"[..], b"second"]);
    });
}
