//! What the example tools share as processes: logging, signals and their exit.

use std::{io, process};

/// Runs `tool` with warnings on standard error, and exits with 1 and a message if it fails.
pub(crate) async fn run(tool: impl Future<Output = anyhow::Result<()>>) -> ! {
    let log = tracing_subscriber::fmt().with_writer(io::stderr);
    log.with_max_level(tracing::Level::WARN).init();
    let result = tool.await.inspect_err(|error| eprintln!("error: {error}"));
    // Returning would wait for any thread that is stuck on standard input or output.
    process::exit(result.is_err().into())
}

/// Resolves on SIGINT or SIGTERM. Both are caught from the call on, not from the first poll.
#[cfg(unix)]
pub(crate) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Resolves on Ctrl-C.
#[cfg(windows)]
pub(crate) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { interrupt.recv().await.unwrap_or_default() })
}
