//! What must still happen when the process exits: cancels arrive, and idle shims go to the broker.
//!
//! A cancel does not wait, and a remote run goes on if its connection just ends. Without this, a
//! program that dropped a child and returned from `main` would leave the command running.
//! A link gives its shim back when it is dropped, but some thread may hold it until the exit.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use super::run::{Run, Stage};
use crate::lock::lock;

/// How long after a cancel the process may be kept from exiting.
const PATIENCE: Duration = Duration::from_secs(2);

/// Runs that were cancelled lately, oldest first, each with the end of our patience.
static CANCELLED: Mutex<VecDeque<(Weak<Run>, Instant)>> = Mutex::new(VecDeque::new());

/// A link that may hold a shim of a broker's.
pub(super) trait Borrower: Send + Sync {
    /// Gives the shim back now, unless it has runs.
    fn leave_if_idle(&self);
}

/// The links that have borrowed from a broker.
static BORROWERS: Mutex<Vec<Weak<dyn Borrower>>> = Mutex::new(Vec::new());

// SAFETY: this is C's `atexit`, which only stores the pointer to a function that lives for ever.
unsafe extern "C" {
    safe fn atexit(function: extern "C" fn()) -> std::ffi::c_int;
}

/// The process that installed the hook. A fork inherits the hook, but the links are not its own.
static OWNER: OnceLock<u32> = OnceLock::new();

fn install_hook() {
    OWNER.get_or_init(|| {
        atexit(finish);
        std::process::id()
    });
}

pub(super) fn give_back(link: Weak<dyn Borrower>) {
    install_hook();
    let mut borrowers = lock(&BORROWERS);
    // Pruning only when the list would grow keeps this cheap for thousands of hosts.
    if borrowers.len() == borrowers.capacity() {
        borrowers.retain(|link| link.strong_count() > 0);
    }
    borrowers.push(link);
}

pub(super) fn wait_for_cancel(run: &Arc<Run>) {
    install_hook();
    let (now, mut cancelled) = (Instant::now(), lock(&CANCELLED));
    while cancelled.pop_front_if(|(_, until)| *until <= now).is_some() {}
    cancelled.push_back((Arc::downgrade(run), now + PATIENCE));
}

/// The links' threads still run here. This thread's thread-locals are gone, so it can't be parked.
extern "C" fn finish() {
    if OWNER.get() != Some(&std::process::id()) {
        return;
    }
    let cancelled = std::mem::take(&mut *lock(&CANCELLED));
    for (run, until) in cancelled {
        let is_running = || {
            run.upgrade()
                .is_some_and(|run| run.state().stage == Stage::Sent)
        };
        while is_running() && Instant::now() < until {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    let borrowers = std::mem::take(&mut *lock(&BORROWERS));
    for link in borrowers.iter().filter_map(Weak::upgrade) {
        link.leave_if_idle();
    }
}
