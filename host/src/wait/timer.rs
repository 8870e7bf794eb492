//! Sleeping in a future, under any runtime or none.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::{Condvar, Mutex, PoisonError};
use std::task::{Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use crate::lock::lock;

/// Who to wake, and when. One thread serves this, and it exists only while this is not empty.
static SLEEPERS: Mutex<BTreeMap<Instant, Vec<Waker>>> = Mutex::new(BTreeMap::new());
static CHANGED: Condvar = Condvar::new();

/// Meant for short pauses: one that is given up keeps its waker until its time.
///
/// It needs a real waker, so it is for callers' futures. A connection's task must not await it.
pub(crate) async fn sleep(pause: Duration) {
    let until = Instant::now() + pause;
    poll_fn(|context| {
        if Instant::now() >= until {
            return Poll::Ready(());
        }
        let mut sleepers = lock(&SLEEPERS);
        let timer = || thread::Builder::new().name("bsup-timer".into());
        if sleepers.is_empty() && timer().spawn(wake_sleepers).is_err() {
            // The system has no thread to spare, so this one has to wait.
            drop(sleepers);
            thread::sleep(pause);
            return Poll::Ready(());
        }
        let wakers = sleepers.entry(until).or_default();
        wakers.push(context.waker().clone());
        CHANGED.notify_one();
        Poll::Pending
    })
    .await;
}

fn wake_sleepers() {
    let mut sleepers = lock(&SLEEPERS);
    while let Some(first) = sleepers.first_entry() {
        if let Some(left) = first.key().checked_duration_since(Instant::now()) {
            let waited = CHANGED.wait_timeout(sleepers, left);
            sleepers = waited.unwrap_or_else(PoisonError::into_inner).0;
            continue;
        }
        let (wakers, was_last) = (first.remove(), sleepers.is_empty());
        // A waker may run its future at once, and that may sleep again.
        drop(sleepers);
        wakers.into_iter().for_each(Waker::wake);
        if was_last {
            return;
        }
        sleepers = lock(&SLEEPERS);
    }
}
