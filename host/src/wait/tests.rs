use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Barrier, mpsc};
use std::time::{Duration, Instant};

use super::{Bell, Readiness, crew, give_way};
use crate::platform::send;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

fn share(task: impl Future<Output = ()> + Send + 'static) {
    crew::add(Box::pin(task)).unwrap();
}

fn never() -> Instant {
    Instant::now() + 10 * PATIENCE
}

#[test]
fn every_task_that_waits_on_a_descriptor_hears_of_it() {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let (socket, (sender, ended)) = (Arc::new(OwnedFd::from(ours)), mpsc::channel());
    for _ in 0..50 {
        let (socket, sender) = (Arc::clone(&socket), sender.clone());
        share(async move {
            let readable = || Readiness::default().or(&socket, false);
            sender.send("waiting").unwrap();
            while !readable().block(Some(Instant::now())).unwrap() {
                readable().wait(never()).await.unwrap();
            }
            sender.send("heard").unwrap();
        });
    }
    let fifty = || Vec::from_iter((0..50).map(|_| ended.recv_timeout(PATIENCE).unwrap()));
    assert_eq!(fifty(), ["waiting"; 50]);
    send(&theirs, b".").unwrap();
    assert_eq!(fifty(), ["heard"; 50]);
}

#[test]
fn a_deadline_is_kept_while_other_tasks_block_or_never_rest() {
    const BLOCKERS: usize = 200;
    let (gate, (sender, ended)) = (Arc::new(Barrier::new(BLOCKERS + 1)), mpsc::channel());
    let (stop, stopped) = mpsc::channel::<()>();
    share(async move {
        while stopped.try_recv() == Err(mpsc::TryRecvError::Empty) {
            give_way().await;
        }
    });
    for _ in 0..BLOCKERS {
        let gate = Arc::clone(&gate);
        share(async move { _ = gate.wait() });
    }
    share(async move {
        let deadline = Instant::now() + Duration::from_millis(20);
        while Instant::now() < deadline {
            Readiness::default().wait(deadline).await.unwrap();
        }
        sender.send(()).unwrap();
    });
    ended.recv_timeout(PATIENCE).unwrap();
    gate.wait();
    drop(stop);
}

#[test]
fn a_task_that_panics_takes_no_other_with_it() {
    let (bell, (sender, ended)) = (Bell::new().unwrap(), mpsc::channel());
    let (theirs, (unwound, gone)) = (bell.clone(), mpsc::channel::<()>());
    share(async move {
        theirs.wait_or(Readiness::default(), never()).await;
        sender.send(()).unwrap();
    });
    share(async move {
        let _unwound = unwound;
        std::panic::resume_unwind(Box::new(()));
    });
    assert!(gone.recv().is_err());
    bell.ring();
    ended.recv_timeout(PATIENCE).unwrap();
}
