//! The progress bar. It is global, because prompts and notes on any thread must keep clear of it.

use std::io::{self, IsTerminal};
use std::sync::{LazyLock, OnceLock};

use bsup_host::Progress;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

static BAR: OnceLock<ProgressBar> = OnceLock::new();
static COPIES: LazyLock<Progress> = LazyLock::new(Progress::default);

/// Makes the bar, if stderr is a terminal.
pub fn start(hosts: usize) -> Option<&'static ProgressBar> {
    let make = || {
        let style = ProgressStyle::with_template("[{bar:12}] {pos}/{len} {wide_msg}");
        let style = style.expect("the template is valid").progress_chars("=> ");
        ProgressBar::new(hosts as u64).with_style(style)
    };
    io::stderr().is_terminal().then(|| BAR.get_or_init(make))
}

/// The counter that all of this invocation's copies add to, if there is a bar to show it.
pub fn copies() -> Option<&'static Progress> {
    BAR.get().map(|_| &*COPIES)
}

/// The files and bytes copied so far, as text that is empty until there is something to copy.
pub fn copied() -> String {
    let (done, all) = (COPIES.done(), COPIES.expected());
    if all.files == 0 {
        return String::new();
    }
    let (sent, size) = (HumanBytes(done.bytes), HumanBytes(all.bytes));
    format!("{}/{} files, {sent}/{size}; ", done.files, all.files)
}

pub fn clear() {
    BAR.get().inspect(|bar| bar.finish_and_clear());
}

/// Takes the bar off the screen while `write` uses the terminal.
pub fn suspend<T>(write: impl FnOnce() -> T) -> T {
    match BAR.get() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}
