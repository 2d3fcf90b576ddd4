use std::fmt;

use smol_str::{SmolStr, StrExt};

use crate::{Error, ErrorKind, name::Excerpt};

/// Text entries that travel beside a payload, sorted by key.
///
/// A key is up to 128 visible ASCII characters other than `:`, and is stored in lower case. A value
/// is any text. Keys that a broker would obey are refused on every driver: `cc`, `bcc`, `nats-*`,
/// `tidewire-*`, and the `x-` headers that RabbitMQ reads or writes, such as `x-death`.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Metadata {
    entries: Vec<(SmolStr, SmolStr)>,
    size: usize,
}

const RESERVED: [&str; 7] = [
    "cc",
    "bcc",
    "x-death",
    "x-delay",
    "x-delivery-count",
    "x-acquired-count",
    "x-deduplication-header",
];
const RESERVED_PREFIXES: [&str; 5] =
    ["tidewire-", "nats-", "x-first-death-", "x-last-death-", "x-stream-"];

impl Metadata {
    /// The most entries that one message holds.
    pub const MAX_ENTRIES: usize = 64;
    /// The most bytes of keys and values together.
    pub const MAX_SIZE: usize = 8 << 10;
    /// The longest key, in bytes.
    pub const MAX_KEY_LEN: usize = 128;

    pub(crate) const fn new() -> Self {
        Self { entries: Vec::new(), size: 0 }
    }

    /// The value under `key`, in any letter case.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(stored, _)| stored.eq_ignore_ascii_case(key)).map(|(_, value)| value)
    }

    /// The entries, sorted by key.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.entries.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The bytes of all keys and values.
    pub fn size(&self) -> usize {
        self.size
    }

    /// `key` in its stored form, or the rule that it breaks.
    pub(crate) fn normalize(key: &str) -> Result<SmolStr, &'static str> {
        if key.is_empty() || key.len() > Self::MAX_KEY_LEN {
            return Err("a key has 1 to 128 bytes");
        }
        if !key.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':') {
            return Err("a key has only visible ASCII characters other than `:`");
        }
        let key = key.to_ascii_lowercase_smolstr();
        if RESERVED.contains(&key.as_str())
            || RESERVED_PREFIXES.iter().any(|start| key.starts_with(start))
        {
            return Err("the key is reserved, because a broker takes it as an instruction");
        }
        Ok(key)
    }

    pub(crate) fn insert(&mut self, key: &str, value: &str) -> Result<(), Error> {
        let refuse = |rule| {
            Error::new(
                ErrorKind::InvalidMessage,
                format!("invalid metadata {}: {rule}", Excerpt(key)),
            )
        };
        let key = Self::normalize(key).map_err(refuse)?;
        let found = self.entries.binary_search_by(|(stored, _)| stored.cmp(&key));
        let replaced = found.map_or(0, |index| key.len() + self.entries[index].1.len());
        let size = self.size - replaced + key.len() + value.len();
        if size > Self::MAX_SIZE {
            return Err(refuse("keys and values together are limited to 8 KiB"));
        }
        match found {
            Ok(index) => self.entries[index].1 = value.into(),
            Err(_) if self.len() == Self::MAX_ENTRIES => {
                return Err(refuse("a message has at most 64 entries"));
            }
            Err(index) => self.entries.insert(index, (key, value.into())),
        }
        self.size = size;
        Ok(())
    }
}

/// Shows the keys alone, since values can be sensitive.
impl fmt::Debug for Metadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter().map(|(key, _)| key)).finish()
    }
}
