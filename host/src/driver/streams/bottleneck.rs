//! Telling whether a channel's window is what holds an input back.
//!
//! If it is, about one window is credited in each round trip. A narrow link, a slow command or a busy
//! controller moves less. If more moves, the link is shorter than it seemed at the login.

use std::time::{Duration, Instant};

use bsup::WINDOW;

/// How much is timed. Credit comes in quarters of a window.
const LAP: u64 = WINDOW / 4 * 3;

/// A lap's clock starts once this much of it has been sent, so that idle time does not count.
const UNDER_WAY: u64 = WINDOW / 8;

/// How many windows a round trip are about one. A first lap also pays for TCP's slow start.
const ABOUT_ONE: std::ops::Range<f64> = 0.4..1.3;

pub(in crate::driver) struct Bottleneck {
    /// When the lap began, and how much had been credited by then.
    began: (Instant, u64),
    /// The offset at which the lap begins.
    start: u64,
}

impl Bottleneck {
    pub(in crate::driver) fn new(now: Instant) -> Self {
        Self {
            began: (now, 0),
            start: 0,
        }
    }

    /// Looks at the input's offsets, and lowers `round_trip` if they prove it too long.
    pub(in crate::driver) fn is_the_window(
        &mut self,
        (sent, credited): (u64, u64),
        round_trip: &mut Duration,
        now: Instant,
    ) -> bool {
        if sent < self.start + UNDER_WAY {
            self.began = (now, credited);
        }
        if credited < self.start + LAP {
            return false;
        }
        let (began_at, credited_before) = std::mem::replace(&mut self.began, (now, credited));
        let round_trips = (now - began_at).div_duration_f64(*round_trip);
        let windows = (credited - credited_before) as f64 / WINDOW as f64;
        (self.start, *round_trip) = (sent, (now - began_at).min(*round_trip));
        ABOUT_ONE.contains(&(windows / round_trips))
    }
}

#[test]
fn only_about_one_window_a_round_trip_is_blamed_on_the_window() {
    let ms = Duration::from_millis;
    for (took, is_the_window, shortened) in [(110, true, 100), (300, false, 100), (5, false, 5)] {
        let (start, mut round_trip) = (Instant::now(), ms(100));
        let mut bottleneck = Bottleneck::new(start);
        let mut look =
            |offsets, at| bottleneck.is_the_window(offsets, &mut round_trip, start + ms(at));
        assert!(!look((100, 0), 1000) && !look((WINDOW, 0), 1001));
        assert_eq!(look((WINDOW, LAP), 1000 + took), is_the_window);
        assert_eq!(round_trip, ms(shortened));
    }
}

#[test]
fn the_window_is_still_noticed_after_a_slow_start() {
    let (start, mut round_trip) = (Instant::now(), Duration::from_millis(100));
    let mut bottleneck = Bottleneck::new(start);
    let mut verdicts = (0..4).map(|windows| {
        // More than a window has been queued, as it is under extra credit.
        let offsets = (windows * WINDOW + WINDOW * 5 / 4, windows * WINDOW);
        let now = start + Duration::from_millis(900 + 100 * windows);
        bottleneck.is_the_window(offsets, &mut round_trip, now)
    });
    assert!(!verdicts.by_ref().take(2).any(|it| it));
    assert!(verdicts.any(|it| it));
}
