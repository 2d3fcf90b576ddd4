//! What makes a failure permanent.

use std::io;

use tidewire_core::{
    BatchError, Error, ErrorKind,
    consumer::{Failure, ResultExt},
};

#[test]
fn any_error_converts_to_a_retryable_failure_that_keeps_its_cause() {
    let failure = Failure::from(io::Error::other("disk"));
    assert!(!failure.is_permanent() && failure.downcast_ref::<io::Error>().is_some());
    let failure = Failure::from(anyhow::Error::from(io::Error::other("disk")).context("saving"));
    assert!(!failure.is_permanent() && failure.downcast_ref::<io::Error>().is_some());
}

#[test]
fn marking_a_failure_permanent_keeps_its_cause() {
    let marked = Err::<(), _>(io::Error::other("disk")).permanent();
    assert!(marked.is_err_and(
        |failure| failure.is_permanent() && failure.downcast_ref::<io::Error>().is_some()
    ));
}

#[test]
fn marking_a_success_permanent_leaves_it_a_success() {
    assert_eq!(Ok::<_, io::Error>(7).permanent().ok(), Some(7));
}

#[test]
fn joined_failures_are_permanent_only_if_all_are() {
    let joined = |failures: &[&Failure]| {
        Failure::join(failures.iter().copied().cloned()).err().map(|joined| joined.is_permanent())
    };
    let (lasting, passing) = (Failure::permanent("a"), Failure::retryable("b"));
    assert_eq!(joined(&[]), None);
    assert_eq!(joined(&[&lasting, &lasting]), Some(true));
    assert_eq!(joined(&[&lasting, &passing, &lasting]), Some(false));
}

#[test]
fn joined_failures_keep_their_causes() {
    let joined = Failure::join([Failure::permanent("first"), io::Error::other("second").into()])
        .expect_err("two failures");
    assert_eq!(joined.to_string(), "first; second");
    assert_eq!(Vec::from_iter(joined.parts().iter().map(Failure::is_permanent)), [true, false]);
    assert!(joined.downcast_ref::<io::Error>().is_some());
}

#[test]
fn our_own_errors_are_permanent_unless_another_try_or_process_could_succeed() {
    for (kind, permanent) in [
        (ErrorKind::InvalidName, true),
        (ErrorKind::TooLarge, true),
        (ErrorKind::Unavailable, false),
        (ErrorKind::OutcomeUnknown, false),
        (ErrorKind::Closed, false),
    ] {
        let error = Error::new(kind, "");
        assert_eq!(
            Failure::from(BatchError::all(2, error.clone())).is_permanent(),
            permanent,
            "{kind:?}"
        );
        assert_eq!(Failure::from(error).is_permanent(), permanent, "{kind:?}");
    }
}
