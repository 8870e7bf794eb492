//! How far a stream may run ahead of its reader.
//!
//! A stream moves one window in each round trip, so a long link needs more than the protocol's
//! 2 MiB. But credit is a promise of memory, should the reader stop, and on a slow link it only puts
//! other runs' results behind a longer queue. So a stream gets what its pace has shown it to need.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bsup::{MAX_EXTRA_CREDIT, WINDOW};

/// The extra credit that is left for all the streams of this process.
static SPARE: AtomicU64 = AtomicU64::new(64 << 20);

/// The pace is taken over this much. The first window holds several, so growth waits for no round trip.
const LAP: u64 = WINDOW / 4;

/// The window holds this many round trips at that pace, since credit goes back late and in steps.
const ROUND_TRIPS: f64 = 2.0;

/// No pace counts for more than this many bytes a second: two round trips of it are about all that
/// libssh2 can decrypt in one. A reader that catches up looks far quicker, and the excess would wait
/// in sshd, which copies its whole buffer each time that it grows.
const TOP_PACE: f64 = (128 << 20) as f64;

pub(in crate::driver) struct Window {
    spare: &'static AtomicU64,
    /// The credit beyond [`WINDOW`], which has been taken from `spare`.
    extra: u64,
    /// When the present lap began, and how much has been read in it.
    lap: Option<(Instant, u64)>,
}

impl Default for Window {
    fn default() -> Self {
        Self::drawing_on(&SPARE)
    }
}

impl Window {
    fn drawing_on(spare: &'static AtomicU64) -> Self {
        let (extra, lap) = (0, None);
        Self { spare, extra, lap }
    }

    /// The reader has dealt with `bytes` more. Returns the extra credit from now on.
    ///
    /// That falls by less than `bytes`, so no credit that has been given is ever taken back.
    pub(in crate::driver) fn follow(
        &mut self,
        bytes: u64,
        round_trip: Duration,
        now: Instant,
    ) -> u64 {
        let (began, read) = self.lap.get_or_insert((now, 0));
        *read += bytes;
        if *read >= LAP {
            let pace = TOP_PACE.min(*read as f64 / (now - *began).as_secs_f64());
            let wanted = (pace * ROUND_TRIPS * round_trip.as_secs_f64()) as u64;
            let least = self.extra.saturating_sub(bytes / 2);
            self.lap = Some((now, 0));
            self.resize(wanted.saturating_sub(WINDOW).clamp(least, MAX_EXTRA_CREDIT));
        }
        self.extra
    }

    /// Goes as near to `extra` as the other streams allow.
    fn resize(&mut self, extra: u64) {
        let own = self.extra;
        let take = |spare: u64| Some((spare + own).saturating_sub(extra));
        let (Ok(spare) | Err(spare)) = self.spare.fetch_update(Relaxed, Relaxed, take);
        self.extra = extra.min(spare + own);
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const PIECE: u64 = 256 << 10;
    const FAR: Duration = Duration::from_millis(100);

    /// A stream under virtual time.
    struct Flow(Window, Instant);

    impl Flow {
        fn new(spare: &'static AtomicU64) -> Self {
            let (mut window, now) = (Window::drawing_on(spare), Instant::now());
            // A connection first looks at a stream before any of it has arrived.
            window.follow(0, FAR, now);
            Self(window, now)
        }

        /// Reads `mib` MiB at `rate` MiB a second, and returns the extra credit after that.
        fn read(&mut self, mib: u64, rate: u32, round_trip: Duration) -> u64 {
            for _ in 0..mib * MIB / PIECE {
                self.1 += Duration::from_secs(PIECE) / MIB as u32 / rate;
                let before = self.0.extra;
                let extra = self.0.follow(PIECE, round_trip, self.1);
                assert!(extra + PIECE >= before, "credit was taken back");
            }
            self.0.extra
        }
    }

    #[test]
    fn only_a_link_that_is_both_long_and_fast_gets_more() {
        static SPARE: AtomicU64 = AtomicU64::new(64 * MIB);
        let near = Duration::from_millis(5);
        for (rate, round_trip, extra) in [
            (1000, near, 0),
            (1000, Duration::ZERO, 0),
            (2, FAR, 0),
            (50, FAR, 8 * MIB),
            (1000, FAR, MAX_EXTRA_CREDIT),
        ] {
            let got = Flow::new(&SPARE).read(WINDOW / MIB, rate, round_trip);
            assert!(got.abs_diff(extra) < 1024, "{got} at {rate} MiB/s");
        }
    }

    #[test]
    fn streams_share_one_bound_and_give_back_what_they_no_longer_need() {
        static SPARE: AtomicU64 = AtomicU64::new(20 * MIB);
        let mut flows = [(); 3].map(|()| Flow::new(&SPARE));
        let extras = flows.each_mut().map(|flow| flow.read(8, 1000, FAR));
        assert_eq!(extras, [14 * MIB, 6 * MIB, 0]);

        let [mut slowed, ended, mut last] = flows;
        drop(ended);
        assert_eq!(last.read(2, 1000, FAR), 6 * MIB);
        assert_eq!(slowed.read(128, 2, FAR), 0);
        assert_eq!(last.read(2, 1000, FAR), 14 * MIB);
    }
}
