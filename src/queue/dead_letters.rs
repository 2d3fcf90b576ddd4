use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use tidewire_core::{
    Bytes, Error, Name,
    driver::{
        DeadAction, DeadJob, QueueDriver, Selection,
        envelope::{self, Opened},
    },
    name::QueueName,
};

use super::{Fate, JobId, reason::Reason};

/// The dead letters of one queue. They stay until they are requeued or discarded.
///
/// ```
/// use tidewire::queue::{DeadLetters, Fate};
///
/// # #[tokio::main] async fn main() -> Result<(), tidewire::Error> {
/// let dead = DeadLetters::new(tidewire::connect_queue("memory://").await?, "default")?;
/// let letters = dead.list(100).await?;
/// let exhausted = letters.iter().filter(|letter| letter.fate == Fate::Exhausted);
/// dead.requeue(exhausted.map(|letter| &letter.id)).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct DeadLetters {
    driver: Arc<dyn QueueDriver>,
    queue: QueueName,
}

/// A job that will not run again unless it is requeued.
#[derive(Clone)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The job's id, or a new one if what was stored is no job.
    pub id: JobId,
    /// The job's name, unless what was stored is no job.
    pub name: Option<Name>,
    /// The job's JSON payload, or else all that was stored.
    pub payload: Bytes,
    /// Why it got no more attempts.
    pub fate: Fate,
    /// How many attempts it had.
    pub attempts: u32,
    /// The text of its last failure, cut to about 2 KiB. It can quote the payload.
    pub error: String,
    /// When it died, to the second, unless its fate is unknown.
    pub died_at: Option<SystemTime>,
}

impl DeadLetters {
    /// The dead letters of the queue with this name.
    pub fn new(driver: Arc<dyn QueueDriver>, queue: impl AsRef<str>) -> Result<Self, Error> {
        Ok(Self { driver, queue: QueueName::parse(queue.as_ref())? })
    }

    /// Up to `limit` of them, oldest first where the broker keeps order.
    pub async fn list(&self, limit: usize) -> Result<Vec<DeadLetter>, Error> {
        if limit == 0 {
            return Ok(Vec::new());
        }
        Ok(self
            .driver
            .dead_letters(&self.queue, limit)
            .await?
            .into_iter()
            .map(DeadLetter::from)
            .collect())
    }

    /// Puts these back into the queue with all their attempts, and says how many were found.
    pub fn requeue<'a>(&self, ids: impl IntoIterator<Item = &'a JobId>) -> Taking<'_> {
        self.take(selection(ids), DeadAction::Requeue)
    }

    /// Puts all of them back into the queue, and says how many there were.
    pub fn requeue_all(&self) -> Taking<'_> {
        self.take(Selection::All, DeadAction::Requeue)
    }

    /// Deletes these, and says how many were found.
    pub fn discard<'a>(&self, ids: impl IntoIterator<Item = &'a JobId>) -> Taking<'_> {
        self.take(selection(ids), DeadAction::Discard)
    }

    /// Deletes all of them, and says how many there were.
    pub fn discard_all(&self) -> Taking<'_> {
        self.take(Selection::All, DeadAction::Discard)
    }

    fn take(&self, which: Selection, action: DeadAction) -> Taking<'_> {
        Box::pin(async move { self.driver.take_dead(&self.queue, &which, action).await })
    }
}

type Taking<'a> = futures_util::future::BoxFuture<'a, Result<usize, Error>>;

fn selection<'a>(ids: impl IntoIterator<Item = &'a JobId>) -> Selection {
    Selection::Ids(ids.into_iter().map(JobId::to_string).collect())
}

impl From<DeadJob> for DeadLetter {
    fn from(DeadJob { id, body, reason }: DeadJob) -> Self {
        let (name, payload) = match envelope::open(&body, None) {
            Ok(Opened::Job(message, _)) => {
                (Some(message.name().clone()), message.payload().clone())
            }
            _ => (None, body),
        };
        let Reason { fate, attempts, at, error } = Reason::read(reason);
        let died_at = at.and_then(|at| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(at)));
        Self { id: JobId(id), name, payload, fate, attempts, error, died_at }
    }
}

/// Leaves out the payload and the error, which can be sensitive.
impl fmt::Debug for DeadLetter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadLetter")
            .field("id", &self.id)
            .field("name", &self.name)
            .field("fate", &self.fate)
            .field("attempts", &self.attempts)
            .finish_non_exhaustive()
    }
}
