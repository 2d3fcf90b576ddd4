//! How many jobs a worker holds.
//!
//! Each acknowledgement reaches the disk before the broker sends another job, so quick jobs need a
//! wide window. But a job that one worker holds is hidden from the others, so slow ones need none
//! beyond those that run. The window therefore follows the rate at which jobs finish.

use std::time::Duration;

use crate::window::fit;

/// The span over which finished jobs are counted.
pub(super) const PERIOD: Duration = Duration::from_millis(250);
/// The most jobs held beyond the concurrency.
const MOST_EXTRA: u16 = 512;
/// A window that is used up this many times in a period grows as many times over. One that would
/// last this many periods is too wide.
const FACTOR: usize = 4;

/// What was seen in the current period.
#[derive(Debug, Default)]
pub(super) struct Pace {
    pub(super) finished: usize,
    pub(super) largest: usize,
}

impl Pace {
    /// How much to add to a window of `base + extra` jobs, if anything.
    pub(super) fn growth(&self, base: usize, extra: usize) -> Option<u16> {
        let window = base + extra;
        let room = usize::from(fit(self.largest, MOST_EXTRA)).saturating_sub(extra);
        let more = room.min(window * (FACTOR - 1));
        // Each addition is a consumer, so none is made for a small gain.
        let worthwhile = self.finished >= window * FACTOR && more > extra / FACTOR;
        u16::try_from(more).ok().filter(|_| worthwhile)
    }

    /// Whether the extra jobs would take too much memory.
    pub(super) fn is_too_heavy(&self, extra: usize) -> bool {
        extra > 2 * usize::from(fit(self.largest, MOST_EXTRA))
    }

    /// At the end of a period: whether the extra jobs would wait too long.
    pub(super) fn is_too_slow(&self, extra: usize) -> bool {
        extra > self.finished * FACTOR
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_jobs_that_finish_together_do_not_widen_the_window() {
        assert_eq!(Pace { finished: 16, largest: 130 }.growth(16, 0), None);
    }

    #[test]
    fn quick_jobs_widen_the_window_in_a_few_steps_up_to_its_limit() {
        let (pace, mut extra) = (Pace { finished: 100_000, largest: 130 }, 0);
        let steps = std::iter::from_fn(|| {
            extra += usize::from(pace.growth(1, extra)?);
            Some(extra)
        });
        assert_eq!(steps.collect::<Vec<_>>(), [3, 15, 63, 255, 512]);
    }

    #[test]
    fn large_jobs_keep_the_window_within_the_memory_budget() {
        let pace = Pace { finished: 100_000, largest: 1 << 20 };
        assert_eq!((pace.growth(64, 0), pace.growth(64, 16)), (Some(16), None));
        assert!(pace.is_too_heavy(512) && !pace.is_too_heavy(16));
    }

    #[test]
    fn a_window_of_more_than_a_second_of_work_is_too_wide() {
        let pace = Pace { finished: 10, largest: 130 };
        assert!(pace.is_too_slow(41) && !pace.is_too_slow(40));
        assert!(!Pace::default().is_too_slow(0));
    }
}
