use std::time::Duration;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

/// Where one receiver's receipts live in a store, and for how long.
///
/// Keys are a stored format: changing the name or the separator forgets every earlier acceptance.
/// Give each provider account a namespace of its own, since their ids can coincide.
///
/// ```
/// # use tidewire::webhook::Namespace;
/// assert_eq!(Namespace::new("webhook.resend").key("msg_1"), "webhook.resend:bXNnXzE");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Namespace {
    pub(super) name: String,
    separator: String,
    pub(super) ttl: Option<Duration>,
}

impl Namespace {
    /// A namespace whose receipts never expire. The name is literal, and any but an empty one is valid.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), separator: ":".into(), ttl: None }
    }

    /// What stands between the name and the id: `:` by default, and literal.
    #[must_use]
    pub fn separator(self, separator: impl Into<String>) -> Self {
        Self { separator: separator.into(), ..self }
    }

    /// How long a receipt lasts. It should outlast the provider's retries. Zero means no expiry.
    #[must_use]
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl).filter(|ttl| !ttl.is_zero()), ..self }
    }

    /// The key of the receipt for `id`: the name, the separator, and the id in unpadded base64url.
    pub fn key(&self, id: &str) -> String {
        self.join("", id)
    }

    /// The `~` is outside base64url, so no id has this key.
    pub(super) fn token_key(&self, token: &str) -> String {
        self.join("token~", token)
    }

    fn join(&self, marker: &str, value: &str) -> String {
        let start = [&self.name, &self.separator, marker];
        let len = start.iter().map(|part| part.len()).sum::<usize>() + value.len().div_ceil(3) * 4;
        let mut key = String::with_capacity(len);
        key.extend(start);
        URL_SAFE_NO_PAD.encode_string(value, &mut key);
        key
    }
}
