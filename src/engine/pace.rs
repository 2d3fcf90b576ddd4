//! How far ahead of its handlers a leased transport fetches: about as much as they have lately
//! finished in a tenth of a second. Quick handlers get large batches; slow ones hoard nothing.

use std::time::Duration;

use tokio::time::Instant;

const HORIZON: Duration = Duration::from_millis(100);
const MOST_AHEAD: usize = 512;

pub(super) struct Pace {
    since: Instant,
    finished_before: u64,
    last_rate: usize,
    /// The weight of the heaviest recent delivery.
    heaviest: usize,
}

impl Pace {
    pub(super) fn new() -> Self {
        Self { since: Instant::now(), finished_before: 0, last_rate: 0, heaviest: 0 }
    }

    pub(super) fn saw(&mut self, weight: usize) {
        self.heaviest = self.heaviest.max(weight);
    }

    /// How many deliveries should wait, given how many have ever finished and the bytes to spend.
    pub(super) fn ahead(&mut self, finished: u64, bytes: usize) -> usize {
        let recent = usize::try_from(finished - self.finished_before).unwrap_or(usize::MAX);
        let elapsed = self.since.elapsed();
        let rate = if elapsed < HORIZON {
            self.last_rate.max(recent)
        } else {
            self.last_rate = (recent as f64 * HORIZON.div_duration_f64(elapsed)) as usize;
            self.since += elapsed;
            self.finished_before = finished;
            self.heaviest -= self.heaviest / 8;
            self.last_rate
        };
        rate.min(MOST_AHEAD).min(bytes / self.heaviest.max(1))
    }
}
