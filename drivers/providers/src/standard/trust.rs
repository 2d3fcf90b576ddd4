use std::fmt;

use aws_lc_rs::{
    digest,
    signature::{ED25519, Ed25519KeyPair, UnparsedPublicKey},
};
use base64::{
    Engine, alphabet,
    engine::{
        GeneralPurpose,
        general_purpose::{PAD_INDIFFERENT, STANDARD},
    },
};
use tidewire_core::{Error, ErrorKind};

use crate::{
    VerifyError,
    keys::{Keys, from_base64, invalid_secret},
};

/// As lenient as the reference libraries, which take any text that a dashboard shows.
const KEY_TEXT: GeneralPurpose =
    GeneralPurpose::new(&alphabet::STANDARD, PAD_INDIFFERENT.with_decode_allow_trailing_bits(true));

/// Each ed25519 signature costs a check of its own, before the sender is known. Svix sends about
/// ten at most.
const MAX_PUBLIC_SIGNATURES: usize = 32;

/// The keys of an endpoint, newest first. They also fix the one version of signature that counts.
#[derive(Clone)]
pub(crate) enum Trust {
    /// `v1`.
    Shared(Keys),
    /// `v2a` with an endpoint id, and `v1a` without.
    Public { keys: Vec<[u8; 32]>, endpoint: Option<String> },
}

fn decode(text: &str, prefix: &str) -> Result<Vec<u8>, Error> {
    let text = text.trim();
    let encoded = text.strip_prefix(prefix).unwrap_or(text);
    // The decoder's own error quotes a character of the secret.
    KEY_TEXT.decode(encoded).map_err(|_| match encoded.get(..5) {
        Some("whpk_") => invalid_secret("a `whpk_` key is public, and has its own constructor"),
        _ => invalid_secret(format_args!("it must be `{prefix}` followed by base64")),
    })
}

impl Trust {
    pub(crate) fn secrets(secrets: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        let keys = secrets.into_iter().map(|secret| decode(secret.as_ref(), "whsec_"));
        Keys::raw(keys.collect::<Result<Vec<_>, _>>()?).map(Self::Shared)
    }

    pub(crate) fn public(
        keys: impl IntoIterator<Item: AsRef<str>>,
        endpoint: Option<&str>,
    ) -> Result<Self, Error> {
        let parse = |key: &str| {
            let key = <[u8; 32]>::try_from(decode(key, "whpk_")?);
            key.map_err(|_| invalid_secret("a public key has 32 bytes"))
        };
        let keys: Vec<_> =
            keys.into_iter().map(|key| parse(key.as_ref())).collect::<Result<_, _>>()?;
        if keys.is_empty() {
            return Err(invalid_secret("none was given"));
        }
        let endpoint = endpoint.map(str::trim);
        if endpoint.is_some_and(|id| id.is_empty() || id.contains('.')) {
            let text = "invalid endpoint id: it must not be empty or hold a dot";
            return Err(Error::new(ErrorKind::InvalidConfig, text));
        }
        Ok(Self::Public { keys, endpoint: endpoint.map(Into::into) })
    }

    fn label(&self) -> &'static str {
        match self {
            Self::Shared(_) => "v1,",
            Self::Public { endpoint: None, .. } => "v1a,",
            Self::Public { endpoint: Some(_), .. } => "v2a,",
        }
    }

    fn labelled(&self, signature: impl AsRef<[u8]>) -> String {
        format!("{}{}", self.label(), STANDARD.encode(signature))
    }

    pub(super) fn verify(&self, content: &[&[u8]], header: &str) -> Result<(), VerifyError> {
        let label = self.label();
        let offered = header.split(' ').filter_map(|entry| entry.strip_prefix(label));
        match self {
            Self::Shared(keys) => keys.verify(content, offered.filter_map(from_base64)),
            Self::Public { keys, endpoint } => {
                let message = public_message(endpoint.as_deref(), content);
                let matches = |signature: [u8; 64]| {
                    let mut keys = keys.iter().map(|key| UnparsedPublicKey::new(&ED25519, key));
                    keys.any(|key| key.verify(&message, &signature).is_ok())
                };
                let found =
                    offered.take(MAX_PUBLIC_SIGNATURES).filter_map(from_base64).any(matches);
                found.then_some(()).ok_or(VerifyError::InvalidSignature)
            }
        }
    }

    /// The response to an endpoint challenge. The standard defines none for `v1a`.
    pub(super) fn answer(&self, challenge: &[u8]) -> Option<String> {
        let endpoint_key = match self {
            Self::Shared(keys) => keys.clone(),
            Self::Public { keys, endpoint } => {
                let key: [&[u8]; 3] = [keys.first()?, b".", endpoint.as_ref()?.as_bytes()];
                Keys::raw([key.concat()]).ok()?
            }
        };
        let verification_key = Keys::raw([endpoint_key.sign(&[b"wev-v1"])]).ok()?;
        Some(self.labelled(verification_key.sign(&[challenge])))
    }

    pub(super) fn sign(
        &self,
        private_key: Option<&str>,
        content: &[&[u8]],
    ) -> Result<String, Error> {
        match (self, private_key) {
            (Self::Shared(keys), None) => Ok(self.labelled(keys.sign(content))),
            (Self::Public { endpoint, .. }, Some(private_key)) => {
                // Senders export the seed alone, or followed by the public key.
                let bytes = decode(private_key, "whsk_")?;
                let seed = bytes.get(..32).filter(|_| matches!(bytes.len(), 32 | 64));
                let pair = seed.and_then(|seed| Ed25519KeyPair::from_seed_unchecked(seed).ok());
                let pair =
                    pair.ok_or_else(|| invalid_secret("a private key has 32 or 64 bytes"))?;
                Ok(self.labelled(pair.sign(&public_message(endpoint.as_deref(), content))))
            }
            _ => Err(Error::new(
                ErrorKind::Unsupported,
                "a source with secrets signs with `sign`, one with public keys with `sign_with`",
            )),
        }
    }
}

impl fmt::Debug for Trust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.label().trim_end_matches(','))
    }
}

fn public_message(endpoint: Option<&str>, content: &[&[u8]]) -> Vec<u8> {
    let Some(endpoint) = endpoint else { return content.concat() };
    let mut hash = digest::Context::new(&digest::SHA256);
    [endpoint.as_bytes(), b"."].iter().chain(content).for_each(|part| hash.update(part));
    hash.finish().as_ref().to_vec()
}
