use std::sync::Arc;

use arc_swap::{ArcSwapOption, Guard};
use foldhash::HashSet;
use tidewire_core::{
    Error, Filter, Name, async_trait,
    consumer::Inbox,
    driver::{Interest, Subscription},
    name::FilterIndex,
};

type List = Vec<Arc<Subscriber>>;

/// A broker's subscribers, or none once it is closed. Publishers read them without a lock.
#[derive(Debug)]
pub(crate) struct Subscribers(ArcSwapOption<List>);

#[derive(Debug)]
pub(crate) struct Subscriber {
    pub(crate) inbox: Arc<dyn Inbox>,
    exact: HashSet<Filter>,
    patterns: FilterIndex<()>,
}

impl Subscriber {
    fn new(interest: &Interest, inbox: Arc<dyn Inbox>) -> Self {
        let mut patterns = FilterIndex::default();
        interest
            .iter()
            .filter(|filter| !filter.is_exact())
            .for_each(|filter| patterns.insert(filter, ()));
        Self {
            inbox,
            exact: interest.iter().filter(|filter| filter.is_exact()).cloned().collect(),
            patterns,
        }
    }

    #[inline]
    pub(crate) fn wants(&self, name: &Name) -> bool {
        let mut wanted = self.exact.contains(name.as_str());
        if !wanted {
            self.patterns.for_each_match(name, |()| wanted = true);
        }
        wanted
    }
}

impl Default for Subscribers {
    fn default() -> Self {
        Self(ArcSwapOption::from_pointee(List::new()))
    }
}

impl Subscribers {
    #[inline]
    pub(crate) fn load(&self) -> Guard<Option<Arc<List>>> {
        self.0.load()
    }

    pub(crate) fn join(
        self: &Arc<Self>,
        interest: &Interest,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        self.set(&inbox, Some(interest))?;
        Ok(Box::new(Membership { subscribers: self.clone(), inbox }))
    }

    pub(crate) fn close(&self) {
        self.0
            .swap(None)
            .iter()
            .flat_map(|list| list.iter())
            .for_each(|subscriber| subscriber.inbox.lost(Error::closed()));
    }

    /// Replaces what `inbox` is subscribed to in one step, or with `None` takes it out.
    fn set(&self, inbox: &Arc<dyn Inbox>, interest: Option<&Interest>) -> Result<(), Error> {
        let subscriber =
            interest.map(|interest| Arc::new(Subscriber::new(interest, inbox.clone())));
        let before = self.0.rcu(|list| {
            let others = list.as_ref()?.iter().filter(|other| !Arc::ptr_eq(&other.inbox, inbox));
            Some(Arc::new(others.chain(&subscriber).cloned().collect()))
        });
        before.map(drop).ok_or_else(Error::closed)
    }
}

struct Membership {
    subscribers: Arc<Subscribers>,
    inbox: Arc<dyn Inbox>,
}

#[async_trait]
impl Subscription for Membership {
    async fn update(&self, interest: &Interest) -> Result<(), Error> {
        self.subscribers.set(&self.inbox, Some(interest))
    }

    async fn stop(&self) -> Result<(), Error> {
        self.subscribers.set(&self.inbox, None)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        // A closed broker has no subscribers left to remove.
        let _ = self.subscribers.set(&self.inbox, None);
    }
}
