//! A consumer's listeners, indexed by pattern, and the interest that follows from them.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use foldhash::HashMap;
use parking_lot::RwLock;
use tidewire_core::{Filter, Name, consumer::Listener, name::FilterIndex};
use tokio::sync::watch;

/// The listeners that match one name, in registration order.
pub(super) type Snapshot = Arc<[Arc<dyn Listener>]>;

/// Counts changes to the listeners. A listener is known by the version that added it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version(u64);

#[derive(Default)]
pub(super) struct Routes {
    table: RwLock<Table>,
    /// Changed only under the table's write lock.
    version: AtomicU64,
    pub(super) interest_changed: watch::Sender<()>,
}

#[derive(Default)]
struct Table {
    listeners: FilterIndex<(Version, Arc<dyn Listener>)>,
    /// For each pattern, since when it has been wanted, and by how many listeners.
    interest: HashMap<Filter, (Version, usize)>,
}

impl Routes {
    #[inline]
    pub(super) fn version(&self) -> Version {
        Version(self.version.load(SeqCst))
    }

    /// Adds a listener. Returns its version, and the one since which its pattern has been wanted.
    pub(super) fn add(&self, filter: &Filter, listener: Arc<dyn Listener>) -> (Version, Version) {
        let mut table = self.table.write();
        let version = Version(self.version.fetch_add(1, SeqCst) + 1);
        table.listeners.insert(filter, (version, listener));
        let (since, listeners) = table.interest.entry(filter.clone()).or_insert((version, 0));
        *listeners += 1;
        if *listeners == 1 {
            self.interest_changed.send_replace(());
        }
        (version, *since)
    }

    /// Takes a listener out. The caller drops it, outside the lock, since that runs user code.
    pub(super) fn remove(&self, filter: &Filter, listener: Version) -> Option<Arc<dyn Listener>> {
        let mut table = self.table.write();
        let (_, removed) = table.listeners.remove(filter, |(version, _)| *version == listener)?;
        self.version.fetch_add(1, SeqCst);
        let (_, listeners) = table.interest.get_mut(filter)?;
        *listeners -= 1;
        if *listeners == 0 {
            table.interest.remove(filter);
            self.interest_changed.send_replace(());
        }
        Some(removed)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.table.read().interest.is_empty()
    }

    pub(super) fn snapshot(&self, name: &Name) -> Snapshot {
        let table = self.table.read();
        let mut found = Vec::new();
        table.listeners.for_each_match(name, |entry| found.push(entry));
        found.sort_unstable_by_key(|(version, _)| *version);
        found.into_iter().map(|(_, listener)| listener.clone()).collect()
    }

    /// The wanted patterns, oldest first, and the version that they reflect.
    pub(super) fn interest(&self) -> (Vec<Filter>, Version) {
        let table = self.table.read();
        let mut wanted: Vec<_> = table.interest.iter().collect();
        wanted.sort_unstable_by_key(|(_, (since, _))| *since);
        (wanted.into_iter().map(|(filter, _)| filter.clone()).collect(), self.version())
    }
}
