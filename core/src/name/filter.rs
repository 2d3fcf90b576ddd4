use smol_str::SmolStr;

use super::{Grammar, Name};
use crate::Error;

/// A valid pattern over names: `*` stands for one token, and a final `#` for zero or more.
/// Without wildcards it matches one name.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Filter(SmolStr);

/// One token of a [`Filter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// Exactly this token.
    Literal(&'a str),
    /// `*`: any one token.
    One,
    /// `#`: zero or more tokens. Always last.
    Rest,
}

impl Filter {
    /// A pattern known at compile time.
    ///
    /// # Panics
    /// If the pattern is invalid; in a `const` that is a compile error.
    pub const fn from_static(pattern: &'static str) -> Self {
        Grammar::Pattern.require(pattern);
        Self(SmolStr::new_static(pattern))
    }

    /// A pattern known only at run time.
    pub fn parse(pattern: &str) -> Result<Self, Error> {
        Grammar::Pattern.parse(pattern).map(Self)
    }

    /// The pattern as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The tokens, for translating to a broker's own syntax.
    pub fn tokens(&self) -> impl Iterator<Item = Token<'_>> + Clone {
        self.0.split('.').map(|token| match token {
            "*" => Token::One,
            "#" => Token::Rest,
            literal => Token::Literal(literal),
        })
    }

    /// Whether this has no wildcard.
    pub fn is_exact(&self) -> bool {
        !self.0.contains(['*', '#'])
    }

    /// Whether `name` matches. For many patterns use a [`FilterIndex`](super::FilterIndex).
    pub fn matches(&self, name: &Name) -> bool {
        let mut rest = name.as_str().split('.');
        for token in self.tokens() {
            match (token, rest.next()) {
                (Token::Rest, _) => return true,
                (Token::One, Some(_)) => {}
                (Token::Literal(wanted), Some(found)) if wanted == found => {}
                _ => return false,
            }
        }
        rest.next().is_none()
    }
}

impl From<Name> for Filter {
    fn from(name: Name) -> Self {
        Self(name.0)
    }
}
