//! Showing a fleet's progress: on the bar at a terminal, or as a line now and then in a log.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use bsup_host::fleet::Event;
use indicatif::ProgressBar;

use super::activity::Activity;
use crate::console::{bar, note};
use crate::lock::lock;

const REDRAW: Duration = Duration::from_millis(100);

/// A log gets a line this often. It gets an early one if hosts wait behind others that don't end.
const LOG_INTERVAL: Duration = Duration::from_secs(30);
const EARLY: Duration = Duration::from_secs(3);

/// What the fleet is doing. It becomes `None` when the work ends, which ends the thread that shows it.
static ACTIVITY: Mutex<Option<Activity>> = Mutex::new(None);

pub fn start(hosts: usize, activity: Activity) {
    *lock(&ACTIVITY) = Some(activity);
    let bar = bar::start(hosts);
    // If this thread can't start, the work goes on without showing progress.
    _ = thread::Builder::new().spawn(move || bar.map_or_else(write_log, draw));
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
        bar.set_message(bar::copied() + &line);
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
    bar::clear();
}
