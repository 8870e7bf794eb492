//! Waiting for children that nobody needs to hear from again, with one thread for all of them.

use std::process::Child;
use std::sync::Mutex;
use std::time::Duration;

use crate::lock;

const PAUSES: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_millis(500);

/// `None` while there is no thread.
static UNREAPED: Mutex<Option<Vec<Child>>> = Mutex::new(None);

pub(crate) fn reap_later(mut child: Child) {
    if !is_running(&mut child) {
        return;
    }
    let mut unreaped = lock(&UNREAPED);
    let thread = std::thread::Builder::new().name("bsup-reap".into());
    if unreaped.is_some() || thread.spawn(reap_all).is_ok() {
        unreaped.get_or_insert_default().push(child);
    }
}

/// Polls each child by its id. A wait for any child would also reap those of the program that uses
/// this library.
fn reap_all() {
    let mut pause = *PAUSES.start();
    loop {
        std::thread::sleep(pause);
        pause = (2 * pause).min(*PAUSES.end());
        let mut unreaped = lock(&UNREAPED);
        unreaped
            .iter_mut()
            .for_each(|all| all.retain_mut(is_running));
        if unreaped.take_if(|all| all.is_empty()).is_some() {
            return;
        }
    }
}

fn is_running(child: &mut Child) -> bool {
    matches!(child.try_wait(), Ok(None))
}
