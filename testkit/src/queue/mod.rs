//! The conformance suite for job queue drivers. Start at [`queue_suite!`](crate::queue_suite).

mod cases;
mod connections;
mod dead_letters;
mod delays;
mod dispatching;
mod leases;
mod outages;
mod peer;
mod retries;
mod stopping;
mod stored;

use tidewire_core::driver::{Guarantees, QueueDriver, Retention};

use crate::{
    Harness,
    suite::{self, Case, Setup},
};

type Stage = suite::Stage<dyn QueueDriver>;

/// Defines a module with one test for each case of the job queue suite.
///
/// It works as [`broadcast_suite!`](crate::broadcast_suite) does, with a
/// [`Harness<dyn QueueDriver>`](Harness). Its only group is `networked`, for a driver that talks to
/// a broker. The driver must allow delays of ten minutes.
///
/// ```
/// use std::sync::Arc;
///
/// use tidewire_core::{Error, driver::QueueDriver};
/// use tidewire_testkit::{Client, Harness};
///
/// struct Remote(std::net::SocketAddr);
///
/// impl Harness<dyn QueueDriver> for Remote {
///     async fn connect(&self, client: Client) -> Result<Arc<dyn QueueDriver>, Error> {
///         let address = client.proxy.map_or(self.0, |proxy| proxy.address());
///         let (prefix, lease) = (client.namespace, client.lease.as_secs());
///         tidewire::connect_queue(&format!("redis://{address}?prefix={prefix}&lease={lease}")).await
///     }
///
///     fn address(&self) -> Option<std::net::SocketAddr> {
///         Some(self.0)
///     }
/// }
///
/// tidewire_testkit::queue_suite! {
///     #[ignore = "needs a broker"]
///     mod conformance = Remote(([127, 0, 0, 1], 6379).into()), networked;
/// }
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! queue_suite {
    ($(#[$attribute:meta])* mod $module:ident = $harness:expr $(, $group:ident)* $(;)?) => {
        $crate::__suite! {
            @module queue __queue_cases QueueDriver [$(#[$attribute])*]
            $module ($harness) $($group)*
        }
    };
}

/// Runs the one case whose test is called `case`, on the current runtime.
///
/// # Panics
/// If the driver fails it, or there is no such case.
pub async fn run(case: &str, harness: impl Harness<dyn QueueDriver>) {
    suite::run(&CASES, case, harness).await;
}

static CASES: [&[(&str, Case<dyn QueueDriver>)]; 2] =
    [crate::__queue_cases!(portable @table), crate::__queue_cases!(networked @table)];

/// Checks that the driver's guarantees are those of a job queue, and call for exactly these `groups`.
///
/// # Panics
/// If they do not.
pub async fn check_groups(groups: &[&str], harness: impl Harness<dyn QueueDriver>) {
    let stage = Stage::new(harness);
    let declared = stage.connect(&Setup::default()).await.expect("cannot connect").guarantees();
    stage.assert_networked(groups.contains(&"networked"), declared);

    let Guarantees { acceptance, redelivery, distribution, overflow, shutdown, .. } =
        Guarantees::QUEUE;
    let required =
        Guarantees { acceptance, redelivery, distribution, overflow, shutdown, ..declared };
    assert_eq!(declared, required, "every job queue stores, redelivers, competes and releases");
    assert_ne!(declared.retention, Retention::None, "every job queue retains");
}
