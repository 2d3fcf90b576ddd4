//! Names, the patterns that match them, and an index of patterns.

mod filter;
mod index;
mod queue;

use std::{borrow::Borrow, fmt, str::FromStr};

use smol_str::SmolStr;

pub use self::{
    filter::{Filter, Token},
    index::FilterIndex,
    queue::QueueName,
};
use crate::{Error, ErrorKind};

/// A valid message name: dot-separated tokens of `A-Z a-z 0-9 _ -`, case-sensitive, of at most
/// [`MAX_LEN`](Self::MAX_LEN) bytes. Cheap to clone.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name(SmolStr);

impl Name {
    /// The longest name or pattern, in bytes.
    pub const MAX_LEN: usize = 190;

    /// A name known at compile time.
    ///
    /// # Panics
    /// If the name is invalid; in a `const` that is a compile error.
    pub const fn from_static(name: &'static str) -> Self {
        Grammar::Name.require(name);
        Self(SmolStr::new_static(name))
    }

    /// A name known only at run time.
    pub fn parse(name: &str) -> Result<Self, Error> {
        Grammar::Name.parse(name).map(Self)
    }

    /// The name as text.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Clone, Copy)]
enum Grammar {
    Name,
    Pattern,
    Queue,
}

impl Grammar {
    /// The rule that `text` breaks, if any.
    const fn fault(self, text: &str) -> Option<&'static str> {
        let bytes = text.as_bytes();
        if bytes.is_empty() {
            return Some("it is empty");
        }
        if matches!(self, Self::Queue) && bytes.len() > QueueName::MAX_LEN {
            return Some("it is longer than 48 bytes");
        }
        if bytes.len() > Name::MAX_LEN {
            return Some("it is longer than 190 bytes");
        }
        let mut at = 0;
        while at < bytes.len() {
            let last = at + 1 == bytes.len();
            let opens_token = at == 0 || bytes[at - 1] == b'.';
            match (bytes[at], self) {
                (b'A'..=b'Z' | b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-', _) => {}
                (_, Self::Queue) => return Some("only A-Z, a-z, 0-9, `_` and `-` are allowed"),
                (b'.', _) if opens_token || last => return Some("it has an empty token"),
                (b'.', _) => {}
                (b'*', Self::Pattern) if opens_token && (last || bytes[at + 1] == b'.') => {}
                (b'#', Self::Pattern) if opens_token && last => {}
                (b'*', Self::Pattern) => return Some("`*` must be a whole token"),
                (b'#', Self::Pattern) => return Some("`#` must be the whole last token"),
                (b'*' | b'#', _) => return Some("wildcards belong in patterns only"),
                _ => return Some("only A-Z, a-z, 0-9, `_`, `-` and dots are allowed"),
            }
            at += 1;
        }
        None
    }

    const fn require(self, text: &str) {
        if let Some(fault) = self.fault(text) {
            panic!("{}", fault);
        }
    }

    fn parse(self, text: &str) -> Result<SmolStr, Error> {
        let Some(fault) = self.fault(text) else { return Ok(SmolStr::new(text)) };
        let what = match self {
            Self::Name => "name",
            Self::Pattern => "pattern",
            Self::Queue => "queue name",
        };
        Err(Error::new(
            ErrorKind::InvalidName,
            format!("invalid {what} {}: {fault}", Excerpt(text)),
        ))
    }
}

/// Untrusted text, quoted, escaped and cut short, so that it stays text in a log line.
pub(crate) struct Excerpt<'a>(pub(crate) &'a str);

impl fmt::Display for Excerpt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = &self.0[..self.0.floor_char_boundary(64)];
        write!(f, "{shown:?}{}", if shown.len() < self.0.len() { "…" } else { "" })
    }
}

macro_rules! text_traits {
    ($($type:ty),*) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.as_str().fmt(f)
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                Self::parse(text)
            }
        }

        impl AsRef<str> for $type {
            fn as_ref(&self) -> &str {
                self.as_str()
            }
        }

        impl Borrow<str> for $type {
            fn borrow(&self) -> &str {
                self.as_str()
            }
        }

        impl PartialEq<str> for $type {
            fn eq(&self, other: &str) -> bool {
                self.as_str() == other
            }
        }

        impl PartialEq<&str> for $type {
            fn eq(&self, other: &&str) -> bool {
                self.as_str() == *other
            }
        }
    )*};
}

text_traits!(Name, Filter, QueueName);
