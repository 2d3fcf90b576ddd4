//! The example tools as people use them in a shell.

use futures_util::future::join_all;
use tidewire_integration::{Process, Signal, Transport};

use crate::site::{Site, run, start, succeeded};

/// CRLF, LF, an empty line, a carriage return inside a line, and no last line end.
const UNTIDY: &str = "one\r\ntwo\n\r\nthree\rfour\r\nlast";
const TIDY: [&str; 5] = ["", "last", "one", "three\rfour", "two"];

/// Reads one line for each of [`TIDY`], stops the tool, and returns all that it printed, sorted.
async fn printed(mut tool: Process) -> Vec<String> {
    let mut lines = Vec::new();
    for _ in TIDY {
        lines.push(tool.line().await);
    }
    tool.signal(Signal::Terminate);
    lines.extend(succeeded(tool.finish().await).stdout.lines().map(String::from));
    lines.sort();
    lines
}

on!(every_transport: publish_takes_any_line_ends);
async fn publish_takes_any_line_ends(transport: Transport) {
    let url = Site::on(transport).await.prefixed_url();
    let tail = start("tail", &[&url, "notes.#"]).await;
    succeeded(run("publish", &[&url, "notes.added"], UNTIDY).await);
    assert_eq!(printed(tail).await, TIDY.map(|line| format!("notes.added\t{line}")));
}

on!(every_queue: jobs_takes_any_line_ends);
async fn jobs_takes_any_line_ends(transport: Transport) {
    let url = Site::on(transport).await.prefixed_url();
    succeeded(run("jobs", &["enqueue", &url], UNTIDY).await);
    assert_eq!(printed(start("jobs", &["work", &url]).await).await, TIDY);
}

on!(every_transport: a_signal_stops_each_tool_cleanly);
async fn a_signal_stops_each_tool_cleanly(transport: Transport) {
    let url = Site::on(transport).await.prefixed_url();
    let mut tools = vec![("tail", [&*url, "#"]), ("publish", [&url, "notes.added"])];
    if transport.has_queues() {
        // lapin logs an error when a queue is looked for and has yet to be created.
        drop(start("jobs", &["work", &url]).await);
        tools.extend([("jobs", ["work", &url]), ("jobs", ["enqueue", &url])]);
    }
    let stop = async |(tool, arguments): (&str, [&str; 2]), signal| {
        let mut process = start(tool, &arguments).await;
        // Kept open, or the end of the input would stop the tool instead.
        let _input = process.take_stdin();
        process.signal(signal);
        let finished = succeeded(process.finish().await);
        assert_eq!((&*finished.stdout, &*finished.stderr), ("", "ready\n"), "{tool}, {signal:?}");
    };
    let both = |tool| [stop(tool, Signal::Interrupt), stop(tool, Signal::Terminate)];
    join_all(tools.into_iter().flat_map(both)).await;
}
