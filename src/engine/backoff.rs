use std::time::Duration;

/// Delays that double from `first` up to `longest`, jittered so that clients do not move in step.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
}

impl Backoff {
    /// Between attempts to reach a broker.
    pub(crate) const RECONNECT: Self =
        Self { first: Duration::from_millis(25), longest: Duration::from_secs(2) };

    /// The delay after `earlier` others. It is never under `first` or over `longest`.
    pub(crate) fn delay(&self, earlier: u32) -> Duration {
        let step = self.first.saturating_mul(2u32.saturating_pow(earlier));
        let high = step.saturating_add(step / 2).min(self.longest);
        let low = (high / 3 * 2).max(self.first).min(high);
        low + (high - low) / 1024 * fastrand::u32(..=1024)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_with_jitter_and_stay_within_their_bounds() {
        let backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_mins(15) };
        for (earlier, low, high) in [
            (0, 1.0, 1.5),
            (1, 2.0, 3.0),
            (4, 16.0, 24.0),
            (20, 600.0, 900.0),
            (u32::MAX, 600.0, 900.0),
        ] {
            let delays: Vec<_> = (0..100).map(|_| backoff.delay(earlier).as_secs_f64()).collect();
            assert!(
                delays.iter().all(|delay| (low..=high).contains(delay)),
                "{earlier}: {delays:?}"
            );
            assert!(delays.iter().any(|delay| *delay != delays[0]));
        }
    }
}
