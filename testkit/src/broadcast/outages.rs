//! Links that are cut, refused or silent: delivery resumes, and every publish tells the truth.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use futures_util::future::join_all;
use tidewire::{
    Running,
    events::{Disconnected, Reconnected},
};
use tidewire_core::{
    ErrorKind,
    driver::{Driver, Retention},
};
use tokio::time::timeout;

use super::{
    Stage,
    connections::confirms,
    peer::{Heard, Peer, numbered},
    publishing::Payloads,
};
use crate::suite::{Log, Outcome, Setup, eventually, within};

/// Publishes probes until a new one is heard. Those that are sent too early may fail or be lost.
async fn probe(sender: &Peer, probes: &Heard) -> Result<(), String> {
    static SENT: AtomicUsize = AtomicUsize::new(0);
    let next = || SENT.fetch_add(1, Ordering::Relaxed);
    let first = next();
    within("delivery to resume", async {
        while !probes.numbers().iter().any(|&probe| probe > first) {
            let before = probes.len();
            if let Err(error) = sender.send("probe", next()).await {
                assert!(error.is_retryable(), "an outage gave {error:?}");
            }
            drop(timeout(Duration::from_millis(500), probes.reach(before + 1)).await);
        }
    })
    .await
}

/// Waits until a consumer whose link was broken has all of its subscriptions again.
async fn resumed(sender: &Peer, probes: &Heard, running: &Running) -> Result<(), String> {
    probe(sender, probes).await?;
    eventually("the consumer to be connected", || running.health().connected).await
}

pub(super) async fn an_outage_is_reported_and_retention_is_as_declared(stage: Stage) -> Outcome {
    let stage = stage.with_short_leases();
    let proxy = stage.proxy().await?;
    let (sender, receiver) = (stage.peer().await?, stage.peer_with(Setup::through(&proxy)).await?);
    let down = Log::<Disconnected>::of_events(&receiver.events);
    let up = Log::<Reconnected>::of_events(&receiver.events);
    let heard = receiver.record("news");
    let running = receiver.start().await?;

    proxy.refuse();
    down.reach(1).await?;
    assert!(!running.health().connected);
    sender.send("news", 0).await?;
    sender.driver.ping().await?;
    proxy.restore();
    up.reach(1).await?;
    assert!(running.health().reconnects >= 1);

    sender.send("news", 1).await?;
    heard.reach_number(1).await?;
    match sender.guarantees.retention {
        Retention::None => assert_eq!(heard.numbers(), [1], "nothing should be retained"),
        Retention::Process | Retention::Broker => heard.reach_number(0).await?,
    }
    Ok(())
}

pub(super) async fn exactly_the_current_listeners_hear_after_each_cut(stage: Stage) -> Outcome {
    let stage = stage.with_short_leases();
    let proxy = stage.proxy().await?;
    let (sender, receiver) = (stage.peer().await?, stage.peer_with(Setup::through(&proxy)).await?);
    let down = Log::<Disconnected>::of_events(&receiver.events);
    let (probes, removed) = (receiver.record("probe"), receiver.record("a.#"));
    let steady = receiver.record("a.*");
    let running = receiver.start().await?;

    proxy.cut();
    resumed(&sender, &probes, &running).await?;
    sender.send("a.b", 0).await?;
    removed.reach(1).await?;
    steady.reach(1).await?;
    settled(&receiver, probes.len() + 1).await?;

    let outages = down.len();
    proxy.refuse();
    down.reach(outages + 1).await?;
    removed.registration.unsubscribe();
    let added = receiver.record("*.b");
    proxy.restore();
    added.registration.ready().await?;
    resumed(&sender, &probes, &running).await?;
    sender.send_all([numbered("a.b", 1), numbered("z.b", 2)]).await?;
    steady.reach(2).await?;
    added.reach(2).await?;
    settled(&receiver, probes.len() + 3).await?;

    proxy.cut();
    resumed(&sender, &probes, &running).await?;
    sender.send("a.b", 3).await?;
    receiver.exactly(&steady, 3).await?;
    receiver.exactly(&added, 3).await?;
    assert_eq!(removed.numbers(), [0], "a removed listener ran");
    Ok(())
}

/// Waits for `count` settlements, where there are any: a cut before one would rightly repeat it.
async fn settled(peer: &Peer, count: usize) -> Result<(), String> {
    if peer.guarantees.redelivery {
        peer.driver.settled.reach(count).await?;
    }
    Ok(())
}

/// The old connections stay open and silent for good, so only a timeout can reveal the loss.
pub(super) async fn both_directions_recover_from_a_silent_link(stage: Stage) -> Outcome {
    let stage = stage.with_short_leases();
    let proxy = stage.proxy().await?;
    let sender = stage.peer_with(Setup::impatient(&proxy)).await?;
    let receiver = stage.peer_with(Setup::through(&proxy)).await?;
    let probes = receiver.record("probe");
    let running = receiver.start().await?;
    probe(&sender, &probes).await?;

    proxy.black_hole();
    proxy.restore();
    Ok(resumed(&sender, &probes, &running).await?)
}

