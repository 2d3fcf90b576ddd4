use std::time::Duration;

use tidewire_core::{
    Bytes,
    consumer::Leased,
    driver::{DeadAction, DeadJob, Lease, NewJob, Selection, Settlement},
    name::QueueName,
};

use super::wrapper::{Duty, Fault, SOUND};

fn delay_in_whole_seconds(job: NewJob) -> NewJob {
    NewJob { delay: Duration::from_secs(job.delay.as_secs()), ..job }
}

fn delay_in_32_bits(job: NewJob) -> NewJob {
    NewJob {
        delay: Duration::from_millis(u32::try_from(job.delay.as_millis()).unwrap_or(0).into()),
        ..job
    }
}

fn queue_in_lower_case(job: NewJob) -> NewJob {
    let queue = QueueName::parse(&job.queue.as_str().to_lowercase()).expect("it is still a name");
    NewJob { queue, ..job }
}

fn retry_at_once(settlement: Settlement) -> Option<Settlement> {
    Some(match settlement {
        Settlement::Retry { body, .. } => Settlement::Retry { body, delay: Duration::ZERO },
        other => other,
    })
}

fn never_abandoned(Leased { lease, message }: Leased) -> Leased {
    Leased { lease: Lease { abandoned: 0, ..lease }, message }
}

fn always_abandoned(Leased { lease, message }: Leased) -> Leased {
    Leased { lease: Lease { abandoned: lease.abandoned + 1, ..lease }, message }
}

fn trimmed(dead: DeadJob) -> DeadJob {
    DeadJob { body: Bytes::copy_from_slice(dead.body.trim_ascii()), ..dead }
}

super::proofs! { queue_case;
    rounding_a_delay_down_is_caught:
        memory_queue with Fault { enqueues: delay_in_whole_seconds, ..SOUND }
        => a_delayed_job_runs_once_and_never_early says "early";
    overflowing_a_delay_is_caught:
        memory_queue with Fault { enqueues: delay_in_32_bits, ..SOUND }
        => the_delay_limit_is_exact says "the longest delay ended early";
    mixing_queues_is_caught:
        memory_queue with Fault { enqueues: queue_in_lower_case, ..SOUND }
        => queues_with_similar_names_stay_apart says "a job of another queue ran";
    fetching_everything_is_caught:
        memory_queue with Fault { fetches: |_| usize::MAX, ..SOUND }
        => a_stuck_worker_leaves_most_of_a_backlog_to_others says "different jobs";
    losing_a_retry_is_caught:
        memory_queue with Fault { settles: |_| Some(Settlement::Complete), ..SOUND }
        => a_failed_job_is_retried_under_its_id_until_it_succeeds says "gave up waiting for 3 runs";
    ignoring_the_backoff_is_caught:
        memory_queue with Fault { settles: retry_at_once, ..SOUND }
        => a_retry_waits_for_its_backoff says "a back-off of";
    losing_a_dead_letter_is_caught:
        memory_queue with Fault { settles: |_| Some(Settlement::Complete), ..SOUND }
        => a_permanent_failure_dies_at_once_with_its_reason says "gave up waiting for 1 dead letters";
    never_settling_is_caught:
        memory_queue with Fault { settles: |_| None, ..SOUND }
        => a_settled_job_is_neither_renewed_nor_delivered_again says "came again";
    never_renewing_is_caught:
        memory_queue with Fault { omits: Some(Duty::Renew), ..SOUND }
        => leases_are_renewed_while_jobs_run_or_wait says "came again";
    never_releasing_is_caught:
        memory_queue with Fault { omits: Some(Duty::Release), ..SOUND }
        => shutdown_returns_unstarted_jobs_at_once says "gave up waiting for 19 runs";
    forgetting_crashes_is_caught:
        memory_queue with Fault { leases: never_abandoned, ..SOUND }
        => a_job_that_keeps_killing_its_worker_dies_alone says "still not a dead letter";
    counting_every_delivery_as_abandoned_is_caught:
        memory_queue with Fault { leases: always_abandoned, ..SOUND }
        => only_deliveries_that_were_dropped_count_as_abandoned says "counted as abandoned";
    listing_one_page_is_caught:
        memory_queue with Fault { lists: |dead| dead.into_iter().take(100).collect(), ..SOUND }
        => listing_keeps_to_its_limit_and_removes_nothing says "gave up waiting for 500 dead letters";
    altering_a_dead_letter_is_caught:
        memory_queue with Fault { lists: |dead| dead.into_iter().map(trimmed).collect(), ..SOUND }
        => what_is_no_job_becomes_a_dead_letter_as_it_is says "neither JSON nor a job";
    ignoring_the_selection_is_caught:
        memory_queue with Fault { takes: |_, action| (Selection::All, action), ..SOUND }
        => requeueing_by_id_takes_only_those_jobs says "the number requeued";
    discarding_in_place_of_requeueing_is_caught:
        memory_queue with Fault { takes: |which, _| (which, DeadAction::Discard), ..SOUND }
        => requeueing_all_runs_each_job_once_more says "gave up waiting for 1000 runs";
}
