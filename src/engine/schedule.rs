//! Which waiting delivery runs next: the oldest one that no running delivery must precede.

use std::collections::VecDeque;

use foldhash::HashMap;
use smol_str::SmolStr;

use super::delivery::Delivery;

pub(super) struct Schedule<C> {
    pub(super) ready: VecDeque<Delivery<C>>,
    /// For each key that is running, the deliveries behind it.
    lanes: HashMap<SmolStr, VecDeque<Delivery<C>>>,
    /// How many deliveries are in `lanes`.
    blocked: usize,
    /// With one runner nothing can overtake, and lanes would be wasted work.
    uses_lanes: bool,
}

/// The lane that a runner occupies, if any.
#[derive(Default)]
pub(super) struct Lane(Option<SmolStr>);

impl<C> Schedule<C> {
    pub(super) fn new(concurrency: usize) -> Self {
        Self {
            ready: VecDeque::new(),
            lanes: HashMap::default(),
            blocked: 0,
            uses_lanes: concurrency > 1,
        }
    }

    pub(super) fn blocked(&self) -> usize {
        self.blocked
    }

    /// The next delivery for a runner that has just finished in `lane`.
    #[inline]
    pub(super) fn next(&mut self, lane: &mut Lane) -> Option<Delivery<C>> {
        if !self.uses_lanes {
            return self.ready.pop_front();
        }
        if let Some(key) = &lane.0 {
            if let Some(next) = self.lanes.get_mut(key).and_then(VecDeque::pop_front) {
                self.blocked -= 1;
                return Some(next);
            }
            self.lanes.remove(key);
            lane.0 = None;
        }
        loop {
            let delivery = self.ready.pop_front()?;
            if let Some(behind) = delivery.lane().and_then(|key| self.lanes.get_mut(key)) {
                behind.push_back(delivery);
                self.blocked += 1;
                continue;
            }
            lane.0 = delivery.owned_lane();
            self.lanes.extend(lane.0.clone().map(|key| (key, VecDeque::new())));
            return Some(delivery);
        }
    }

    /// Takes out the waiting deliveries that `picked` chooses, oldest first within a lane.
    pub(super) fn extract(&mut self, picked: impl Fn(&Delivery<C>) -> bool) -> Vec<Delivery<C>> {
        let mut taken = Vec::new();
        for queue in self.lanes.values_mut().chain([&mut self.ready]) {
            for delivery in std::mem::take(queue) {
                if picked(&delivery) { taken.push(delivery) } else { queue.push_back(delivery) }
            }
        }
        self.blocked = self.lanes.values().map(VecDeque::len).sum();
        taken
    }
}
