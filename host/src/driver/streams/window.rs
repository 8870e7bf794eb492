//! How far a stream may run ahead of its reader.
//!
//! A stream moves one window in each round trip, so a long link needs more than the protocol's
//! 2 MiB. But credit is a promise of memory, should the reader stop. And what the link can't carry
//! waits in sshd, which copies its whole buffer each time that it grows: with 14 MiB there, it sends
//! a fifth of what it could. So a stream gets twice what it moved in the last round trip, and no more.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bsup::{MAX_EXTRA_CREDIT, WINDOW};

/// The extra credit that is left for all the streams of this process.
static SPARE: AtomicU64 = AtomicU64::new(64 << 20);

/// Twice what was moved lets the window keep up with TCP's slow start.
const GROWTH: u64 = 2;

/// No pace counts for more than this many bytes a second. Beyond it our own decrypting sets the
/// pace, and a wider window would only wait in sshd.
const TOP_PACE: f64 = (128 << 20) as f64;

/// Reads are counted in this many parts of a round trip.
const PARTS: u32 = 8;

pub(in crate::driver) struct Window {
    spare: &'static AtomicU64,
    /// The credit beyond [`WINDOW`], which has been taken from `spare`.
    extra: u64,
    /// When each part of the last round trip began, and how much was read in it.
    recent: VecDeque<(Instant, u64)>,
}

impl Default for Window {
    fn default() -> Self {
        Self::drawing_on(&SPARE)
    }
}

impl Window {
    fn drawing_on(spare: &'static AtomicU64) -> Self {
        let (extra, recent) = (0, VecDeque::new());
        Self {
            spare,
            extra,
            recent,
        }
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
        if bytes > 0 {
            let most = (TOP_PACE * round_trip.as_secs_f64()) as u64;
            let wanted = GROWTH * self.count(bytes, round_trip, now).min(most);
            let least = self.extra.saturating_sub(bytes / 2);
            self.resize(wanted.saturating_sub(WINDOW).clamp(least, MAX_EXTRA_CREDIT));
        }
        self.extra
    }

    /// Returns how much has been read in the last round trip. A shorter time would mislead, since
    /// TCP delivers a round trip's worth in one burst.
    fn count(&mut self, bytes: u64, round_trip: Duration, now: Instant) -> u64 {
        self.recent.retain(|(began, _)| now - *began < round_trip);
        match self.recent.back_mut() {
            Some((began, read)) if now - *began < round_trip / PARTS => *read += bytes,
            _ => self.recent.push_back((now, bytes)),
        }
        self.recent.iter().map(|(_, read)| read).sum()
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
            Self(Window::drawing_on(spare), Instant::now())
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
            (40, FAR, 6 * MIB),
            (1000, FAR, MAX_EXTRA_CREDIT),
        ] {
            let got = Flow::new(&SPARE).read(8, rate, round_trip);
            assert!(got.abs_diff(extra) <= MIB, "{got} at {rate} MiB/s");
            assert_eq!(got == 0, extra == 0, "{got} at {rate} MiB/s");
        }
    }

    #[test]
    fn a_burst_is_not_taken_for_the_pace_of_the_link() {
        static SPARE: AtomicU64 = AtomicU64::new(64 * MIB);
        let mut flow = Flow::new(&SPARE);
        for _ in 0..10 {
            assert_eq!(flow.read(3, 1000, FAR), 4 * MIB);
            flow.1 += FAR;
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
        assert_eq!(last.read(8, 1000, FAR), 6 * MIB);
        assert_eq!(slowed.read(128, 2, FAR), 0);
        assert_eq!(last.read(8, 1000, FAR), 14 * MIB);
    }
}
