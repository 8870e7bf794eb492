//! The progress bar, and keeping other text clear of it.

use std::io::{self, IsTerminal};
use std::sync::OnceLock;

use indicatif::{ProgressBar, ProgressStyle};

/// The bar is global, because prompts and notes on other threads must keep clear of it.
static BAR: OnceLock<ProgressBar> = OnceLock::new();

/// Shows the bar, if stderr is a terminal.
pub fn start(hosts: usize) {
    if io::stderr().is_terminal() {
        let style = ProgressStyle::with_template("[{bar:24}] {pos}/{len} {msg}");
        let style = style.expect("the template is valid").progress_chars("=> ");
        let bar = ProgressBar::new(hosts as u64).with_style(style);
        // Updates are rate-limited, so the last of a burst needs a later redraw.
        bar.enable_steady_tick(std::time::Duration::from_millis(100));
        _ = BAR.set(bar);
    }
}

pub fn update(running: usize, ok: usize, failed: usize) {
    if let Some(bar) = BAR.get() {
        bar.set_position((ok + failed) as u64);
        bar.set_message(format!("{running} running, {ok} ok, {failed} failed"));
    }
}

pub fn finish() {
    if let Some(bar) = BAR.get() {
        bar.finish_and_clear();
    }
}

/// Takes the bar off the screen while `write` uses the terminal.
pub fn suspend<T>(write: impl FnOnce() -> T) -> T {
    match BAR.get() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}
