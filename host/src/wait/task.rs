//! One turn of a task on a shared thread, and the two ways in which a task can wait there.

use std::cell::Cell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use super::readiness::{Bell, Readiness};

pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

pub(super) type Task = BoxFuture<'static, ()>;

/// Finds another thread for the tasks that share this one, which is about to block.
pub(super) type Relief = Arc<dyn Fn() + Send + Sync>;

/// What a task needs before its next turn: one of these descriptors, or this time.
pub(super) struct Wait {
    pub(super) readiness: Readiness,
    pub(super) deadline: Instant,
}

struct Turn {
    relief: Relief,
    /// The task puts its next wait here before it returns `Pending`. The crew uses this in place of
    /// a waker.
    wait: Option<Wait>,
}

thread_local! {
    /// It is set only while a worker of the crew polls a task. Without it, a wait blocks the
    /// thread.
    static TURN: Cell<Option<Turn>> = const { Cell::new(None) };
}

/// Runs `task` until it waits. `None` means that it has ended, or has panicked.
pub(super) fn take_turn(mut task: Task, relief: &Relief) -> Option<(Task, Wait)> {
    let (relief, wait) = (Arc::clone(relief), None);
    TURN.set(Some(Turn { relief, wait }));
    let polled = catch_unwind(AssertUnwindSafe(|| poll_once(task.as_mut())));
    let wait = TURN.take().and_then(|turn| turn.wait);
    matches!(polled, Ok(Poll::Pending)).then(|| (task, wait.expect("it awaits only readiness")))
}

impl Readiness {
    /// Waits for a descriptor or the deadline, and says whether the last descriptor may be ready.
    pub(crate) async fn wait(self, deadline: Instant) -> io::Result<bool> {
        let readiness = self;
        let wait = Wait {
            readiness,
            deadline,
        };
        match leave_thread(wait).await {
            Ok(()) => Ok(true),
            Err(wait) => wait.readiness.poll(Some(deadline)),
        }
    }

    /// Waits on this thread, and says whether the last descriptor is ready.
    pub(crate) fn block(&self, deadline: Option<Instant>) -> io::Result<bool> {
        blocking(async { self.poll(deadline) })
    }
}

impl Bell {
    /// Waits for `ready`, the bell or the deadline.
    pub(crate) async fn wait_or(&self, ready: Readiness, deadline: Instant) {
        if let Ok(true) = ready.or_bell(self).wait(deadline).await {
            self.silence();
        }
    }
}

/// Lets the other tasks of a shared thread go first.
pub(crate) async fn give_way() {
    let (readiness, deadline) = (Readiness::default(), Instant::now());
    let wait = Wait {
        readiness,
        deadline,
    };
    let _ = leave_thread(wait).await;
}

/// Ends the task's turn, and goes on after `wait`. On any other thread, it gives `wait` back.
async fn leave_thread(wait: Wait) -> Result<(), Wait> {
    let Some(Turn { relief, .. }) = suspend_turn() else {
        return Err(wait);
    };
    let wait = Some(wait);
    TURN.set(Some(Turn { relief, wait }));
    futures_lite::future::yield_now().await;
    Ok(())
}

/// Runs `work` to its end without leaving this thread. If other tasks share it, they get another.
///
/// A task that blocks without calling this holds up the others for some milliseconds, until the
/// crew's overseer notices and starts another worker.
pub(crate) fn blocking<T>(work: impl Future<Output = T>) -> T {
    let turn = suspend_turn();
    turn.iter().for_each(|turn| (turn.relief)());
    // With no turn to end, each of its waits blocks, so one poll takes it to the end.
    let Poll::Ready(result) = poll_once(pin!(work)) else {
        unreachable!("it awaits only readiness");
    };
    if turn.is_some() {
        TURN.set(turn);
    }
    result
}

/// Takes this thread's turn, if it has one. A pipe may be dropped as its thread exits, when `TURN`
/// has been destroyed, so that must not panic.
fn suspend_turn() -> Option<Turn> {
    TURN.try_with(Cell::take).ok()?
}

fn poll_once<T>(future: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Poll<T> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}
