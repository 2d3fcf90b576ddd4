//! Worker processes that are killed in the middle of their jobs and replaced, again and again.

use std::collections::HashSet;
use std::fmt;
use std::time::Duration;

use tidewire::queue::DeadLetters;
use tidewire_integration::{Process, Signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// How long no further job may complete before the rest count as lost.
const STALL: Duration = Duration::from_secs(90);

pub(crate) struct Crew {
    url: String,
    progress: watch::Sender<Progress>,
    workers: JoinSet<()>,
}

#[derive(Clone, Default)]
pub(crate) struct Progress {
    /// The numbers of the jobs that have completed.
    pub(crate) done: HashSet<usize>,
    pub(crate) duplicates: usize,
    pub(crate) kills: usize,
    /// Runs that had started and not finished when their worker was killed.
    pub(crate) interrupted: usize,
}

impl Crew {
    /// Three workers, of which each is killed after it has started about `lifetime` jobs.
    pub(crate) fn start(url: &str, lifetime: usize) -> Self {
        let progress = watch::Sender::default();
        let workers = (0..3).map(|seed| keep_working(url.into(), lifetime, seed, progress.clone()));
        Self { url: url.into(), workers: workers.collect(), progress }
    }

    /// Waits until `count` different jobs have completed.
    pub(crate) async fn completed(&mut self, count: usize) -> Progress {
        let mut progress = self.progress.subscribe();
        loop {
            let done = progress.borrow().done.len();
            if done >= count {
                return progress.borrow().clone();
            }
            let further = async { progress.wait_for(|now| now.done.len() > done).await.is_ok() };
            tokio::select! {
                _ = further => {}
                ended = self.workers.join_next() => panic!("a worker failed: {ended:?}"),
                () = tokio::time::sleep(STALL) => break,
            }
        }
        let queue = tidewire::connect_queue(&self.url).await.unwrap();
        let dead = DeadLetters::new(queue, "default").unwrap().list(10).await;
        panic!("stalled short of {count}: {}; dead letters: {dead:?}", *progress.borrow());
    }
}

async fn keep_working(url: String, lifetime: usize, seed: u64, progress: watch::Sender<Progress>) {
    let mut random = fastrand::Rng::with_seed(seed);
    loop {
        let mut worker = Process::example("subject", &["worker", &url]);
        let fatal_start = random.usize(lifetime / 2..lifetime * 3 / 2);
        let (mut started, mut finished) = (0, 0);
        while let Some(line) = next_line(&mut worker).await {
            if let Some(number) = line.strip_prefix("done ") {
                finished += 1;
                progress.send_modify(|progress| {
                    progress.duplicates +=
                        usize::from(!progress.done.insert(number.parse().unwrap()));
                });
            } else {
                started += 1;
                if started == fatal_start {
                    worker.signal(Signal::Kill);
                }
            }
        }
        let log = worker.finish().await.stderr;
        if started >= fatal_start {
            progress.send_modify(|progress| {
                progress.kills += 1;
                progress.interrupted += started - finished;
            });
        } else {
            // One that starts during an outage fails fast, and a supervisor would try again.
            assert!(!log.lines().any(|line| line == "ready"), "a worker gave up:\n{log}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

/// A worker may be idle for any length of time; [`Crew::completed`] is what notices a stall.
async fn next_line(worker: &mut Process) -> Option<String> {
    loop {
        if let Ok(line) = tokio::time::timeout(STALL, worker.next_line()).await {
            return line;
        }
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { done, duplicates, kills, interrupted } = self;
        write!(
            f,
            "{} jobs completed, {duplicates} duplicates; {kills} kills interrupted {interrupted} runs",
            done.len()
        )
    }
}
