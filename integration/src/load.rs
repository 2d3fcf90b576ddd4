//! Steady broadcast and job load in a process of its own, whose memory, tasks and sockets can be measured.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Process;

/// What a busy machine may add to a deadline.
const SCHEDULING: Duration = Duration::from_secs(4);

/// What the load is, and where it goes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    /// The URL for broadcast.
    pub url: String,
    /// The URL for jobs, if there are to be any.
    pub queue_url: Option<String>,
    /// Messages a second, and as many jobs, whether or not earlier ones have returned.
    pub rate: u32,
    /// The size of a message.
    pub message_size: usize,
}

/// The state of a [`Load`] at one moment.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Figures {
    /// Broadcast.
    pub messages: Flow,
    /// Jobs, all zero if there are none.
    pub jobs: Flow,
    /// Whether the consumer has its subscriptions.
    pub connected: bool,
    /// How often the consumer and the worker have subscribed again.
    pub reconnects: u64,
    /// Live Tokio tasks.
    pub tasks: u64,
    /// Open sockets.
    pub sockets: u64,
}

/// What became of messages or jobs, which are numbered from 1.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Flow {
    /// Calls made.
    pub sent: u64,
    /// Calls that succeeded.
    pub accepted: u64,
    /// Calls that failed.
    pub failed: u64,
    /// The longest call.
    pub slowest: Duration,
    /// Every current listener or handler has had this number, or a later one.
    pub reached: u64,
    /// Accepted, and not handled so far.
    pub missing: u64,
    /// Runs of a listener or handler for a number that it had already handled.
    pub duplicates: u64,
    /// Handled, although the call's error said that it was certainly not accepted.
    pub phantoms: u64,
    /// Whether the driver promises to lose nothing that it accepted.
    pub retains: bool,
    /// Whether the driver allows duplicates.
    pub may_duplicate: bool,
}

/// The `subject` example, sending and receiving. Every wait panics after two minutes.
#[derive(Debug)]
pub struct Load {
    process: Process,
    has_jobs: bool,
}

impl Load {
    /// The deadline of each publish and dispatch.
    pub const DEADLINE: Duration = Duration::from_secs(3);

    /// Patterns for [`toggle`](Self::toggle). They overlap each other and the two permanent listeners.
    pub const PATTERNS: [&str; 6] =
        ["#", "load.#", "*.orders.#", "load.orders.created", "load.*.paid", "load.users.*"];

    /// Starts the load, and waits until it flows.
    pub async fn start(plan: &Plan) -> Self {
        let argument = serde_json::to_string(plan).expect("a plan is plain data");
        let mut process = Process::example("subject", &["load", &argument]);
        process.ready().await;
        let mut load = Self { process, has_jobs: plan.queue_url.is_some() };
        load.flowing().await;
        load
    }

    /// The process, for its memory and its log.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// The state now.
    pub async fn figures(&mut self) -> Figures {
        self.process.ask("figures").await
    }

    /// Adds a listener for `pattern`, or removes the one that an earlier call added.
    pub async fn toggle(&mut self, pattern: &str) {
        self.process.ask::<Figures>(&format!("toggle {pattern}")).await;
    }

    /// Waits until the figures show `what`.
    pub async fn until(&mut self, what: &str, holds: impl Fn(&Figures) -> bool) -> Figures {
        self.process.ask_until("figures", what, holds).await
    }

    /// Waits until every listener, and the worker, has handled something sent after this call.
    pub async fn flowing(&mut self) -> Figures {
        let (before, has_jobs) = (self.figures().await, self.has_jobs);
        self.until("delivery", |now| {
            now.messages.reached > before.messages.sent
                && (!has_jobs || now.jobs.reached > before.jobs.sent)
        })
        .await
    }

    /// Stops sending, and waits until every call has returned and all that must arrive has.
    pub async fn drain(&mut self) -> Figures {
        self.process.ask::<Figures>("stop").await;
        self.until("the end of what was accepted", |now| {
            [&now.messages, &now.jobs].iter().all(|flow| {
                flow.accepted + flow.failed == flow.sent && !(flow.retains && flow.missing > 0)
            })
        })
        .await
    }

    /// Shuts the load down, and panics unless that is clean.
    pub async fn finish(self) {
        let finished = self.process.finish().await;
        assert!(finished.status.success(), "the load ended badly:\n{}", finished.stderr);
    }
}

impl Figures {
    /// The promises that were broken, by the figures of a [`drain`](Load::drain).
    pub fn broken_promises(&self) -> Vec<String> {
        let mut broken = Vec::new();
        for (what, flow) in [("messages", &self.messages), ("jobs", &self.jobs)] {
            let rules = [
                (flow.slowest > Load::DEADLINE + SCHEDULING, "a call outlasted its deadline"),
                (flow.duplicates > 0 && !flow.may_duplicate, "a listener ran twice"),
                (flow.phantoms > 0, "one that was certainly refused arrived"),
            ];
            let rules = rules.into_iter().filter(|(is_broken, _)| *is_broken);
            broken.extend(rules.map(|(_, rule)| format!("{what}: {rule}")));
        }
        broken
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "messages: {}; ", self.messages)?;
        if self.jobs.sent > 0 {
            write!(f, "jobs: {}; ", self.jobs)?;
        }
        write!(f, "{} reconnects", self.reconnects)
    }
}

impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { accepted, failed, missing, duplicates, phantoms, slowest, .. } = self;
        write!(
            f,
            "{accepted} accepted, {missing} of them lost, {duplicates} duplicates, \
             {failed} failed ({phantoms} wrongly), slowest call {slowest:.1?}"
        )
    }
}
