//! Taking turns among concurrent copies of a delivery.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

/// Whether a request that held this key was accepted. Copies learn it here rather than from the
/// store, which may be failing.
type Slot = tokio::sync::Mutex<bool>;

/// The receipt keys that requests are holding or waiting for.
#[derive(Default)]
pub(super) struct Claims(Mutex<HashMap<Arc<str>, Waiters>>);

#[derive(Default)]
struct Waiters {
    slot: Arc<Slot>,
    count: usize,
}

/// The sole right to process a key. Dropping it lets the next copy in.
pub(super) struct Claim<'a> {
    turn: OwnedMutexGuard<bool>,
    place: Place<'a>,
}

struct Place<'a> {
    claims: &'a Claims,
    key: Arc<str>,
}

impl Claims {
    /// Waits for the requests that asked for `key` earlier. Safe to drop.
    pub(super) async fn take(&self, key: Arc<str>) -> Claim<'_> {
        let slot = {
            let mut claims = self.0.lock();
            let waiters = claims.entry(key.clone()).or_default();
            waiters.count += 1;
            waiters.slot.clone()
        };
        let place = Place { claims: self, key };
        Claim { turn: slot.lock_owned().await, place }
    }
}

impl Claim<'_> {
    pub(super) fn key(&self) -> &str {
        &self.place.key
    }

    pub(super) fn is_spent(&self) -> bool {
        *self.turn
    }

    pub(super) fn spend(&mut self) {
        *self.turn = true;
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut claims = self.claims.0.lock();
        if let Some(waiters) = claims.get_mut(&self.key) {
            waiters.count -= 1;
            if waiters.count == 0 {
                claims.remove(&self.key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn nothing_stays_once_holders_and_cancelled_waiters_have_gone() {
        let claims = Claims::default();
        let mut first = claims.take("a".into()).await;
        first.spend();
        assert!(claims.take("a".into()).now_or_never().is_none());
        assert!(!claims.take("b".into()).await.is_spent());
        drop(first);
        assert!(claims.0.lock().is_empty());
    }
}
