//! Ctrl-C and SIGTERM: the first stops the runs, the second skips their grace, the third leaves.

use bsup_host::Canceller;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::error::{Error, Result, note};

const EXIT_CODE: u8 = 130;

/// `code`, raised to 130 if a signal came and kept anything from succeeding.
pub fn exit_code(code: u8, canceller: &Canceller) -> u8 {
    if code > 0 && canceller.is_cancelled() {
        code.max(EXIT_CODE)
    } else {
        code
    }
}

/// Stops `canceller`'s runs on a signal, and then calls `wake`.
pub fn watch(canceller: &Canceller, wake: impl FnOnce() + Send + 'static) -> Result<()> {
    let failed = |error| Error::Local(format!("can't watch for Ctrl-C: {error}"));
    let mut signals = Signals::new([SIGINT, SIGTERM]).map_err(failed)?;
    let canceller = canceller.clone();
    let watcher = move || {
        let mut signals = signals.forever();
        signals.next();
        // Stderr may be blocked, and the next signal must still be seen.
        let (said, heard) = std::sync::mpsc::channel();
        _ = std::thread::Builder::new().spawn(move || {
            note("stopping: waiting for the commands to end within their grace; Ctrl-C again kills them");
            _ = said.send(());
        });
        _ = heard.recv_timeout(std::time::Duration::from_millis(100));
        canceller.cancel();
        wake();
        signals.next();
        canceller.kill();
        signals.next();
        std::process::exit(EXIT_CODE.into());
    };
    std::thread::Builder::new()
        .spawn(watcher)
        .map(drop)
        .map_err(failed)
}
