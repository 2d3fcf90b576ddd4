//! The prefetch of a broadcast consumer. RabbitMQ counts it in messages, so it has to follow their
//! size to bound memory.

/// The bytes to have on their way from the broker. Up to twice this is tolerated.
const BUDGET: usize = 16 << 20;
const WIDEST: u16 = 2048;
/// How many messages must be small before the window widens again.
const SAMPLE: usize = 1024;

/// How many messages of this size fit the budget, from 1 to `widest`.
pub(crate) fn fit(size: usize, widest: u16) -> u16 {
    u16::try_from(BUDGET / size.max(1)).unwrap_or(u16::MAX).clamp(1, widest)
}

#[derive(Debug)]
pub(crate) struct Window {
    prefetch: u16,
    largest: usize,
    seen: usize,
}

impl Window {
    pub(crate) fn new() -> Self {
        Self { prefetch: WIDEST, largest: 0, seen: 0 }
    }

    pub(crate) fn prefetch(&self) -> u16 {
        self.prefetch
    }

    /// Takes note of a message of this size.
    pub(crate) fn observe(&mut self, size: usize) {
        self.largest = self.largest.max(size);
        self.seen += 1;
        let fitting = fit(self.largest, WIDEST);
        let too_wide = fitting * 2 < self.prefetch;
        if too_wide || self.seen == SAMPLE {
            let changes = too_wide || fitting >= self.prefetch * 2;
            let prefetch = if changes { fitting } else { self.prefetch };
            *self = Self { prefetch, largest: 0, seen: 0 };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_large_message_narrows_the_window_and_only_many_small_ones_widen_it() {
        let mut window = Window::new();
        window.observe(1 << 20);
        assert_eq!(window.prefetch(), 16);
        (1..SAMPLE).for_each(|_| window.observe(130));
        assert_eq!(window.prefetch(), 16);
        window.observe(0);
        assert_eq!(window.prefetch(), WIDEST);
    }

    #[test]
    fn a_steady_mix_of_sizes_leaves_the_window_alone() {
        let mut window = Window::new();
        window.observe(1 << 20);
        for size in [130, 700 << 10, 1500 << 10].into_iter().cycle().take(10 * SAMPLE) {
            window.observe(size);
            assert_eq!(window.prefetch(), 16);
        }
    }

    #[test]
    fn a_message_over_the_budget_never_means_an_unlimited_prefetch() {
        assert_eq!(fit(usize::MAX, WIDEST), 1);
    }
}
