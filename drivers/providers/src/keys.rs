//! Secrets, and HMAC-SHA256 under any of several.

use std::{fmt, sync::Arc};

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD_PAD_INDIFFERENT};
use subtle::ConstantTimeEq;
use tidewire_core::{Error, ErrorKind};

use crate::VerifyError;

pub(crate) type Tag = [u8; 32];

/// One or more keys, newest first. Each is prepared once, so that a request pays only for its own bytes.
#[derive(Clone)]
pub(crate) struct Keys(Arc<[hmac::Key]>);

pub(crate) fn invalid_secret(reason: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidConfig, format!("invalid webhook secret: {reason}"))
}

impl Keys {
    pub(crate) fn raw(keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Self, Error> {
        let prepare = |key: &[u8]| match key {
            [] => Err(invalid_secret("it is empty")),
            _ => Ok(hmac::Key::new(hmac::HMAC_SHA256, key)),
        };
        let keys: Arc<[_]> =
            keys.into_iter().map(|key| prepare(key.as_ref())).collect::<Result<_, _>>()?;
        if keys.is_empty() { Err(invalid_secret("none was given")) } else { Ok(Self(keys)) }
    }

    /// Secrets that the provider issues and uses as text. `mistakes` are how its other credentials
    /// start, which people paste here by accident.
    pub(crate) fn issued(
        secrets: impl IntoIterator<Item: AsRef<str>>,
        mistakes: &[&str],
    ) -> Result<Self, Error> {
        let check = |secret: &str| {
            if let Some(start) = mistakes.iter().find(|start| secret.starts_with(**start)) {
                Err(invalid_secret(format_args!(
                    "what starts with `{start}` is an API credential, not a signing secret"
                )))
            } else if secret == "whsec_" {
                Err(invalid_secret("it is empty after its prefix"))
            } else if !secret.bytes().all(|c| c.is_ascii_graphic() && !b"\"'".contains(&c)) {
                Err(invalid_secret("it holds a space, a quote or a character outside ASCII"))
            } else {
                Ok(secret.to_owned())
            }
        };
        let secrets = secrets.into_iter().map(|secret| check(secret.as_ref().trim()));
        Self::raw(secrets.collect::<Result<Vec<_>, _>>()?)
    }

    /// Secrets that the user made up. Spaces around one may belong to it or to the pasting, so it
    /// counts both ways.
    pub(crate) fn chosen(secrets: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        let mut keys = Vec::new();
        for secret in secrets {
            let line = secret.as_ref().trim_matches(['\r', '\n']);
            if line.contains(['\r', '\n']) {
                return Err(invalid_secret("it has several lines"));
            }
            keys.extend([line.trim().to_owned(), line.to_owned()]);
        }
        keys.dedup();
        Self::raw(keys)
    }

    /// The tag of `parts` in a row, under the newest key.
    pub(crate) fn sign(&self, parts: &[&[u8]]) -> Tag {
        tag(&self.0[0], parts)
    }

    /// Succeeds if any of `offered` is the tag of `parts` under any key. The content is hashed once
    /// for each key, however many tags are offered.
    pub(crate) fn verify(
        &self,
        parts: &[&[u8]],
        offered: impl IntoIterator<Item = Tag, IntoIter: Clone>,
    ) -> Result<(), VerifyError> {
        let offered = offered.into_iter();
        let matches = |key| {
            let expected = words(tag(key, parts));
            offered.clone().any(|tag| words(tag).ct_eq(&expected).into())
        };
        self.0.iter().any(matches).then_some(()).ok_or(VerifyError::InvalidSignature)
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Keys(..)")
    }
}

fn tag(key: &hmac::Key, parts: &[&[u8]]) -> Tag {
    let mut context = hmac::Context::with_key(key);
    parts.iter().for_each(|part| context.update(part));
    let mut tag = Tag::default();
    tag.copy_from_slice(context.sign().as_ref());
    tag
}

/// A constant-time comparison pays for each element, so it gets two rather than 32.
fn words(tag: Tag) -> [u128; 2] {
    let (halves, _) = tag.as_chunks();
    [u128::from_ne_bytes(halves[0]), u128::from_ne_bytes(halves[1])]
}

pub(crate) fn from_hex(text: &str) -> Option<Tag> {
    let mut tag = Tag::default();
    hex::decode_to_slice(text, &mut tag).ok().map(|()| tag)
}

pub(crate) fn from_base64<const N: usize>(text: &str) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    (STANDARD_PAD_INDIFFERENT.decode_slice(text, &mut bytes) == Ok(N)).then_some(bytes)
}
