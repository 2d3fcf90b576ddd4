//! Turns a handler's panic into an error with its message and stack trace.

use std::{
    any::Any,
    backtrace::Backtrace,
    cell::Cell,
    fmt,
    panic::{self, AssertUnwindSafe},
    pin::pin,
    sync::Once,
    task::Poll,
};

thread_local! {
    static IN_HANDLER: Cell<bool> = const { Cell::new(false) };
    static TRACE: Cell<Option<Backtrace>> = const { Cell::new(None) };
}

/// The cause of a failure when a listener or handler panicked. Find it with
/// [`Failure::downcast_ref`](crate::Failure::downcast_ref).
#[derive(Debug)]
pub struct Panicked {
    message: String,
    trace: Option<Backtrace>,
}

impl Panicked {
    /// What was passed to `panic!`.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Where it happened. Tidewire chains a panic hook to capture this, so it is `None` if the
    /// application has since replaced that hook.
    pub fn stack_trace(&self) -> Option<&Backtrace> {
        self.trace.as_ref()
    }

    #[cold]
    fn new(payload: &(dyn Any + Send)) -> Box<Self> {
        let text = payload
            .downcast_ref::<&str>()
            .copied()
            .or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        Box::new(Self {
            message: text.unwrap_or("a value that is not text").to_owned(),
            trace: TRACE.take(),
        })
    }
}

impl fmt::Display for Panicked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "panicked: {}", self.message)?;
        self.trace.iter().try_for_each(|trace| write!(f, "\nstack trace:\n{trace}"))
    }
}

impl std::error::Error for Panicked {}

/// Runs `work`, catching a panic.
#[inline]
pub(crate) fn catch_sync<T>(work: impl FnOnce() -> T) -> Result<T, Box<Panicked>> {
    static HOOK: Once = Once::new();
    // Changing the hook while this thread unwinds would abort the process.
    if !HOOK.is_completed() && !std::thread::panicking() {
        HOOK.call_once(chain_hook);
    }
    let outer = IN_HANDLER.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IN_HANDLER.set(outer);
    result.map_err(|payload| Panicked::new(&*payload))
}

/// Runs `work` to its end, catching a panic in any poll of it.
#[inline]
pub(crate) async fn catch<T>(work: impl Future<Output = T>) -> Result<T, Panicked> {
    let mut work = pin!(work);
    std::future::poll_fn(|context| match catch_sync(|| work.as_mut().poll(context)) {
        Ok(poll) => poll.map(Ok),
        Err(panicked) => Poll::Ready(Err(*panicked)),
    })
    .await
}

fn chain_hook() {
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if IN_HANDLER.get() {
            TRACE.set(Some(Backtrace::force_capture()));
        }
        previous(info);
    }));
}
