//! Webhook receipts in a bounded map.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, mem,
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tidewire_core::{Error, ErrorKind, async_trait, receiver::ReceiptStore};
use tokio::time::Instant;

/// What the three indexes spend on a receipt besides its key, roughly.
const OVERHEAD: usize = 200;

/// Webhook receipts that last as long as this process, and are shared with no other.
///
/// When it is full, the oldest receipt makes room, which admits a duplicate of that delivery.
pub struct Receipts {
    capacity: usize,
    /// `None` once closed.
    table: Mutex<Option<Table>>,
}

#[derive(Default)]
struct Table {
    by_key: HashMap<Arc<str>, Entry>,
    by_age: BTreeMap<u64, Arc<str>>,
    by_expiry: BTreeSet<(Instant, u64)>,
    inserted: u64,
    size: usize,
    has_evicted: bool,
}

struct Entry {
    serial: u64,
    expires: Option<Instant>,
}

impl Receipts {
    /// A store of about `bytes`. Each receipt counts as its key and 200 bytes more.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { capacity: bytes, table: Mutex::new(Some(Table::default())) }
    }

    /// The table, with nothing expired in it.
    fn table(&self) -> Result<MappedMutexGuard<'_, Table>, Error> {
        let table = MutexGuard::try_map(self.table.lock(), Option::as_mut);
        let mut table = table.map_err(|_| Error::closed())?;
        while let Some(&(expires, serial)) = table.by_expiry.first()
            && expires <= Instant::now()
        {
            let key = table.by_age[&serial].clone();
            table.remove(&key);
        }
        Ok(table)
    }
}

impl Default for Receipts {
    /// A store of 64 MiB, which is about 250,000 receipts.
    fn default() -> Self {
        Self::with_capacity(64 << 20)
    }
}

impl fmt::Debug for Receipts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipts").field("capacity", &self.capacity).finish_non_exhaustive()
    }
}

impl Table {
    fn insert(&mut self, key: Arc<str>, expires: Option<Instant>) {
        self.inserted += 1;
        self.size += key.len() + OVERHEAD;
        let serial = self.inserted;
        self.by_expiry.extend(expires.map(|expires| (expires, serial)));
        self.by_age.insert(serial, key.clone());
        self.by_key.insert(key, Entry { serial, expires });
    }

    fn remove(&mut self, key: &str) -> bool {
        let Some(Entry { serial, expires }) = self.by_key.remove(key) else { return false };
        self.size -= key.len() + OVERHEAD;
        self.by_age.remove(&serial);
        if let Some(expires) = expires {
            self.by_expiry.remove(&(expires, serial));
        }
        true
    }

    fn shrink_to(&mut self, size: usize) {
        while self.size > size
            && let Some(oldest) = self.by_age.values().next().cloned()
        {
            self.remove(&oldest);
            if !mem::replace(&mut self.has_evicted, true) {
                tracing::warn!("the in-memory receipt store is full, and now forgets its oldest");
            }
        }
    }
}

#[async_trait]
impl ReceiptStore for Receipts {
    async fn contains(&self, key: &str) -> Result<bool, Error> {
        Ok(self.table()?.by_key.contains_key(key))
    }

    async fn insert(&self, key: &str, lifetime: Option<Duration>) -> Result<(), Error> {
        let mut table = self.table()?;
        let too_large = || Error::new(ErrorKind::TooLarge, "the receipt is larger than its store");
        let room = self.capacity.checked_sub(key.len() + OVERHEAD).ok_or_else(too_large)?;
        table.remove(key);
        table.shrink_to(room);
        let lifetime = lifetime.filter(|lifetime| !lifetime.is_zero());
        table.insert(key.into(), lifetime.and_then(|time| Instant::now().checked_add(time)));
        Ok(())
    }

    async fn remove(&self, key: &str) -> Result<bool, Error> {
        Ok(self.table()?.remove(key))
    }

    async fn close(&self) -> Result<(), Error> {
        self.table.lock().take();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn held(store: &Receipts) -> String {
        let mut held = String::new();
        for key in ["a", "b", "c", "d"] {
            held += if store.contains(key).await.unwrap() { key } else { "" };
        }
        held
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_store_gives_up_what_has_expired_and_then_its_oldest() {
        let store = Receipts::with_capacity(2 * (1 + OVERHEAD));
        store.insert("a", None).await.unwrap();
        store.insert("b", Some(Duration::from_secs(1))).await.unwrap();
        tokio::time::advance(Duration::from_secs(1)).await;
        store.insert("c", Some(Duration::from_secs(1))).await.unwrap();
        assert_eq!(held(&store).await, "ac");
        store.insert("d", None).await.unwrap();
        assert_eq!(held(&store).await, "cd");
    }

    #[tokio::test]
    async fn a_key_that_could_never_fit_evicts_nothing() {
        let store = Receipts::with_capacity(1000);
        store.insert("a", None).await.unwrap();
        let error = store.insert(&"x".repeat(1000), None).await.unwrap_err();
        assert_eq!((error.kind(), held(&store).await), (ErrorKind::TooLarge, "a".into()));
    }
}
