use std::{borrow::Cow, str::FromStr};

use crate::{Error, ErrorKind, Name};

/// Tokens put before every name on the wire, to separate applications that share a broker. Empty by
/// default; otherwise a name of at most 64 bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prefix(String);

impl Prefix {
    /// The longest prefix, in bytes.
    pub const MAX_LEN: usize = 64;

    /// The prefix with its closing dot, or the empty string.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A dotted name or pattern as it goes on the wire.
    pub fn apply<'a>(&self, name: &'a str) -> Cow<'a, str> {
        if self.0.is_empty() { name.into() } else { [&self.0, name].concat().into() }
    }

    /// A dotted name from the wire without the prefix, or `None` if it is another application's.
    pub fn strip<'a>(&self, wire: &'a str) -> Option<&'a str> {
        // Comparing with an unallocated string is surprisingly slow on some processors.
        if self.0.is_empty() { Some(wire) } else { wire.strip_prefix(&self.0) }
    }
}

/// Takes `shop`, `shop.eu` or `shop.`; the empty string is no prefix.
impl FromStr for Prefix {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        let text = text.strip_suffix('.').unwrap_or(text);
        if text.len() > Self::MAX_LEN {
            return Err(Error::new(
                ErrorKind::InvalidConfig,
                "invalid prefix: it is longer than 64 bytes",
            ));
        }
        let name = Name::parse(text)
            .map_err(|cause| Error::caused(ErrorKind::InvalidConfig, "invalid prefix", cause))?;
        Ok(Self(format!("{name}.")))
    }
}
