//! An answer that is costly to get, and may change while a program runs.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::lock::lock;

/// Long enough that a fleet asks seldom, and short enough that a person does not notice.
const LIFETIME: Duration = Duration::from_secs(5);

/// The latest answer, with its question.
pub(super) struct Recent<Q, A>(Mutex<Option<(Instant, Q, A)>>);

impl<Q, A> Default for Recent<Q, A> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Q: PartialEq, A: Clone> Recent<Q, A> {
    pub(super) fn get(&self, question: Q, ask: impl FnOnce() -> A) -> A {
        let mut latest = lock(&self.0);
        latest.take_if(|(when, asked, _)| when.elapsed() > LIFETIME || *asked != question);
        let (_, _, answer) = latest.get_or_insert_with(|| (Instant::now(), question, ask()));
        answer.clone()
    }
}
