//! Leaving out a group of cases that applies, or choosing one that does not, fails a test.

use tidewire_testkit::{broadcast, queue};

use crate::{InProcess, mailbox, memory, memory_queue};

#[tokio::test]
#[should_panic = "choose `leases`"]
async fn a_driver_that_redelivers_cannot_leave_out_the_lease_cases() {
    broadcast::check_groups(&[], InProcess::new(mailbox)).await;
}

#[tokio::test]
#[should_panic = "choose `leases`"]
async fn a_driver_that_does_not_redeliver_cannot_take_the_lease_cases() {
    broadcast::check_groups(&["leases"], InProcess::new(memory)).await;
}

#[tokio::test]
#[should_panic = "choose `networked`"]
async fn an_in_process_driver_cannot_take_the_networked_cases() {
    queue::check_groups(&["networked"], InProcess::new(memory_queue)).await;
}

#[tokio::test]
#[should_panic = "no case called `misspelt`"]
async fn an_unknown_case_is_not_a_pass() {
    broadcast::run("misspelt", InProcess::new(memory)).await;
}
