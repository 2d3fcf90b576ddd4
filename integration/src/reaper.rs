//! Removes what a test process leaves behind, however it ends.
//!
//! Destructors do not run for statics or after a signal. So a watcher process holds the reading end of a pipe, and
//! when the system closes the other end it removes the containers that carry this process's label, and no others.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use crate::unique_prefix;

const PROCESS_LABEL: &str = "tidewire.test.process";

/// `ci/test` sets the variable, and sweeps by the label before it returns.
const RUN_LABEL: &str = "tidewire.test.run";
const RUN_VARIABLE: &str = "TIDEWIRE_TEST_RUN";

/// The later sweeps catch a container that Docker was still creating.
const WATCHER: &str = r#"
trap '' HUP INT TERM
read -r _
rm -rf "$2"
for pause in 0 2 10; do
    sleep $pause
    for id in $(docker ps --all --quiet --filter "label=$1"); do docker rm --force --volumes "$id"; done
done
"#;

struct Reaper {
    id: String,
    directory: PathBuf,
    _watcher: Child,
}

static REAPER: LazyLock<Reaper> = LazyLock::new(|| {
    let id = unique_prefix();
    let directory = tempfile::Builder::new()
        .prefix("tidewire-")
        .tempdir()
        .expect("no temporary directory")
        .keep();
    let watcher = Command::new("sh")
        .args(["-c", WATCHER, "tidewire-reaper", &format!("{PROCESS_LABEL}={id}")])
        .arg(&directory)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // Its own group, so that a signal to the tests' group spares it.
        .process_group(0)
        .spawn();
    Reaper { id, directory, _watcher: watcher.expect("cannot start the clean-up watcher") }
});

/// The labels that get a container removed.
pub(crate) fn labels() -> Vec<(&'static str, String)> {
    let run = std::env::var(RUN_VARIABLE).ok().map(|run| (RUN_LABEL, run));
    [(PROCESS_LABEL, REAPER.id.clone())].into_iter().chain(run).collect()
}

/// A directory that is removed when the process ends.
pub(crate) fn directory() -> &'static Path {
    &REAPER.directory
}
