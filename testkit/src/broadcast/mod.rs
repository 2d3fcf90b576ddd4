//! The conformance suite for broadcast drivers. Start at [`broadcast_suite!`](crate::broadcast_suite).

mod cases;
mod connections;
mod content;
mod delivery;
mod failures;
mod leases;
mod outages;
mod peer;
mod publishing;
mod routing;
mod services;
mod stopping;

use tidewire_core::driver::{Distribution, Driver, OnShutdown, Overflow, Retention};

use crate::{
    Harness,
    suite::{self, Case, Setup},
};

type Stage = suite::Stage<dyn Driver>;

/// Defines a module with one test for each case of the broadcast suite.
///
/// The expression makes a [`Harness`]. It is evaluated for each test, and may `.await`. Attributes
/// go on every test. After it come the groups of cases that only some drivers can run:
///
/// | Group | Choose it if the driver | Its cases |
/// |---|---|---|
/// | `networked` | talks to a broker | separate connections; slow, cut and silent links |
/// | `leases` | declares redelivery | renewal, settlement, killed consumers |
/// | `services` | fans out to a queue per [service](crate::Client::service) | each service gets its copy |
///
/// One test fails if that choice does not agree with the driver's guarantees. Where a guarantee
/// rules a behaviour out, its case asserts the opposite, so no test passes by being skipped.
///
/// ```
/// use std::sync::Arc;
///
/// use tidewire_core::{Error, driver::Driver};
/// use tidewire_testkit::{Client, Harness};
///
/// struct Remote(std::net::SocketAddr);
///
/// impl Harness<dyn Driver> for Remote {
///     async fn connect(&self, client: Client) -> Result<Arc<dyn Driver>, Error> {
///         let address = client.proxy.map_or(self.0, |proxy| proxy.address());
///         tidewire::connect(&format!("redis://{address}?prefix={}", client.namespace)).await
///     }
///
///     fn address(&self) -> Option<std::net::SocketAddr> {
///         Some(self.0)
///     }
/// }
///
/// tidewire_testkit::broadcast_suite! {
///     #[ignore = "needs a broker"]
///     mod conformance = Remote(([127, 0, 0, 1], 6379).into()), networked;
/// }
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! broadcast_suite {
    ($(#[$attribute:meta])* mod $module:ident = $harness:expr $(, $group:ident)* $(;)?) => {
        $crate::__suite! {
            @module broadcast __broadcast_cases Driver [$(#[$attribute])*]
            $module ($harness) $($group)*
        }
    };
}

/// Runs the one case whose test is called `case`, on the current runtime.
///
/// # Panics
/// If the driver fails it, or there is no such case.
pub async fn run(case: &str, harness: impl Harness<dyn Driver>) {
    suite::run(&CASES, case, harness).await;
}

static CASES: [&[(&str, Case<dyn Driver>)]; 4] = [
    crate::__broadcast_cases!(portable @table),
    crate::__broadcast_cases!(leases @table),
    crate::__broadcast_cases!(networked @table),
    crate::__broadcast_cases!(services @table),
];

/// Checks that the driver's guarantees agree with each other, and call for exactly these `groups`.
///
/// # Panics
/// If they do not.
pub async fn check_groups(groups: &[&str], harness: impl Harness<dyn Driver>) {
    let stage = Stage::new(harness);
    let guarantees = stage.connect(&Setup::default()).await.expect("cannot connect").guarantees();
    stage.assert_networked(groups.contains(&"networked"), guarantees);

    let redelivery = guarantees.redelivery;
    assert_eq!(groups.contains(&"leases"), redelivery, "choose `leases` if the driver redelivers");
    assert_eq!(guarantees.shutdown == OnShutdown::Release, redelivery, "only leases are released");
    assert_eq!(
        guarantees.overflow == Overflow::LeaveInBroker,
        redelivery,
        "only leases are fetched"
    );
    assert!(!redelivery || guarantees.retention != Retention::None, "redelivery needs retention");
    let competing = guarantees.distribution == Distribution::Competing;
    assert!(competing || !groups.contains(&"services"), "consumers of one service compete");
    assert!(guarantees.max_delay.is_zero(), "broadcast has no delays");
}
