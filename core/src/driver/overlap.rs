use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::Interest;
use crate::{Filter, Name, name::FilterIndex};

/// Tells one subscription on a connection from the others. Counts up from 1, so lower is older.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SubscriptionId(pub u64);

/// The subscriptions of one connection, for brokers that send a copy per matching subscription.
///
/// Of a message's copies, keep the one that came through its [`owner`](Self::owner): the oldest
/// subscription that matches. Adding a subscription never changes an owner. Removing one would,
/// with copies still in flight, so one that overlaps a younger one stays while that one does.
#[derive(Debug, Default)]
pub struct Subscriptions {
    last: u64,
    live: BTreeMap<SubscriptionId, Filter>,
    ids: HashMap<Filter, SubscriptionId>,
    index: FilterIndex<SubscriptionId>,
}

/// What to tell the broker after [`Subscriptions::update`]. Keep the order of `subscribe`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// The subscriptions to make, oldest first.
    pub subscribe: Vec<(SubscriptionId, Filter)>,
    /// The subscriptions to end.
    pub unsubscribe: Vec<(SubscriptionId, Filter)>,
}

impl Subscriptions {
    /// Moves to `interest`, and says what the broker must be told.
    pub fn update(&mut self, interest: &Interest) -> Changes {
        let mut changes = Changes::default();
        for filter in interest {
            if !self.ids.contains_key(filter) {
                self.last += 1;
                let id = SubscriptionId(self.last);
                self.live.insert(id, filter.clone());
                self.ids.insert(filter.clone(), id);
                self.index.insert(filter, id);
                changes.subscribe.push((id, filter.clone()));
            }
        }
        let wanted: HashSet<_> = interest.iter().collect();
        for (&id, filter) in self.live.iter().filter(|(_, filter)| !wanted.contains(filter)) {
            let mut shadows = false;
            self.index.for_each_overlap(filter, |other| {
                shadows |=
                    *other > id && self.live.get(other).is_some_and(|other| wanted.contains(other));
            });
            if !shadows {
                changes.unsubscribe.push((id, filter.clone()));
            }
        }
        for (id, filter) in &changes.unsubscribe {
            self.live.remove(id);
            self.ids.remove(filter);
            self.index.remove(filter, |_| true);
        }
        changes
    }

    /// The subscription whose copy of a message with this name is kept. With none, keep no copy.
    pub fn owner(&self, name: &Name) -> Option<(SubscriptionId, &Filter)> {
        let mut oldest = None;
        self.index
            .for_each_match(name, |&id| oldest = Some(oldest.map_or(id, |oldest| id.min(oldest))));
        self.live.get_key_value(&oldest?).map(|(id, filter)| (*id, filter))
    }

    /// The subscriptions that the broker has, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (SubscriptionId, &Filter)> {
        self.live.iter().map(|(id, filter)| (*id, filter))
    }
}
