use std::{error::Error as StdError, fmt, iter, slice, sync::Arc};

use crate::{BatchError, BoxError, Error, ErrorKind};

/// Why a listener or handler did not succeed, and whether trying again could help.
///
/// Any error converts with `?` and is retryable, except that a non-retryable [`Error`] of ours is
/// permanent. [`ErrorKind::Closed`] stays retryable: it says that this process is stopping, and
/// nothing about the message.
///
/// The cause can quote a payload, so treat it as sensitive.
#[derive(Clone)]
pub struct Failure(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    permanent: bool,
    cause: Cause,
}

#[derive(Clone)]
enum Cause {
    One(Arc<dyn StdError + Send + Sync>),
    Joined(Vec<Failure>),
}

impl Failure {
    /// A failure that may pass, so that the message is worth delivering again.
    pub fn retryable(cause: impl Into<BoxError>) -> Self {
        Self(Arc::new(Inner { permanent: false, cause: Cause::One(cause.into().into()) }))
    }

    /// A failure that the same input would meet again.
    pub fn permanent(cause: impl Into<Failure>) -> Self {
        let mut failure = cause.into();
        Arc::make_mut(&mut failure.0).permanent = true;
        failure
    }

    /// The outcome of several attempts together: success if there are no failures, and otherwise
    /// one failure that keeps every cause and is permanent only if all of them are.
    pub fn join(failures: impl IntoIterator<Item = Failure>) -> Result<(), Failure> {
        let mut failures: Vec<_> = failures.into_iter().collect();
        if failures.len() <= 1 {
            return failures.pop().map_or(Ok(()), Err);
        }
        let permanent = failures.iter().all(Self::is_permanent);
        let parts = failures.iter().flat_map(Self::parts).cloned().collect();
        Err(Self(Arc::new(Inner { permanent, cause: Cause::Joined(parts) })))
    }

    /// Whether retrying cannot help.
    pub fn is_permanent(&self) -> bool {
        self.0.permanent
    }

    /// The error behind this failure; for a joined one, behind its first part.
    pub fn cause(&self) -> &(dyn StdError + Send + Sync + 'static) {
        match &self.0.cause {
            Cause::One(cause) => &**cause,
            Cause::Joined(parts) => parts[0].cause(),
        }
    }

    /// The failures that were joined, in order, or else this one alone.
    pub fn parts(&self) -> &[Failure] {
        match &self.0.cause {
            Cause::One(_) => slice::from_ref(self),
            Cause::Joined(parts) => parts,
        }
    }

    /// The first error of type `E` among the causes and their sources.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        self.parts()
            .iter()
            .flat_map(|part| {
                iter::successors(Some(part.cause() as &dyn StdError), |&error| error.source())
            })
            .find_map(|error| error.downcast_ref())
    }
}

impl<E: Into<BoxError>> From<E> for Failure {
    fn from(cause: E) -> Self {
        let cause = cause.into();
        let lasting = |error: &Error| !error.is_retryable() && error.kind() != ErrorKind::Closed;
        let permanent = match cause.downcast_ref::<BatchError>() {
            Some(batch) => batch.failures().iter().all(|(_, error)| lasting(error)),
            None => cause.downcast_ref().is_some_and(lasting),
        };
        Self(Arc::new(Inner { permanent, cause: Cause::One(cause.into()) }))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, part) in self.parts().iter().enumerate() {
            f.write_str(if position == 0 { "" } else { "; " })?;
            fmt::Display::fmt(part.cause(), f)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tuple = f.debug_tuple(if self.is_permanent() { "Permanent" } else { "Retryable" });
        self.parts().iter().fold(&mut tuple, |tuple, part| tuple.field(&part.cause())).finish()
    }
}

/// Marks the error of a `Result` as permanent.
pub trait ResultExt<T> {
    /// Turns an error into a permanent [`Failure`], and leaves a success as it is.
    ///
    /// ```
    /// # use tidewire_core::consumer::ResultExt;
    /// assert!("x".parse::<u8>().permanent().is_err_and(|failure| failure.is_permanent()));
    /// assert!("7".parse::<u8>().permanent().is_ok_and(|number| number == 7));
    /// ```
    fn permanent(self) -> Result<T, Failure>;
}

impl<T, E: Into<Failure>> ResultExt<T> for Result<T, E> {
    fn permanent(self) -> Result<T, Failure> {
        self.map_err(Failure::permanent)
    }
}
