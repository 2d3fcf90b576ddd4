//! Proves the suites. Each test runs one case twice: it passes a sound driver, and fails the same
//! driver with one fault, for the reason given. Time is paused, so a wait in vain takes none.

mod broadcast;
mod queue;
mod wrapper;

use std::sync::Arc;

use tidewire::{Driver, queue::QueueDriver};
use tidewire_testkit::Client;

use self::wrapper::{Fault, Faulty, SOUND};
use crate::InProcess;

async fn assert_caught<F>(run: impl Fn(Fault) -> F, fault: Fault, complaint: &str)
where
    F: Future<Output = ()> + Send + 'static,
{
    run(SOUND).await;
    let failure =
        tokio::spawn(run(fault)).await.expect_err("the fault went unnoticed").into_panic();
    let text = failure.downcast_ref::<String>().map(String::as_str);
    let text = text.or(failure.downcast_ref::<&str>().copied()).unwrap_or_default();
    assert!(text.contains(complaint), "the case failed for another reason: {text}");
}

async fn broadcast_case(sound: fn(&Client) -> Arc<dyn Driver>, case: &str, fault: Fault) {
    let open = move |client: &Client| Arc::new(Faulty(sound(client), fault)) as Arc<dyn Driver>;
    tidewire_testkit::broadcast::run(case, InProcess::new(open)).await;
}

async fn queue_case(sound: fn(&Client) -> Arc<dyn QueueDriver>, case: &str, fault: Fault) {
    let open =
        move |client: &Client| Arc::new(Faulty(sound(client), fault)) as Arc<dyn QueueDriver>;
    tidewire_testkit::queue::run(case, InProcess::new(open)).await;
}

/// One test for each `name: driver with fault => case says complaint;`.
macro_rules! proofs {
    ($run:ident; $($name:ident: $sound:ident with $fault:expr => $case:ident says $complaint:literal;)*) => {$(
        #[tokio::test(start_paused = true)]
        async fn $name() {
            let run = |fault| super::$run(crate::$sound, stringify!($case), fault);
            super::assert_caught(run, $fault, $complaint).await;
        }
    )*};
}
use proofs;
