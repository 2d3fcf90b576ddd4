use tidewire_core::{
    Filter, Message,
    consumer::Room,
    driver::{Distribution, Guarantees, Interest, OnShutdown, Overflow, Retention, Settlement},
};

use super::wrapper::{Duty, Fault, SOUND};

fn each(batch: Vec<Message>, change: fn(&Message) -> Message) -> Vec<Message> {
    batch.iter().map(change).collect()
}

fn without_attributes(message: &Message) -> Message {
    Message::new(message.name().clone(), message.payload().clone())
}

fn as_lossy_text(message: &Message) -> Message {
    message.with_payload(String::from_utf8_lossy(message.payload()).into_owned())
}

fn with_trimmed_metadata(message: &Message) -> Message {
    let trim = |message: Message, (key, value): (_, &str)| message.with_metadata(key, value.trim());
    message.metadata().iter().try_fold(message.clone(), trim).expect("it is no longer than before")
}

fn cut_at_64_kib(message: &Message) -> Message {
    message.with_payload(message.payload().slice(..message.payload().len().min(64 << 10)))
}

fn merged(mut batch: Vec<Message>) -> Vec<Message> {
    batch.dedup();
    batch
}

fn leaked(batch: Vec<Message>) -> Vec<Message> {
    std::mem::forget(batch.clone());
    batch
}

/// As if `#` were NATS's `>`.
fn rest_as_one_or_more(interest: &Interest) -> Vec<Filter> {
    let translate = |filter: &Filter| filter.as_str().replace('#', "*.#").parse();
    interest.iter().map(translate).collect::<Result<_, _>>().expect("it is still a pattern")
}

fn copy_per_subscription(message: &Message, interest: &Interest, _: Room) -> Vec<Message> {
    vec![message.clone(); interest.iter().filter(|filter| filter.matches(message.name())).count()]
}

fn only_if_it_fits(message: &Message, _: &Interest, room: Room) -> Vec<Message> {
    Vec::from_iter((room == Room::Free).then(|| message.clone()))
}

const fn omitting(duty: Duty) -> Fault {
    Fault { omits: Some(duty), ..SOUND }
}

super::proofs! { broadcast_case;
    losing_attributes_is_caught:
        memory with Fault { publishes: |batch| each(batch, without_attributes), ..SOUND }
        => id_key_and_metadata_arrive_only_as_given says "was altered";
    treating_payloads_as_text_is_caught:
        memory with Fault { publishes: |batch| each(batch, as_lossy_text), ..SOUND }
        => binary_and_empty_payloads_round_trip says "was altered";
    trimming_metadata_is_caught:
        memory with Fault { publishes: |batch| each(batch, with_trimmed_metadata), ..SOUND }
        => awkward_text_in_attributes_stays_text says "was altered";
    overstating_the_size_limit_is_caught:
        memory with Fault { publishes: |batch| each(batch, cut_at_64_kib), ..SOUND }
        => the_size_limit_is_exact says "was altered";
    merging_equal_messages_is_caught:
        memory with Fault { publishes: merged, ..SOUND }
        => equal_messages_are_never_merged says "gave up waiting for 4 deliveries";
    reordering_a_batch_is_caught:
        memory with Fault { publishes: |batch| batch.into_iter().rev().collect(), ..SOUND }
        => order_is_as_declared says "out of order";
    leaking_publishes_is_caught:
        memory with Fault { publishes: leaked, ..SOUND }
        => cancelled_publishes_leave_nothing_behind says "to be freed";
    mistranslating_a_wildcard_is_caught:
        memory with Fault { subscribes_to: rest_as_one_or_more, ..SOUND }
        => each_pattern_alone_follows_the_wildcard_table says "deliveries to `a.#`";
    a_copy_per_subscription_is_caught:
        memory with Fault { admits: copy_per_subscription, ..SOUND }
        => overlapping_patterns_run_each_listener_once says "where 2 were due";
    false_readiness_is_caught:
        memory with omitting(Duty::AwaitSubscription)
        => a_started_consumer_hears_the_very_next_message says "gave up waiting for message 0";
    ignoring_new_listeners_is_caught:
        memory with omitting(Duty::Update)
        => a_listener_added_while_running_hears_the_next_message says "deliveries to `round0.*`";
    an_unbounded_buffer_is_caught:
        memory with omitting(Duty::PushBack)
        => overflow_is_as_declared says "never held back";
    dropping_in_silence_is_caught:
        memory with Fault {
            claims: |real| Guarantees { overflow: Overflow::Drop, ..real },
            admits: only_if_it_fits,
            ..omitting(Duty::PushBack)
        }
        => overflow_is_as_declared says "MessagesDropped";
    staying_open_is_caught:
        memory with omitting(Duty::Close)
        => a_closed_driver_refuses_every_call_but_close says "publish";
    leaving_consumers_waiting_after_a_close_is_caught:
        memory with omitting(Duty::ReportLoss)
        => closing_the_driver_ends_its_consumers says "the consumer to end";

    claiming_retention_falsely_is_caught:
        memory with Fault { claims: |real| Guarantees { retention: Retention::Process, ..real }, ..SOUND }
        => retention_before_any_consumer_is_as_declared says "gave up waiting for 1 deliveries";
    retaining_undeclared_is_caught:
        mailbox with Fault { claims: |real| Guarantees { retention: Retention::None, ..real }, ..SOUND }
        => retention_before_any_consumer_is_as_declared says "where 0 were due";
    claiming_redelivery_falsely_is_caught:
        memory with Fault { claims: |real| Guarantees { redelivery: true, ..real }, ..SOUND }
        => redelivery_after_a_failure_is_as_declared says "gave up waiting for 2 deliveries";
    redelivering_undeclared_is_caught:
        mailbox with Fault { claims: |real| Guarantees { redelivery: false, ..real }, ..SOUND }
        => redelivery_after_a_failure_is_as_declared says "where 1 were due";
    claiming_fan_out_falsely_is_caught:
        mailbox with Fault {
            claims: |real| Guarantees { distribution: Distribution::FanOut, ..real },
            ..SOUND
        }
        => distribution_among_consumers_is_as_declared says "different messages";
    fanning_out_undeclared_is_caught:
        memory with Fault {
            claims: |real| Guarantees { distribution: Distribution::Competing, ..real },
            ..SOUND
        }
        => distribution_among_consumers_is_as_declared says "came again";
    claiming_to_release_falsely_is_caught:
        memory with Fault { claims: |real| Guarantees { shutdown: OnShutdown::Release, ..real }, ..SOUND }
        => shutdown_treats_waiting_messages_as_declared says "ran before the shutdown returned";

    deleting_a_failed_message_is_caught:
        mailbox with Fault { settles: |_| Some(Settlement::Complete), ..SOUND }
        => redelivery_after_a_failure_is_as_declared says "gave up waiting for 2 deliveries";
    never_deleting_is_caught:
        mailbox with Fault { settles: |_| None, ..SOUND }
        => a_handled_message_never_comes_back says "where 15 were due";
    never_renewing_is_caught:
        mailbox with omitting(Duty::Renew)
        => leases_are_renewed_while_messages_run_or_wait says "came again";
    never_releasing_is_caught:
        mailbox with omitting(Duty::Release)
        => shutdown_treats_waiting_messages_as_declared says "gave up waiting for 19 deliveries";
    fetching_everything_is_caught:
        mailbox with Fault { fetches: |_| usize::MAX, ..SOUND }
        => overflow_is_as_declared says "deliveries to `flood`";
}
