//! The names of topics and queues.

use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use tidewire_core::Error;

use crate::error::invalid;

pub(crate) const MAX_QUEUE_NAME: usize = 80;
const MAX_TOPIC_NAME: usize = 256;

/// A topic or queue, given by name or by ARN.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Resource {
    pub(crate) name: String,
    /// `None` for the caller's own account, in the configured region.
    pub(crate) home: Option<Home>,
}

/// What an ARN says besides the name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Home {
    pub(crate) partition: String,
    pub(crate) region: String,
    pub(crate) account: String,
}

pub(crate) fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
}

/// 32 hexadecimal digits that stand for text which AWS would not take as it is.
pub(crate) fn fingerprint(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..16])
}

impl Resource {
    pub(crate) fn topic(text: &str) -> Result<Self, Error> {
        Self::parse(text, "topic", "sns", MAX_TOPIC_NAME)
    }

    pub(crate) fn queue(text: &str) -> Result<Self, Error> {
        Self::parse(text, "queue", "sqs", MAX_QUEUE_NAME)
    }

    // The error quotes nothing: with its `@` forgotten, the text is a key and its secret.
    fn parse(text: &str, what: &str, service: &str, longest: usize) -> Result<Self, Error> {
        let (name, home) = match text.trim().split(':').collect::<Vec<_>>()[..] {
            ["arn", partition, given, region, account, name]
                if given == service && [partition, region, account].into_iter().all(is_word) =>
            {
                let [partition, region, account] = [partition, region, account].map(String::from);
                (name, Some(Home { partition, region, account }))
            }
            _ => (text.trim(), None),
        };
        let resource = Self { name: name.to_owned(), home };
        if name.len() > longest || !is_word(resource.stem()) {
            return Err(invalid(format!(
                "invalid {what}: give its ARN, or a name of 1 to {longest} letters, digits, `-` \
                 and `_`, which may end in `.fifo`"
            )));
        }
        Ok(resource)
    }

    pub(crate) fn is_fifo(&self) -> bool {
        self.name.ends_with(".fifo")
    }

    /// The name without `.fifo`.
    pub(crate) fn stem(&self) -> &str {
        self.name.strip_suffix(".fifo").unwrap_or(&self.name)
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.name)
    }
}
