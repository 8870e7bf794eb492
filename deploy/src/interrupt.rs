//! Ctrl-C and SIGTERM: the first stops the runs, the second skips their grace and any cleanup
//! steps, the third leaves.
//!
//! A hang-up lets go of the runs that can go on without us, and stops the rest.

use bsup_host::Canceller;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::console::note;
use crate::error::{Error, Result};

pub const EXIT_CODE: u8 = 130;

const STOPPING: &str =
    "stopping: waiting for the commands to end within their grace; Ctrl-C again kills them";

/// Raises a failing `code` to 130 if a signal interrupted the work.
pub fn exit_code(code: u8, canceller: &Canceller) -> u8 {
    if code > 0 && canceller.is_cancelled() {
        code.max(EXIT_CODE)
    } else {
        code
    }
}

/// Stops `canceller`'s runs on a signal, and then calls `wake`.
pub fn watch(canceller: &Canceller, wake: impl FnOnce() + Send + 'static) -> Result<()> {
    watch_saying(STOPPING, canceller, wake, || ())
}

/// [`watch`], for work with cleanup steps. Only the second signal fires `of_cleanup`.
pub fn watch_with_cleanup(canceller: &Canceller, of_cleanup: &Canceller) -> Result<()> {
    let of_cleanup = of_cleanup.clone();
    watch_saying(STOPPING, canceller, || (), move || of_cleanup.kill())
}

/// [`watch`], with other `words` for the first signal, and something to do at the second.
pub fn watch_saying(
    words: &'static str,
    canceller: &Canceller,
    after_first: impl FnOnce() + Send + 'static,
    at_second: impl FnOnce() + Send + 'static,
) -> Result<()> {
    let failed = |error| Error::Local(format!("can't watch for Ctrl-C: {error}"));
    let watched = [SIGINT, SIGTERM]
        .into_iter()
        .chain(heeds_hang_up().then_some(SIGHUP));
    let mut signals = Signals::new(watched).map_err(failed)?;
    let canceller = canceller.clone();
    let watcher = move || {
        let mut signals = signals.forever();
        if signals.next() == Some(SIGHUP) {
            canceller.disconnect();
        } else {
            announce(words);
            canceller.cancel();
        }
        after_first();
        // A closed terminal can send SIGHUP twice, by the shell and the kernel. The repeat must not
        // count as a second Ctrl-C.
        let mut signals = signals.filter(|&signal| signal != SIGHUP);
        signals.next();
        at_second();
        canceller.kill();
        signals.next();
        std::process::exit(EXIT_CODE.into());
    };
    std::thread::Builder::new()
        .spawn(watcher)
        .map(drop)
        .map_err(failed)
}

/// A thread of its own writes the note, because stderr may be blocked and the next signal must still
/// be seen.
fn announce(words: &'static str) {
    let (done, written) = std::sync::mpsc::channel();
    _ = std::thread::Builder::new().spawn(move || {
        note(words);
        _ = done.send(());
    });
    _ = written.recv_timeout(std::time::Duration::from_millis(100));
}

/// Whether SIGHUP still has its default effect. `nohup` ignores it, and a handler would undo that.
fn heeds_hang_up() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & 1 << (SIGHUP - 1) == 0)
}
