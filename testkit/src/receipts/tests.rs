//! The suite passes a correct store, and catches each fault by the rule that forbids it.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tidewire_core::{Error, async_trait, receiver::ReceiptStore};
use tokio::time::Instant;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    AskingInserts,
    FoldsCase,
    TruncatesKeys,
    RemovesByPrefix,
    AskingProlongs,
    ZeroExpiresAtOnce,
    KeepsTheFirstLifetime,
    SharesOneReply,
    WedgesWhenDropped,
    IgnoresClose,
}

#[derive(Debug, Default)]
struct Store {
    fault: Fault,
    expiries: Mutex<HashMap<String, Option<Instant>>>,
    reply: AtomicBool,
    in_use: tokio::sync::Mutex<bool>,
    closed: AtomicBool,
}

impl Store {
    fn key(&self, key: &str) -> Result<String, Error> {
        match self.fault {
            Fault::IgnoresClose => Ok(key.into()),
            _ if self.closed.load(Ordering::Relaxed) => Err(Error::closed()),
            Fault::FoldsCase => Ok(key.to_lowercase()),
            Fault::TruncatesKeys => Ok(key.chars().take(250).collect()),
            _ => Ok(key.into()),
        }
    }

    fn look_up(&self, key: String) -> bool {
        let mut expiries = self.expiries.lock();
        expiries.retain(|_, expiry| expiry.is_none_or(|expiry| expiry > Instant::now()));
        let found = expiries.contains_key(&key);
        if self.fault == Fault::AskingInserts || self.fault == Fault::AskingProlongs && found {
            expiries.insert(key, Some(Instant::now() + Duration::from_secs(1)));
        }
        found
    }
}

#[async_trait]
impl ReceiptStore for Store {
    async fn contains(&self, key: &str) -> Result<bool, Error> {
        let found = self.look_up(self.key(key)?);
        if self.fault == Fault::SharesOneReply {
            self.reply.store(found, Ordering::Relaxed);
            tokio::task::yield_now().await;
            return Ok(self.reply.load(Ordering::Relaxed));
        }
        if self.fault == Fault::WedgesWhenDropped {
            let mut in_use = self.in_use.lock().await;
            if std::mem::replace(&mut *in_use, true) {
                std::future::pending::<()>().await;
            }
            tokio::task::yield_now().await;
            *in_use = false;
        }
        Ok(found)
    }

    async fn insert(&self, key: &str, lifetime: Option<Duration>) -> Result<(), Error> {
        let lifetime =
            lifetime.filter(|time| !time.is_zero() || self.fault == Fault::ZeroExpiresAtOnce);
        let expiry = lifetime.and_then(|time| Instant::now().checked_add(time));
        let mut expiries = self.expiries.lock();
        let stored = expiries.entry(self.key(key)?).or_insert(expiry);
        if self.fault != Fault::KeepsTheFirstLifetime {
            *stored = expiry;
        }
        Ok(())
    }

    async fn remove(&self, key: &str) -> Result<bool, Error> {
        let (key, mut expiries) = (self.key(key)?, self.expiries.lock());
        let found = expiries.remove(&key).is_some();
        expiries
            .retain(|other, _| self.fault != Fault::RemovesByPrefix || !other.starts_with(&key));
        Ok(found)
    }

    async fn close(&self) -> Result<(), Error> {
        self.closed.store(true, Ordering::Relaxed);
        Ok(())
    }
}

async fn broken_rules(fault: Fault) -> Vec<&'static str> {
    let connect = async || Arc::new(Store { fault, ..Store::default() }) as _;
    super::check(connect).await.iter().map(|violation| violation.rule).collect()
}

#[tokio::test(start_paused = true)]
async fn a_correct_store_passes() {
    assert_eq!(broken_rules(Fault::None).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn each_fault_breaks_its_rule() {
    for (fault, rule) in [
        (Fault::AskingInserts, "a_key_is_there_only_once_inserted"),
        (Fault::FoldsCase, "keys_are_compared_byte_for_byte"),
        (Fault::TruncatesKeys, "keys_are_compared_byte_for_byte"),
        (Fault::RemovesByPrefix, "removing_takes_one_key_and_says_whether_it_was_there"),
        (Fault::AskingProlongs, "a_key_expires_however_often_it_is_asked_for"),
        (Fault::ZeroExpiresAtOnce, "none_zero_and_endless_lifetimes_do_not_expire"),
        (Fault::KeepsTheFirstLifetime, "a_new_lifetime_replaces_the_old"),
        (Fault::SharesOneReply, "concurrent_calls_get_their_own_answers"),
        (Fault::WedgesWhenDropped, "a_dropped_call_leaves_the_store_usable"),
        (Fault::IgnoresClose, "a_closed_store_says_so"),
    ] {
        let broken = broken_rules(fault).await;
        assert!(broken.contains(&rule), "{fault:?} broke only {broken:?}");
    }
}