pub(super) async fn a_publish_that_is_refused_as_unsent_never_arrives(stage: Stage) -> Outcome {
    let proxy = stage.proxy().await?;
    let (sender, receiver) =
        (stage.peer_with(Setup::impatient(&proxy)).await?, stage.peer().await?);
    let (probes, heard) = (receiver.record("probe"), receiver.record("refused"));
    let _running = receiver.start().await?;

    proxy.refuse();
    let pinged = within("the ping to fail", sender.driver.ping()).await?;
    assert!(pinged.is_err_and(|error| error.is_retryable()), "a ping needs the broker");
    let result = within("the publish's deadline", sender.send("refused", 0)).await?;
    proxy.restore();
    probe(&sender, &probes).await?;
    receiver.fence().await?;

    match result.map_err(|error| error.kind()) {
        Ok(()) => assert!(!confirms(sender.guarantees), "no broker can have confirmed it"),
        Err(ErrorKind::Unavailable | ErrorKind::Timeout) => {
            assert_eq!(heard.len(), 0, "it arrived")
        }
        Err(kind) => assert_eq!(kind, ErrorKind::OutcomeUnknown),
    }
    Ok(())
}

pub(super) async fn publishes_that_pile_up_in_an_outage_go_out_after_it(stage: Stage) -> Outcome {
    let proxy = stage.proxy().await?;
    let (sender, receiver) = (stage.peer_with(Setup::through(&proxy)).await?, stage.peer().await?);
    let (probes, heard) = (receiver.record("probe"), receiver.record("piled"));
    let _running = receiver.start().await?;

    proxy.refuse();
    // Failing shows that the driver knows of the loss, so nothing is written to the old connection.
    drop(within("the ping to fail", sender.driver.ping()).await?);
    let attempts = proxy.connections();
    let sending = join_all((0..stage.messages()).map(|number| sender.send("piled", number)));
    let healing = async {
        let tried = eventually("an attempt to reconnect", || proxy.connections() > attempts).await;
        proxy.restore();
        tried
    };
    let (results, tried) = tokio::join!(biased; sending, healing);
    tried?;

    let mut accepted = Vec::new();
    for (number, result) in results.into_iter().enumerate() {
        match result {
            Ok(()) => accepted.push(number),
            Err(error) => assert_eq!(error.kind(), ErrorKind::OutcomeUnknown, "{error}"),
        }
    }
    probe(&sender, &probes).await?;
    if confirms(sender.guarantees) {
        heard.reach_distinct(accepted.len()).await?;
        for number in accepted {
            heard.reach_number(number).await?;
        }
    }
    Ok(())
}

pub(super) async fn acceptance_without_a_reply_is_as_declared(stage: Stage) -> Outcome {
    let proxy = stage.proxy().await?;
    let (sender, receiver) =
        (stage.peer_with(Setup::impatient(&proxy)).await?, stage.peer().await?);
    let (probes, heard) = (receiver.record("probe"), receiver.record("unanswered"));
    let _running = receiver.start().await?;
    probe(&sender, &probes).await?;

    proxy.withhold_replies();
    let result = within("the publish's deadline", sender.send("unanswered", 0)).await?;
    let due = if confirms(sender.guarantees) { Err(ErrorKind::OutcomeUnknown) } else { Ok(()) };
    assert_eq!(result.map_err(|error| error.kind()), due);
    Ok(heard.reach_number(0).await?)
}

pub(super) async fn resending_after_a_lost_reply_is_as_declared(stage: Stage) -> Outcome {
    let proxy = stage.proxy().await?;
    let (sender, receiver) = (stage.peer_with(Setup::through(&proxy)).await?, stage.peer().await?);
    let (probes, heard) = (receiver.record("probe"), receiver.record("unanswered"));
    let _running = receiver.start().await?;
    probe(&sender, &probes).await?;

    proxy.withhold_replies();
    let cutting = async {
        let arrived = heard.reach(1).await;
        proxy.restore();
        proxy.cut();
        arrived
    };
    let (result, arrived) = tokio::join!(sender.send("unanswered", 0), cutting);
    arrived?;
    let guarantees = sender.guarantees;
    let unknown = confirms(guarantees) && !guarantees.resends;
    let due = if unknown { Err(ErrorKind::OutcomeUnknown) } else { Ok(()) };
    assert_eq!(result.map_err(|error| error.kind()), due);

    probe(&sender, &probes).await?;
    if !(guarantees.resends && guarantees.duplicates) {
        receiver.exactly(&heard, 1).await?;
    }
    Ok(())
}

pub(super) async fn publishes_that_time_out_leave_nothing_behind(stage: Stage) -> Outcome {
    let proxy = stage.proxy().await?;
    let sender = stage.peer_with(Setup::impatient(&proxy)).await?;
    let payloads = Payloads::default();

    proxy.black_hole();
    let count = stage.messages() * 50;
    let sending = (0..count).map(|_| sender.publisher.send(payloads.message("lost")));
    for result in within("every deadline", join_all(sending)).await? {
        match result {
            Ok(()) => assert!(!confirms(sender.guarantees), "no broker can have confirmed it"),
            Err(error) => assert!(error.is_retryable(), "an outage gave {error:?}"),
        }
    }
    Ok(payloads.all_freed().await?)
}
