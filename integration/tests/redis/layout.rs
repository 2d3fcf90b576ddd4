//! What a queue stores. Later releases must still read all of it.

use std::time::Duration;

use tidewire_core::driver::{DeadAction, DeadJob, Selection, Settlement};
use tidewire_integration::{
    Tap,
    direct::{QUEUE, deadline, job},
};

use crate::fixture::Fixture;

async fn entries(redis: &Fixture, part: &str) -> Vec<Vec<String>> {
    let all: Vec<(String, Vec<String>)> = redis.run(&["XRANGE", &redis.key(part), "-", "+"]).await;
    all.into_iter().map(|(_, fields)| fields).collect()
}

async fn server_millis(redis: &Fixture) -> u64 {
    let (seconds, micros): (u64, u64) = redis.run(&["TIME"]).await;
    seconds * 1000 + micros / 1000
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn jobs_are_written_in_the_documented_layout() {
    let redis = Fixture::shared().await;
    let queue = redis.queue().await;
    let (hour, before) = (Duration::from_hours(1), server_millis(&redis).await);
    let batch = [job("now", Duration::ZERO), job("later", hour), job("later", hour)];
    queue.enqueue(&batch, deadline()).await.unwrap();
    let due = before + 3_600_000..=server_millis(&redis).await + 3_600_001;

    assert_eq!(entries(&redis, "ready").await, [["job", "now"]]);
    let delayed: Vec<(String, u64)> =
        redis.run(&["ZRANGE", &redis.key("delayed"), "0", "-1", "WITHSCORES"]).await;
    assert_eq!(delayed.len(), 2, "equal jobs must not merge");
    for (member, score) in delayed {
        let (token, body) = member.split_at(32);
        assert!(token.bytes().all(|byte| byte.is_ascii_hexdigit()) && body == ":later", "{member}");
        assert!(due.contains(&score), "{score} is outside {due:?}");
    }

    let mut tap = Tap::work(&*queue).await.unwrap();
    let (lease, body) = tap.fetch().await;
    let pending: Vec<(String, String, u64, u64)> =
        redis.run(&["XPENDING", &redis.key("ready"), "workers", "-", "+", "9"]).await;
    assert!(pending.len() == 1 && pending[0].1.ends_with(":600000"), "{pending:?}");

    let dead = DeadJob { id: "j-1".into(), body, reason: "it failed".into() };
    tap.leases().settle(&[(lease.id, Settlement::Bury(dead))]).await.unwrap();
    assert_eq!(entries(&redis, "dead").await, [["id", "j-1", "reason", "it failed", "job", "now"]]);
    let keys: Vec<String> = redis.run(&["KEYS", &format!("{}*", redis.prefix)]).await;
    assert_eq!(keys.len(), 3, "{keys:?}");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn jobs_are_read_from_the_documented_layout() {
    let redis = Fixture::shared().await;
    let member = "0123456789abcdef0123456789abcdef:delayed";
    redis.run::<()>(&["XADD", &redis.key("ready"), "*", "note", "x", "job", "ready"]).await;
    redis.run::<()>(&["ZADD", &redis.key("delayed"), "1700000000000", member]).await;
    let letter = ["XADD", &redis.key("dead"), "*", "id", "j-1", "reason", "why", "job", "dead"];
    redis.run::<()>(&letter).await;

    let queue = redis.queue().await;
    let dead = DeadJob { id: "j-1".into(), body: "dead".into(), reason: "why".into() };
    assert_eq!(queue.dead_letters(&QUEUE, 9).await.unwrap(), [dead]);
    queue.take_dead(&QUEUE, &Selection::All, DeadAction::Requeue).await.unwrap();
    let mut tap = Tap::work(&*queue).await.unwrap();
    for expected in ["ready", "dead", "delayed"] {
        assert_eq!(tap.fetch().await.1, expected);
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn an_entry_with_other_fields_is_handed_over_and_not_dropped() {
    let redis = Fixture::shared().await;
    redis.run::<()>(&["XADD", &redis.key("ready"), "*", "data", "theirs"]).await;
    assert_eq!(Tap::work(&*redis.queue().await).await.unwrap().fetch().await.1, "theirs");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_database_keeps_its_queues_apart() {
    let redis = Fixture::shared().await;
    let queue = redis.builder().database(3).connect_queue().await.unwrap();
    queue.enqueue(&[job("1", Duration::ZERO)], deadline()).await.unwrap();
    assert_eq!(redis.counts().await, [0, 0, 0]);
    redis.run::<()>(&["SELECT", "3"]).await;
    assert_eq!(redis.counts().await, [1, 0, 0]);
    assert_eq!(Tap::work(&*queue).await.unwrap().fetch().await.1, "1");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn finished_jobs_free_their_space() {
    const JOBS: usize = 9000;
    let redis = Fixture::shared().await;
    let queue = redis.queue().await;
    queue.enqueue(&vec![job("x".repeat(100), Duration::ZERO); JOBS], deadline()).await.unwrap();
    let mut tap = Tap::work(&*queue).await.unwrap();
    tap.want(JOBS);
    let mut done = Vec::new();
    for _ in 0..JOBS {
        done.push((tap.job().await.0.id, Settlement::Complete));
    }
    // More than Lua can pass to one command.
    tap.leases().settle(&done).await.unwrap();
    assert_eq!(redis.counts().await, [0, 0, 0]);
    let bytes: usize = redis.run(&["MEMORY", "USAGE", &redis.key("ready"), "SAMPLES", "0"]).await;
    assert!(bytes < 16 << 10, "{bytes} bytes are left");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn dead_letters_are_listed_and_selected_across_pages() {
    let redis = Fixture::shared().await;
    let ids: Vec<_> = (0..100).map(|id| id.to_string()).collect();
    for id in &ids {
        redis
            .run::<()>(&["XADD", &redis.key("dead"), "*", "id", id, "reason", "", "job", id])
            .await;
    }
    let queue = redis.queue().await;
    let listed = queue.dead_letters(&QUEUE, 70).await.unwrap();
    assert_eq!(listed.into_iter().map(|dead| dead.id).collect::<Vec<_>>(), ids[..70]);

    let some = Selection::Ids(["0", "99", "absent"].map(String::from).into());
    assert_eq!(queue.take_dead(&QUEUE, &some, DeadAction::Requeue).await.unwrap(), 2);
    assert_eq!(queue.take_dead(&QUEUE, &Selection::All, DeadAction::Discard).await.unwrap(), 98);
    assert_eq!(entries(&redis, "ready").await, [["job", "0"], ["job", "99"]]);
    assert_eq!(redis.counts().await, [2, 0, 0]);
}
