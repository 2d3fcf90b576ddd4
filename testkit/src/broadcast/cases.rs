//! The cases of the broadcast suite, by group and file.

#[doc(hidden)]
#[macro_export]
macro_rules! __broadcast_cases {
    (portable $($target:tt)*) => {
        $crate::__suite! { $($target)*
            content [
                a_typed_value_reaches_a_listener_on_another_connection
                id_key_and_metadata_arrive_only_as_given
                binary_and_empty_payloads_round_trip
                json_keeps_its_exact_text
                a_payload_that_looks_like_an_envelope_stays_a_payload
                awkward_text_in_attributes_stays_text
                awkward_names_and_long_values_are_refused_or_round_trip
                attributes_at_their_limits_round_trip
                the_longest_and_oddest_names_round_trip
                the_size_limit_is_exact
                binary_at_the_size_limit_arrives_or_is_refused
                a_batch_may_be_larger_than_the_size_limit
                equal_messages_are_never_merged
            ]
            routing [
                each_pattern_alone_follows_the_wildcard_table
                all_patterns_together_follow_the_wildcard_table
                a_listener_sees_its_own_messages_under_their_concrete_names
                overlapping_patterns_run_each_listener_once
                the_widest_pattern_shows_no_plumbing
                a_listener_added_while_running_hears_the_next_message
                removing_a_listener_leaves_the_others
                a_pattern_can_be_removed_and_added_again
                listeners_changing_under_load_never_disturb_a_steady_one
                a_message_that_matches_no_listener_is_gone
            ]
            delivery [
                a_started_consumer_hears_the_very_next_message
                retention_before_any_consumer_is_as_declared
                retention_between_consumers_is_as_declared
                a_consumer_with_no_listeners_takes_nothing
                distribution_among_consumers_is_as_declared
                order_is_as_declared
                messages_that_share_a_key_run_one_after_another
                as_many_listeners_run_at_once_as_the_concurrency
                overflow_is_as_declared
            ]
            publishing [
                concurrent_publishers_lose_nothing
                a_batch_reports_exactly_the_entries_that_failed
                a_listener_can_publish_under_a_flood
                cancelled_publishes_leave_nothing_behind
            ]
            failures [
                all_listeners_run_again_after_a_failure_or_none_does
                redelivery_after_a_failure_is_as_declared
                a_panic_counts_as_a_retryable_failure
                one_retryable_failure_outweighs_a_permanent_one
                a_permanent_failure_is_never_redelivered
                an_undecodable_payload_fails_only_its_typed_listener
            ]
            stopping [
                cancelling_lets_a_running_listener_finish
                a_listener_can_still_publish_during_shutdown
                shutdown_treats_waiting_messages_as_declared
                a_listener_that_outlasts_the_grace_is_abandoned
                a_stopped_consumer_takes_nothing_from_its_successor
                stopping_one_consumer_leaves_another_on_the_same_driver
                closing_the_driver_ends_its_consumers
                a_closed_driver_refuses_every_call_but_close
            ]
        }
    };
    (leases $($target:tt)*) => {
        $crate::__suite! { $($target)*
            leases [
                a_handled_message_never_comes_back
                leases_are_renewed_while_messages_run_or_wait
                a_lease_starts_at_delivery_however_long_the_message_waited
                a_killed_consumers_messages_all_go_to_the_next
                a_failure_holds_back_only_what_order_requires
            ]
        }
    };
    (networked $($target:tt)*) => {
        $crate::__suite! { $($target)*
            connections [
                connecting_to_a_broker_that_is_down_fails
                namespaces_on_one_broker_never_meet
                readiness_holds_over_a_slow_link
                accepted_messages_survive_the_publishers_exit
                closing_one_connection_leaves_the_others
                shutdown_loses_messages_in_transit_only_as_declared
                an_idle_consumer_stays_connected
            ]
            outages [
                an_outage_is_reported_and_retention_is_as_declared
                exactly_the_current_listeners_hear_after_each_cut
                both_directions_recover_from_a_silent_link
                a_publish_that_is_refused_as_unsent_never_arrives
                publishes_that_pile_up_in_an_outage_go_out_after_it
                acceptance_without_a_reply_is_as_declared
                resending_after_a_lost_reply_is_as_declared
                publishes_that_time_out_leave_nothing_behind
            ]
        }
    };
    (services $($target:tt)*) => {
        $crate::__suite! { $($target)*
            services [
                each_service_gets_one_copy_for_all_its_consumers
                a_failure_in_one_service_repeats_nothing_in_another
            ]
        }
    };
}
