use std::{sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{LocalBoxFuture, try_join_all},
};
use tidewire_core::{BoxError, Error, ErrorKind, receiver::ReceiptStore};

type Outcome = Result<(), BoxError>;
type Case = for<'a> fn(&'a Subject) -> LocalBoxFuture<'a, Outcome>;

const SHORT: Option<Duration> = Some(Duration::from_millis(50));
const LONG: Option<Duration> = Some(Duration::from_hours(1));

macro_rules! cases {
    ($($case:ident,)*) => {
        pub(super) const ALL: &[(&str, Case)] =
            &[$((stringify!($case), |subject| $case(subject).boxed_local())),*];
    };
}

cases! {
    a_key_is_there_only_once_inserted,
    keys_are_compared_byte_for_byte,
    removing_takes_one_key_and_says_whether_it_was_there,
    a_key_expires_however_often_it_is_asked_for,
    none_zero_and_endless_lifetimes_do_not_expire,
    a_new_lifetime_replaces_the_old,
    concurrent_calls_get_their_own_answers,
    a_dropped_call_leaves_the_store_usable,
    a_closed_store_says_so,
}

/// A store, seen through keys that no other case uses.
pub(super) struct Subject {
    pub(super) store: Arc<dyn ReceiptStore>,
    scope: String,
}

impl Subject {
    pub(super) fn new(store: Arc<dyn ReceiptStore>) -> Self {
        Self {
            store,
            scope: format!("conformance.{}.{:x}:", std::process::id(), fastrand::u64(..)),
        }
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.scope)
    }

    async fn insert(&self, name: &str, lifetime: Option<Duration>) -> Result<(), Error> {
        self.store.insert(&self.key(name), lifetime).await
    }

    async fn expect(&self, name: &str, present: bool) -> Outcome {
        let found = self.store.contains(&self.key(name)).await?;
        ensure(found == present, &format!("`contains` gave {found} for {name:.40?}"))
    }

    async fn expiry_of(&self, name: &str) -> Outcome {
        while self.store.contains(&self.key(name)).await? {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    /// Returns once the store's own clock has passed every short lifetime given so far.
    async fn outlast_short(&self) -> Outcome {
        self.insert("clock", SHORT.map(|short| 2 * short)).await?;
        self.expiry_of("clock").await
    }
}

fn ensure(holds: bool, otherwise: &str) -> Outcome {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

async fn a_key_is_there_only_once_inserted(subject: &Subject) -> Outcome {
    subject.expect("a", false).await?;
    subject.expect("a", false).await?;
    subject.insert("a", LONG).await?;
    subject.expect("a", true).await?;
    subject.expect("a", true).await
}

async fn keys_are_compared_byte_for_byte(subject: &Subject) -> Outcome {
    let long = ["1", "2"].map(|end| "k".repeat(2000) + end);
    let names = ["ab", "a", "A", "a ", "a*", "*", "a\r\n", "a\0", "é", "e\u{301}", "a:b", "a.b"];
    for name in names.into_iter().chain(long.iter().map(String::as_str)) {
        subject.expect(name, false).await?;
        subject.insert(name, LONG).await?;
        subject.expect(name, true).await?;
    }
    Ok(())
}

async fn removing_takes_one_key_and_says_whether_it_was_there(subject: &Subject) -> Outcome {
    subject.insert("a", LONG).await?;
    subject.insert("ab", LONG).await?;
    ensure(subject.store.remove(&subject.key("a")).await?, "`remove` missed a key")?;
    ensure(!subject.store.remove(&subject.key("a")).await?, "`remove` found a removed key")?;
    subject.expect("a", false).await?;
    subject.expect("ab", true).await
}

async fn a_key_expires_however_often_it_is_asked_for(subject: &Subject) -> Outcome {
    subject.insert("long", LONG).await?;
    subject.insert("instant", Some(Duration::from_nanos(1))).await?;
    subject.insert("short", SHORT).await?;
    subject.expiry_of("short").await?;
    subject.expiry_of("instant").await?;
    subject.expect("long", true).await
}

async fn none_zero_and_endless_lifetimes_do_not_expire(subject: &Subject) -> Outcome {
    let keys = [("none", None), ("zero", Some(Duration::ZERO)), ("endless", Some(Duration::MAX))];
    try_join_all(keys.map(|(name, lifetime)| subject.insert(name, lifetime))).await?;
    subject.outlast_short().await?;
    try_join_all(keys.map(|(name, _)| subject.expect(name, true))).await.map(drop)
}

async fn a_new_lifetime_replaces_the_old(subject: &Subject) -> Outcome {
    for (name, old, new) in [("longer", SHORT, LONG), ("kept", SHORT, None), ("cut", None, SHORT)] {
        subject.insert(name, old).await?;
        subject.insert(name, new).await?;
    }
    subject.outlast_short().await?;
    subject.expect("longer", true).await?;
    subject.expect("kept", true).await?;
    subject.expiry_of("cut").await
}

async fn concurrent_calls_get_their_own_answers(subject: &Subject) -> Outcome {
    let caller = async |number: u32| {
        let (name, inserts) = (number.to_string(), number.is_multiple_of(2));
        if inserts {
            subject.insert(&name, LONG).await?;
        }
        subject.expect(&name, inserts).await
    };
    try_join_all((0..200).map(caller)).await.map(drop)
}

async fn a_dropped_call_leaves_the_store_usable(subject: &Subject) -> Outcome {
    subject.insert("a", LONG).await?;
    for _ in 0..10 {
        subject.expect("a", true).now_or_never().transpose()?;
        subject.expect("b", false).await?;
    }
    Ok(())
}

async fn a_closed_store_says_so(subject: &Subject) -> Outcome {
    let (store, key) = (&subject.store, subject.key("a"));
    store.close().await?;
    let errors = [
        store.contains(&key).await.err(),
        store.insert(&key, LONG).await.err(),
        store.remove(&key).await.err(),
    ];
    let is_closed =
        |error: &Option<Error>| error.as_ref().map(Error::kind) == Some(ErrorKind::Closed);
    ensure(errors.iter().all(is_closed), &format!("after closing, the calls gave {errors:?}"))
}
