//! One turn of a task on a shared thread, and the two ways in which a task can wait there.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use super::crew::Crew;
use super::{BoxFuture, Readiness};

pub(super) type Task = BoxFuture<'static, ()>;

/// What a task needs before its next turn: one of these descriptors, or this time.
pub(super) struct Wait {
    pub(super) readiness: Readiness,
    pub(super) deadline: Instant,
}

struct Turn {
    crew: Arc<Crew>,
    /// The task leaves this here as its turn ends. That takes the place of a waker.
    wait: Option<Wait>,
}

thread_local! {
    /// It is there while this thread runs a task that can leave it.
    static TURN: Cell<Option<Turn>> = const { Cell::new(None) };
}

/// Runs `task` until it waits. `None` means that it has ended, or has panicked.
pub(super) fn take_turn(mut task: Task, crew: &Arc<Crew>) -> Option<(Task, Wait)> {
    let (crew, wait) = (Arc::clone(crew), None);
    TURN.set(Some(Turn { crew, wait }));
    let polled = catch_unwind(AssertUnwindSafe(|| poll_once(task.as_mut())));
    let wait = TURN.take().and_then(|turn| turn.wait);
    matches!(polled, Ok(Poll::Pending)).then(|| (task, wait.expect("it awaits only readiness")))
}

/// Ends the task's turn, and goes on after `wait`. On any other thread, it gives `wait` back.
pub(super) async fn leave_thread(wait: Wait) -> Result<(), Wait> {
    let Some(Turn { crew, .. }) = suspend_turn() else {
        return Err(wait);
    };
    let wait = Some(wait);
    TURN.set(Some(Turn { crew, wait }));
    futures_lite::future::yield_now().await;
    Ok(())
}

/// Runs `work` to its end without leaving this thread. If other tasks share it, they get another.
///
/// A task that blocks without this harms nobody, but is noticed some milliseconds later.
pub(crate) fn blocking<T>(work: impl Future<Output = T>) -> T {
    let turn = suspend_turn();
    turn.iter().for_each(|turn| turn.crew.relieve());
    // With no turn to end, each of its waits blocks, so one poll takes it to the end.
    let Poll::Ready(result) = poll_once(pin!(work)) else {
        unreachable!("it awaits only readiness");
    };
    if turn.is_some() {
        TURN.set(turn);
    }
    result
}

/// A pipe may be closed as its thread exits, when the thread's variables are gone.
fn suspend_turn() -> Option<Turn> {
    TURN.try_with(Cell::take).ok()?
}

fn poll_once<T>(future: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Poll<T> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}
