//! Each listener runs once for each message that it matches, and for no other.

use tidewire_core::driver::Driver;

use super::{Stage, peer::numbered};
use crate::suite::Outcome;

const NAMES: [&str; 9] = ["a", "a.b", "a.c", "a.b.c", "a.b.c.d", "a.x.c", "ab", "A.b", "z.b"];

/// Each pattern, and those of [`NAMES`] that it matches.
const TABLE: [(&str, &[&str]); 9] = [
    ("a.b", &["a.b"]),
    ("*", &["a", "ab"]),
    ("a.*", &["a.b", "a.c"]),
    ("*.b", &["a.b", "A.b", "z.b"]),
    ("a.*.c", &["a.b.c", "a.x.c"]),
    ("a.#", &["a", "a.b", "a.c", "a.b.c", "a.b.c.d", "a.x.c"]),
    ("a.*.#", &["a.b", "a.c", "a.b.c", "a.b.c.d", "a.x.c"]),
    ("*.b.#", &["a.b", "a.b.c", "a.b.c.d", "A.b", "z.b"]),
    ("#", &NAMES),
];

/// Publishes each of [`NAMES`], and checks the listeners of these rows of [`TABLE`].
async fn check_rows(stage: &Stage, rows: &[(&str, &[&str])]) -> Outcome {
    let peer = stage.peer().await?;
    let listeners: Vec<_> = rows.iter().map(|(pattern, _)| peer.record(pattern)).collect();
    let _running = peer.start().await?;
    peer.send_all(NAMES.map(|name| numbered(name, 0))).await?;
    for (heard, (_, matches)) in listeners.iter().zip(rows) {
        heard.reach(matches.len()).await?;
    }
    peer.fence().await?;
    for (heard, (pattern, matches)) in listeners.iter().zip(rows) {
        let all = heard.all();
        let mut names: Vec<_> = all.iter().map(|message| message.name().as_str()).collect();
        names.sort_by_key(|name| NAMES.iter().position(|known| known == name));
        assert_eq!(names, *matches, "the deliveries to `{pattern}`");
    }
    Ok(())
}

/// Alone, so that no wider subscription makes up for a pattern that is translated wrongly.
pub(super) async fn each_pattern_alone_follows_the_wildcard_table(stage: Stage) -> Outcome {
    for row in TABLE {
        check_rows(&stage.elsewhere(), &[row]).await?;
    }
    Ok(())
}

pub(super) async fn all_patterns_together_follow_the_wildcard_table(stage: Stage) -> Outcome {
    check_rows(&stage, &TABLE).await
}

pub(super) async fn a_listener_sees_its_own_messages_under_their_concrete_names(
    stage: Stage,
) -> Outcome {
    check_rows(&stage, &[("a.b", &["a.b"]), ("A.b", &["A.b"]), ("*.*.c", &["a.b.c", "a.x.c"])])
        .await
}

pub(super) async fn overlapping_patterns_run_each_listener_once(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let listeners = ["a.b.c", "a.*.c", "a.b.*", "a.b.c", "a.b.c.#"].map(|each| peer.record(each));
    let _running = peer.start().await?;
    peer.send("a.b.c", 0).await?;
    peer.send("a.b.c", 0).await?;
    for heard in &listeners {
        peer.exactly(heard, 2).await?;
    }
    Ok(())
}

pub(super) async fn the_widest_pattern_shows_no_plumbing(stage: Stage) -> Outcome {
    let (peer, other) = (stage.peer().await?, stage.peer().await?);
    let everything = peer.record("#");
    let running = peer.start().await?;
    for client in [&peer, &other] {
        client.driver.ping().await?;
        client.send("real", 0).await?;
    }
    peer.record("added.later").registration.ready().await?;
    peer.exactly(&everything, 2).await?;
    let health = running.health();
    assert_eq!((health.failed, health.dropped, health.malformed), (0, 0, 0), "{health:?}");
    Ok(())
}

pub(super) async fn a_listener_added_while_running_hears_the_next_message(stage: Stage) -> Outcome {
    let (sender, receiver) = (stage.peer().await?, stage.peer().await?);
    let _running = receiver.start().await?;
    for round in 0..stage.messages() / 20 {
        let heard = receiver.record(&format!("round{round}.*"));
        heard.registration.ready().await?;
        sender.send(&format!("round{round}.first"), round).await?;
        heard.reach(1).await?;
    }
    Ok(())
}

pub(super) async fn removing_a_listener_leaves_the_others(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let (wide, twin) = (peer.record("a.#"), peer.record("a.b"));
    let kept = [peer.record("a.b"), peer.record("*.b")];
    let _running = peer.start().await?;
    peer.send("a.b", 0).await?;
    peer.exactly(&twin, 1).await?;

    wide.registration.unsubscribe();
    twin.registration.unsubscribe();
    // Once this one is ready, the broker has the removals too.
    peer.record("unrelated").registration.ready().await?;
    peer.send("a.b", 1).await?;
    for heard in &kept {
        peer.exactly(heard, 2).await?;
    }
    assert_eq!((wide.len(), twin.len()), (1, 1), "a removed listener ran");
    Ok(())
}

pub(super) async fn a_pattern_can_be_removed_and_added_again(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let _running = peer.start().await?;
    for round in 0..3 {
        let heard = peer.record("a.*");
        heard.registration.ready().await?;
        peer.send("a.b", round).await?;
        peer.exactly(&heard, 1).await?;
        heard.registration.unsubscribe();
        peer.record(&format!("unrelated{round}")).registration.ready().await?;
    }
    Ok(())
}

pub(super) async fn listeners_changing_under_load_never_disturb_a_steady_one(
    stage: Stage,
) -> Outcome {
    const CHANGES: [&str; 6] = ["a.#", "a.b.c", "*.b.*", "#", "a.*.c", "a.b.*"];
    let (sender, receiver) = (stage.peer().await?, stage.peer().await?);
    // The oldest subscription goes first, while its copies are the ones that are kept.
    let mut passing = receiver.record("a.b.#");
    let steady = receiver.record("a.*.c");
    let _running = receiver.start().await?;

    let burst = stage.messages() / 12;
    for (round, pattern) in CHANGES.iter().cycle().take(12).enumerate() {
        let change = async {
            steady.reach((round * burst).saturating_sub(burst / 2)).await?;
            passing.registration.unsubscribe();
            passing = receiver.record(pattern);
            Outcome::Ok(passing.registration.ready().await?)
        };
        let sending = sender.send_range("a.b.c", round * burst..(round + 1) * burst);
        let (sent, changed) = tokio::join!(sending, change);
        sent?;
        changed?;
    }
    steady.reach_distinct(12 * burst).await?;
    receiver.exactly(&steady, 12 * burst).await?;
    Ok(())
}

/// Even where messages are retained, one that a running consumer has no listener for is a success.
pub(super) async fn a_message_that_matches_no_listener_is_gone(stage: Stage) -> Outcome {
    let stage = stage.with_short_leases();
    let peer = stage.peer().await?;
    let early = peer.record("early");
    let _running = peer.start().await?;
    peer.send_all([numbered("late", 0), numbered("early", 0)]).await?;
    peer.exactly(&early, 1).await?;
    if peer.guarantees.redelivery {
        peer.driver.settled.reach(3).await?;
    }

    let late = peer.record("late");
    late.registration.ready().await?;
    if peer.guarantees.redelivery {
        stage.outlast_lease().await;
    }
    peer.send("late", 1).await?;
    assert_eq!(peer.exactly(&late, 1).await?, [numbered("late", 1)]);
    Ok(())
}
