//! The exchanges and queues behind one job queue. This is a stored format: RabbitMQ refuses to
//! declare a queue again with other arguments.
//!
//! RabbitMQ expires only the head of a queue, so a wait is prompt only where every message waits
//! equally long. A delay is therefore split into powers of two, with a queue for each. A job passes
//! through its steps from the longest to the shortest, and its headers say what follows each one.

use std::time::Duration;

use tidewire_core::{driver::Prefix, name::QueueName};

use crate::topology::{Arguments, Declaration, Destination};

/// The shortest step. With 28 doublings it reaches past a year.
const TICK_MS: u64 = 125;
const READY: &str = "ready";
const DEAD: &str = "dead";
/// The key of a second binding that routes as the first does, since a headers exchange ignores keys.
/// A broker on Mnesia can lose its newest binding in a crash, after confirming it, but writes it out
/// with the next. Without a way onward, jobs would stay in their step and block it.
const SPARE: &str = "spare";

/// Where a job is put.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Place {
    /// The job queue, after this many ticks.
    Queue {
        ticks: u64,
    },
    Dead,
}

impl Place {
    pub(super) const NOW: Self = Self::Queue { ticks: 0 };

    /// Rounded up, so that no job is early.
    pub(super) fn after(delay: Duration) -> Self {
        let ticks = delay.as_nanos().div_ceil(u128::from(TICK_MS) * 1_000_000);
        Self::Queue { ticks: u32::try_from(ticks).unwrap_or(u32::MAX).into() }
    }

    /// Each step of the delay, in order, with the one that follows it.
    fn hops(self) -> impl Iterator<Item = (Step, Option<Step>)> {
        let longest = |ticks: u64| ticks.checked_ilog2().map(|power| 1 << power);
        let mut rest = if let Self::Queue { ticks } = self { ticks } else { 0 };
        std::iter::from_fn(move || {
            let step = longest(rest)?;
            rest -= step;
            Some((Step(step * TICK_MS), longest(rest).map(|next| Step(next * TICK_MS))))
        })
    }

    /// The routing key that leads here.
    pub(super) fn key(self) -> String {
        match self {
            Self::Dead => DEAD.into(),
            Self::Queue { .. } => Step::key(self.hops().next().map(|(first, _)| first)),
        }
    }

    /// The headers that lead a job from each step to the next.
    pub(super) fn headers(self) -> Arguments {
        self.hops().fold(Arguments::default(), |headers, (step, next)| step.lead(next, headers))
    }
}

/// A wait of this many milliseconds.
#[derive(Clone, Copy)]
struct Step(u64);

impl Step {
    fn key(step: Option<Self>) -> String {
        step.map_or_else(|| READY.into(), |Self(ms)| format!("{ms}ms"))
    }

    fn lead(self, next: Option<Self>, headers: Arguments) -> Arguments {
        headers.text(format!("tidewire-after-{}ms", self.0), Self::key(next))
    }
}

/// The names of one job queue's parts.
#[derive(Debug)]
pub(super) struct Layout {
    /// The queue of due jobs, and the exchange through which everything is published.
    pub(super) jobs: String,
    pub(super) dead: String,
    /// An exclusive queue, held by whoever is going through the dead letters.
    pub(super) lock: String,
    delays: String,
}

impl Layout {
    pub(super) fn new(prefix: &Prefix, queue: &QueueName) -> Self {
        let name = |part| format!("{}tidewire.{part}.{queue}", prefix.as_str());
        Self { jobs: name("jobs"), dead: name("dead"), lock: name("lock"), delays: name("delay") }
    }

    /// All that must exist before a job is put in `place`.
    pub(super) fn declarations(&self, place: Place) -> Vec<Declaration> {
        let Self { jobs, dead, .. } = self;
        let arguments = dead_lettering(jobs, DEAD).number("x-consumer-timeout", 7 * 86_400_000);
        let mut needed = vec![
            Declaration::Exchange { name: jobs.clone(), kind: "direct" },
            Declaration::QuorumQueue { name: dead.clone(), arguments: lossless() },
            Declaration::binding(jobs, DEAD, dead),
            Declaration::QuorumQueue { name: jobs.clone(), arguments },
            Declaration::binding(jobs, READY, jobs),
        ];
        // From the last step to the first, so that none leads to one that is not there yet.
        for (step, next) in place.hops().collect::<Vec<_>>().into_iter().rev() {
            let name = self.step(step);
            let arguments = dead_lettering(&name, READY).number("x-message-ttl", step.0);
            let onward = |key: &str| Declaration::Binding {
                exchange: name.clone(),
                // Going through the exchange keeps this binding when the queue is made anew.
                to: next.map_or_else(
                    || Destination::Exchange(jobs.clone()),
                    |next| Destination::Queue(self.step(next)),
                ),
                key: key.into(),
                arguments: step.lead(next, Arguments::default().text("x-match", "all")),
            };
            needed.extend([
                Declaration::Exchange { name: name.clone(), kind: "headers" },
                onward(""),
                onward(SPARE),
                Declaration::QuorumQueue { name: name.clone(), arguments },
                Declaration::binding(jobs, &Step::key(Some(step)), &name),
            ]);
        }
        needed
    }

    /// The name of a step's queue, and of the exchange that it expires into.
    fn step(&self, step: Step) -> String {
        format!("{}.{}ms", self.delays, step.0)
    }
}

/// Keeps a queue from discarding anything, also under a policy that limits its length.
fn lossless() -> Arguments {
    // RabbitMQ 4 takes -1 for no limit, but RabbitMQ 3 would then drop at the first redelivery.
    Arguments::default().text("x-overflow", "reject-publish").number("x-delivery-limit", i32::MAX)
}

/// Sends what expires to `exchange`, and keeps it until the next queue has confirmed it.
fn dead_lettering(exchange: &str, key: &str) -> Arguments {
    lossless()
        .text("x-dead-letter-strategy", "at-least-once")
        .text("x-dead-letter-exchange", exchange)
        .text("x-dead-letter-routing-key", key)
}

#[cfg(test)]
mod tests {
    use tidewire_core::driver::Guarantees;

    use super::*;

    fn steps(delay: Duration) -> Vec<u64> {
        Place::after(delay).hops().map(|(step, _)| step.0).collect()
    }

    #[test]
    fn the_steps_of_a_delay_are_never_short_and_less_than_a_tick_over() {
        assert_eq!(Place::after(Duration::ZERO), Place::NOW);
        assert_eq!(steps(Duration::from_nanos(1)), [125]);
        assert_eq!(steps(Duration::from_secs(5)), [4000, 1000]);
        for ms in (0..40).map(|power| 3u64.pow(power % 23) + u64::from(power)) {
            let total: u64 = steps(Duration::from_millis(ms)).iter().sum();
            assert!((ms..ms + TICK_MS).contains(&total), "{ms} became {total}");
        }
    }

    #[test]
    fn the_longest_delay_needs_at_most_28_queues() {
        assert_eq!(steps(Guarantees::QUEUE.max_delay)[0], TICK_MS << 27);
    }

    #[test]
    fn a_job_without_a_delay_needs_no_queue_for_one() {
        let layout = Layout::new(&Prefix::default(), &QueueName::DEFAULT);
        let queues = |place| {
            let all = layout.declarations(place).into_iter();
            all.filter(|one| matches!(one, Declaration::QuorumQueue { .. })).count()
        };
        assert_eq!(queues(Place::NOW), 2);
        assert_eq!(queues(Place::after(Duration::from_secs(5))), 4);
    }
}
