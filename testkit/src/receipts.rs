//! The conformance suite for a [`ReceiptStore`].
//!
//! ```no_run
//! # use std::sync::Arc;
//! # async fn connect() -> Arc<dyn tidewire_core::receiver::ReceiptStore> { unreachable!() }
//! # async fn test() {
//! assert_eq!(tidewire_testkit::receipts::check(connect).await, []);
//! # }
//! ```

mod cases;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use tidewire_core::receiver::ReceiptStore;

/// Long enough for a busy machine. Only a faulty store makes a case last this long.
const DEADLINE: Duration = Duration::from_secs(30);

/// A rule that a store broke.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// The name of the case.
    pub rule: &'static str,
    /// What the store did.
    pub detail: String,
}

/// Runs every case, each on a new store from `connect`, and returns the rules that were broken.
///
/// The stores may share their data with each other and with other runs, since every key has a random
/// part. Some keys are left behind, so use a disposable server. Paused time works.
#[must_use = "an empty list is the only pass"]
pub async fn check<F: Future<Output = Arc<dyn ReceiptStore>>>(
    connect: impl Fn() -> F,
) -> Vec<Violation> {
    let mut violations = Vec::new();
    for &(rule, case) in cases::ALL {
        let subject = cases::Subject::new(connect().await);
        let outcome = tokio::time::timeout(DEADLINE, case(&subject)).await;
        let outcome = outcome.unwrap_or_else(|_| Err("the case did not end in time".into()));
        if let Err(cause) = outcome.and(subject.store.close().await.map_err(Into::into)) {
            violations.push(Violation { rule, detail: cause.to_string() });
        }
    }
    violations
}
