//! Hands a publishing task its orders, and holds it back while too many are in flight.

use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

use crate::{
    Load, Order,
    arrivals::{self, Counter},
};

/// How many orders have been given out.
pub(crate) static CLAIMED: Counter = Counter(AtomicU64::new(0));

/// One task's supply of orders.
pub struct Feed {
    orders: Vec<Order>,
    claimed: Range<u64>,
    /// How many it claims at once, so that the tasks seldom meet on the counter.
    stride: u64,
    window: u64,
    copies: u64,
    end: End,
    /// When the next order is due, and the time between two.
    pace: Option<(Instant, Duration)>,
}

#[derive(Clone, Copy)]
pub(crate) struct End {
    pub(crate) time: Instant,
    pub(crate) count: u64,
}

impl Feed {
    pub(crate) fn new(load: &Load, end: End) -> Self {
        let (window, publishers) = (load.window(), load.publishers as u64);
        let batch = (load.batch as u64).min(window / 2);
        let stride = match load.pace {
            _ if batch > 1 => batch,
            Some(_) => 1,
            None => (window / publishers / 4).clamp(1, 32),
        };
        let pace = load.pace.map(|rate| {
            let gap = Duration::from_secs_f64((publishers * stride) as f64 / rate);
            (Instant::now() + gap.mul_f64(fastrand::f64()), gap)
        });
        let orders = vec![Order::of_size(load.size); batch as usize];
        Self { orders, claimed: 0..0, stride, window, copies: load.copies, end, pace }
    }

    /// The next order to publish, until the trial is over.
    #[inline]
    pub async fn order(&mut self) -> Option<&Order> {
        if self.claimed.is_empty() {
            self.claim().await?;
        }
        let place = self.claimed.next()?;
        let order = self.orders.first_mut()?;
        order.set_mark(if self.pace.is_some() { arrivals::now() } else { place });
        Some(order)
    }

    /// The next batch to publish, until the trial is over.
    pub async fn batch(&mut self) -> Option<&[Order]> {
        self.claim().await?;
        let sent = self.pace.map(|_| arrivals::now());
        for (order, place) in self.orders.iter_mut().zip(self.claimed.clone()) {
            order.set_mark(sent.unwrap_or(place));
        }
        self.orders.get(..self.claimed.clone().count())
    }

    async fn claim(&mut self) -> Option<()> {
        if let Some((due, gap)) = &mut self.pace {
            if *due > Instant::now() {
                sleep_until(*due).await;
            }
            *due += *gap;
        }
        if Instant::now() >= self.end.time {
            return None;
        }
        let last = |first: u64| (first + self.stride).min(self.end.count);
        let next = |first| (first < self.end.count).then(|| last(first));
        let first = CLAIMED.0.fetch_update(Relaxed, Relaxed, next).ok()?;
        self.claimed = first..last(first);
        if arrivals::total() / self.copies + self.window < self.claimed.end {
            // Waiting for a round number makes wake-ups rare, and the same for all tasks.
            let due = (self.claimed.end - self.window).next_multiple_of(self.window.div_ceil(4));
            arrivals::reach(due * self.copies).await;
        }
        Some(())
    }
}
