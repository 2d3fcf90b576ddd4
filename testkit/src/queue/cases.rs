//! The cases of the queue suite, by group and file.

#[doc(hidden)]
#[macro_export]
macro_rules! __queue_cases {
    (portable $($target:tt)*) => {
        $crate::__suite! { $($target)*
            dispatching [
                a_job_reaches_a_worker_with_its_id_and_attempt
                jobs_wait_for_the_first_worker
                equal_jobs_are_never_merged
                awkward_and_large_payloads_round_trip
                an_oversized_job_is_refused_and_the_next_is_not
                workers_of_one_queue_compete
                a_stuck_worker_leaves_most_of_a_backlog_to_others
                as_many_jobs_run_at_once_as_the_concurrency
                queues_with_similar_names_stay_apart
                cancelled_dispatches_leave_the_driver_usable
            ]
            delays [
                a_delayed_job_runs_once_and_never_early
                a_long_delay_holds_up_no_shorter_one
                a_job_can_be_delayed_before_there_is_a_worker
                the_delay_limit_is_exact
            ]
            retries [
                a_failed_job_is_retried_under_its_id_until_it_succeeds
                a_retry_waits_for_its_backoff
                a_panic_and_a_timeout_are_retried
                an_unknown_job_waits_for_a_worker_that_knows_it
                a_retry_outlives_the_worker_that_asked_for_it
                jobs_waiting_on_a_retry_do_not_delay_a_fresh_one
            ]
            dead_letters [
                a_permanent_failure_dies_at_once_with_its_reason
                a_job_dies_after_its_last_attempt
                an_undecodable_job_dies_without_running
                an_unused_queue_has_no_dead_letters
                listing_keeps_to_its_limit_and_removes_nothing
                requeueing_by_id_takes_only_those_jobs
                requeueing_all_runs_each_job_once_more
                requeueing_all_ends_while_the_jobs_keep_dying
                a_requeued_job_has_all_its_attempts_again
                a_discarded_job_is_gone_and_never_runs
                dead_letters_belong_to_their_queue
            ]
            stored [
                only_deliveries_that_were_dropped_count_as_abandoned
                the_largest_job_can_be_retried_buried_and_requeued
                a_lease_that_has_ended_is_no_error_and_changes_nothing
                what_is_no_job_becomes_a_dead_letter_as_it_is
            ]
            leases [
                a_settled_job_is_neither_renewed_nor_delivered_again
                leases_are_renewed_while_jobs_run_or_wait
                a_lease_starts_at_delivery_however_long_the_job_waited
                a_killed_workers_jobs_all_go_to_the_next
                a_job_that_keeps_killing_its_worker_dies_alone
            ]
            stopping [
                shutdown_finishes_and_settles_a_running_job
                shutdown_returns_unstarted_jobs_at_once
                deployments_do_not_use_up_attempts
                a_job_that_outlasts_the_grace_keeps_its_attempt
                a_stopped_worker_takes_nothing_from_its_successor
                closing_the_driver_ends_its_workers
                a_closed_driver_refuses_every_call_but_close
            ]
        }
    };
    (networked $($target:tt)*) => {
        $crate::__suite! { $($target)*
            connections [
                connecting_to_a_broker_that_is_down_fails
                namespaces_on_one_broker_never_meet
                accepted_jobs_survive_the_dispatchers_exit
                an_idle_worker_stays_connected
            ]
            outages [
                a_worker_reports_an_outage_and_then_catches_up
                both_directions_recover_from_a_silent_link
                a_dispatch_succeeds_only_on_the_brokers_word
                a_dispatch_that_is_refused_as_unsent_never_runs
                no_job_is_lost_to_cuts_under_load
                a_job_survives_a_cut_at_each_step_of_its_retry
                a_job_survives_a_cut_at_each_step_of_its_burial
            ]
        }
    };
}
