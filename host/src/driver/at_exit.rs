//! Seeing cancels through to their targets when the process exits.
//!
//! A cancel does not wait, and a remote run goes on if its connection just ends. Without this, a
//! program that dropped a child and returned from `main` would leave the command running.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::{Duration, Instant};

use super::run::{Run, Stage};
use crate::lock::lock;

/// How long after a cancel the process may be kept from exiting.
const PATIENCE: Duration = Duration::from_secs(2);

/// Runs that were cancelled lately, oldest first, each with the end of our patience.
static CANCELLED: Mutex<VecDeque<(Weak<Run>, Instant)>> = Mutex::new(VecDeque::new());

// SAFETY: this is C's `atexit`, which only stores the pointer to a function that lives for ever.
unsafe extern "C" {
    safe fn atexit(function: extern "C" fn()) -> std::ffi::c_int;
}

pub(super) fn wait_for_cancel(run: &Arc<Run>) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| _ = atexit(wait));
    let (now, mut cancelled) = (Instant::now(), lock(&CANCELLED));
    while cancelled.pop_front_if(|(_, until)| *until <= now).is_some() {}
    cancelled.push_back((Arc::downgrade(run), now + PATIENCE));
}

/// The links' threads still run here. This thread's thread-locals are gone, so it can't be parked.
extern "C" fn wait() {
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
}
