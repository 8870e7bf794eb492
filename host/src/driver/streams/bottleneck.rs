//! Telling whether a channel's window is what holds an input back.
//!
//! If it is, most of a window is credited about one round trip after it was sent. On a narrow link,
//! to a slow command or from a busy controller, that takes longer. If it takes less, the login was
//! slow for other reasons, and the link is shorter than it seemed.

use std::time::{Duration, Instant};

use bsup::WINDOW;

/// How much is timed. Credit comes in quarters of a window.
const LAP: u64 = WINDOW / 4 * 3;

/// A lap's clock starts once this much of it has been sent, so that idle time does not count.
const UNDER_WAY: u64 = WINDOW / 8;

pub(in crate::driver) struct Bottleneck {
    began_at: Instant,
    /// The offset at which the lap begins.
    start: u64,
}

impl Bottleneck {
    pub(in crate::driver) fn new(now: Instant) -> Self {
        Self {
            began_at: now,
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
            self.began_at = now;
        }
        if credited < self.start + LAP {
            return false;
        }
        let (took, expected) = (now - self.began_at, *round_trip);
        (self.began_at, self.start, *round_trip) = (now, sent, took.min(expected));
        (expected * 3 / 4..expected * 3 / 2).contains(&took)
    }
}

#[test]
fn only_a_lap_of_about_one_round_trip_is_blamed_on_the_window() {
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
