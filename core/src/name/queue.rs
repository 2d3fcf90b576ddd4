use smol_str::SmolStr;

use super::{Grammar, Name};
use crate::Error;

/// A valid job queue name: one token of `A-Z a-z 0-9 _ -`, which every broker can carry.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct QueueName(SmolStr);

impl QueueName {
    /// The longest queue name, in bytes.
    pub const MAX_LEN: usize = 48;

    /// The queue of a job that names no other.
    pub const DEFAULT: Self = Self::from_static("default");

    /// A queue name known at compile time.
    ///
    /// # Panics
    /// If the name is invalid; in a `const` that is a compile error.
    pub const fn from_static(name: &'static str) -> Self {
        Grammar::Queue.require(name);
        Self(SmolStr::new_static(name))
    }

    /// A queue name known only at run time.
    pub fn parse(name: &str) -> Result<Self, Error> {
        Grammar::Queue.parse(name).map(Self)
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<QueueName> for Name {
    fn from(queue: QueueName) -> Self {
        Self(queue.0)
    }
}
