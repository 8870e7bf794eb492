//! The progress bar, or a line now and then in a log, and keeping other text clear of the bar.

use std::io::{self, IsTerminal};
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use bsup_host::fleet::Event;
use indicatif::{ProgressBar, ProgressStyle};

use super::activity::Activity;
use crate::error::note;
use crate::lock;

const REDRAW: Duration = Duration::from_millis(100);

/// A log gets a line this often. It gets an early one if hosts wait behind others that don't end.
const LOG_INTERVAL: Duration = Duration::from_secs(30);
const EARLY: Duration = Duration::from_secs(3);

/// The bar is global, because prompts and notes on other threads must keep clear of it.
static BAR: OnceLock<ProgressBar> = OnceLock::new();

/// It is `None` once the work has ended, and the thread that shows it then ends too.
static ACTIVITY: Mutex<Option<Activity>> = Mutex::new(None);

pub fn start(hosts: usize, activity: Activity) {
    *lock(&ACTIVITY) = Some(activity);
    if io::stderr().is_terminal() {
        let style = ProgressStyle::with_template("[{bar:12}] {pos}/{len} {wide_msg}");
        let style = style.expect("the template is valid").progress_chars("=> ");
        _ = BAR.set(ProgressBar::new(hosts as u64).with_style(style));
    }
    // The work does not need this thread, so it goes on if there is none to spare.
    _ = thread::Builder::new().spawn(|| BAR.get().map_or_else(write_log, draw));
}

pub fn is_shown() -> bool {
    BAR.get().is_some()
}

pub fn update(event: &Event) {
    if !matches!(event, Event::Output { .. })
        && let Some(activity) = &mut *lock(&ACTIVITY)
    {
        activity.note(event, Instant::now());
    }
}

fn look<T>(at: impl FnOnce(&Activity) -> T) -> Option<T> {
    lock(&ACTIVITY).as_ref().map(at)
}

fn draw(bar: &ProgressBar) {
    while let Some((ended, line)) = look(|it| (it.tally.total(), it.line(Instant::now()))) {
        bar.set_position(ended as u64);
        bar.set_message(super::changes::progress() + &line);
        thread::sleep(REDRAW);
    }
}

fn write_log() {
    let line_if =
        |is_due: fn(&Activity) -> bool| look(|it| is_due(it).then(|| it.line(Instant::now())));
    thread::sleep(EARLY);
    let mut next = line_if(Activity::is_blocked);
    while let Some(line) = next {
        line.inspect(|line| note(line));
        thread::sleep(LOG_INTERVAL);
        next = line_if(|it| !it.is_idle());
    }
}

pub fn finish() {
    *lock(&ACTIVITY) = None;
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
