//! What the broadcast and queue suites share: running a case, waiting, and watching a driver.

mod hoarder;
mod log;
mod macros;
mod spy;
mod stage;

use std::{fmt, future::ready, panic::Location, pin::pin, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use tidewire::{Report, Running};
use tidewire_core::{BoxError, Error};

pub(crate) use self::{
    log::{Gate, Log, eventually, within},
    spy::Spy,
    stage::{Setup, Stage},
};
use crate::Harness;

/// How long a case waits for any one thing. It only bounds a failure, so it is generous.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Longer than the response timeouts, heartbeats and long polls that clients commonly use.
pub(crate) const IDLE: Duration = Duration::from_secs(12);

/// How long a whole case may take.
const DEADLINE: Duration = Duration::from_secs(240);

pub(crate) type Outcome<T = ()> = Result<T, Violation>;
pub(crate) type Case<D> = fn(Stage<D>) -> BoxFuture<'static, Outcome>;

/// An error that a case did not expect, and the line of the case that met it.
pub(crate) struct Violation {
    cause: BoxError,
    at: &'static Location<'static>,
}

impl<E: Into<BoxError>> From<E> for Violation {
    #[track_caller]
    fn from(cause: E) -> Self {
        Self { cause: cause.into(), at: Location::caller() }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}, at {}", self.cause, self.at)
    }
}

/// Runs the case called `name`, and panics unless the driver passes it.
pub(crate) async fn run<D: ?Sized + Send + Sync + 'static>(
    groups: &[&[(&str, Case<D>)]],
    name: &str,
    harness: impl Harness<D>,
) {
    let Some((_, case)) = groups.iter().copied().flatten().find(|(known, _)| *known == name) else {
        panic!("the suite has no case called `{name}`");
    };
    match tokio::time::timeout(DEADLINE, case(Stage::new(harness))).await {
        Ok(Ok(())) => {}
        Ok(Err(violation)) => panic!("{violation}"),
        Err(_) => panic!("the case did not end within {DEADLINE:?}"),
    }
}

/// Runs a generated test on a runtime of its own, so that the caller needs no Tokio.
pub fn block_on(test: impl Future<Output = ()>) {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(2).enable_all().build().expect("cannot start a runtime");
    runtime.block_on(test);
}

/// Begins a shutdown now, and returns the wait for its end.
pub(crate) fn begin_shutdown(running: Running) -> BoxFuture<'static, Result<Report, Error>> {
    let mut shutdown = running.shutdown(PATIENCE).boxed();
    match (&mut shutdown).now_or_never() {
        Some(report) => ready(report).boxed(),
        None => shutdown,
    }
}

/// Polls `call` up to `polls` times, letting other tasks run in between, and drops it.
pub(crate) async fn abandon_after(polls: usize, call: impl Future) {
    let mut call = pin!(call);
    for _ in 0..polls {
        if call.as_mut().now_or_never().is_some() {
            return;
        }
        tokio::task::yield_now().await;
    }
}

/// Asserts that `got` holds each number below `count`, and only once unless `duplicates`.
#[track_caller]
pub(crate) fn assert_complete(got: &[usize], count: usize, duplicates: bool) {
    let mut copies = vec![0_usize; count];
    for &number in got {
        *copies.get_mut(number).unwrap_or_else(|| panic!("{number} was never sent")) += 1;
    }
    let those = |test: fn(usize) -> bool| -> Vec<_> {
        (0..count).filter(|&number| test(copies[number])).take(20).collect()
    };
    let (missing, repeated) = (those(|copies| copies == 0), those(|copies| copies > 1));
    assert!(missing.is_empty(), "of {count}, these never arrived: {missing:?}");
    assert!(duplicates || repeated.is_empty(), "of {count}, these came again: {repeated:?}");
}

/// A JSON string of exactly `size` bytes, in which a shifted or repeated part would show.
pub(crate) fn json_of_size(size: usize) -> String {
    let mut json = "abcdefghijklmnopqrstuvwxyz0123456789_".repeat(size / 37 + 1);
    json.truncate(size - 1);
    json.replace_range(..1, "\"");
    json + "\""
}

/// Text that breaks out of a line protocol, a header or an escape, if it is written unchecked.
pub(crate) const AWKWARD_TEXT: [&str; 12] = [
    "two words",
    " padded\t",
    "line\r\nPUB injected 0\r\n\r\n",
    "nul\0byte",
    "* > # + / $SYS",
    "100%, %41 and %zz",
    r#"quote " and \u0041 \"#,
    "<a>&amp;</a>",
    "żółć 世界 🌊",
    "\u{FFFE}\u{FFFF}\u{FDD0}",
    "\u{7F}\u{85}\u{2028}",
    "a=b;c: d,e",
];
