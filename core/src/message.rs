use std::{fmt, sync::Arc};

use bytes::Bytes;
use smol_str::SmolStr;

use crate::{Error, ErrorKind, Metadata, Name};

/// A name and a payload, with an optional id, ordering key and metadata.
///
/// Immutable and cheap to clone. Within a driver's size limit, every part arrives exactly as sent.
///
/// ```
/// # use tidewire_core::{Message, Name};
/// let message = Message::new(Name::parse("orders.created")?, r#"{"id":1}"#)
///     .with_id("o-1")?
///     .with_metadata("Tenant", "acme")?;
/// assert_eq!(message.metadata().get("tenant"), Some("acme"));
/// # Ok::<(), tidewire_core::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Message {
    name: Name,
    payload: Bytes,
    // Most messages have none, and then pay one word for them.
    attributes: Option<Arc<Attributes>>,
}

#[derive(Clone, Default, PartialEq, Eq)]
struct Attributes {
    id: Option<SmolStr>,
    key: Option<SmolStr>,
    metadata: Metadata,
}

impl Message {
    /// The longest id or ordering key, in bytes.
    pub const MAX_ID_LEN: usize = 128;

    /// A message with nothing but a name and a payload.
    #[inline]
    pub fn new(name: Name, payload: impl Into<Bytes>) -> Self {
        Self { name, payload: payload.into(), attributes: None }
    }

    /// Sets the id: any text of 1 to 128 bytes. No driver deduplicates by it.
    pub fn with_id(mut self, id: impl AsRef<str>) -> Result<Self, Error> {
        self.attributes_mut().id = Some(identifier("id", id.as_ref())?);
        Ok(self)
    }

    /// Sets the ordering key: any text of 1 to 128 bytes. A consumer runs messages that share a key
    /// one after another, whatever its concurrency.
    pub fn with_key(mut self, key: impl AsRef<str>) -> Result<Self, Error> {
        self.attributes_mut().key = Some(identifier("ordering key", key.as_ref())?);
        Ok(self)
    }

    /// Adds a metadata entry, or replaces the one with that key. See [`Metadata`] for the limits.
    pub fn with_metadata(
        mut self,
        key: impl AsRef<str>,
        value: impl AsRef<str>,
    ) -> Result<Self, Error> {
        self.attributes_mut().metadata.insert(key.as_ref(), value.as_ref())?;
        Ok(self)
    }

    /// This message with another payload.
    #[inline]
    pub fn with_payload(&self, payload: impl Into<Bytes>) -> Self {
        Self {
            name: self.name.clone(),
            payload: payload.into(),
            attributes: self.attributes.clone(),
        }
    }

    /// The name that it is routed by.
    #[inline]
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// The payload.
    #[inline]
    pub fn payload(&self) -> &Bytes {
        &self.payload
    }

    /// The id, if the publisher gave one.
    #[inline]
    pub fn id(&self) -> Option<&str> {
        self.attributes.as_ref()?.id.as_deref()
    }

    /// The ordering key, if the publisher gave one.
    #[inline]
    pub fn key(&self) -> Option<&str> {
        self.attributes.as_ref()?.key.as_deref()
    }

    /// The metadata, which may be empty.
    pub fn metadata(&self) -> &Metadata {
        static EMPTY: Metadata = Metadata::new();
        self.attributes.as_ref().map_or(&EMPTY, |attributes| &attributes.metadata)
    }

    /// Whether there is no id, key or metadata, so that a name and a body carry all of it.
    #[inline]
    pub fn is_bare(&self) -> bool {
        self.attributes.is_none()
    }

    /// The bytes of the payload, id, key and metadata: what a driver's size limit counts.
    #[inline]
    pub fn size(&self) -> usize {
        let attributes =
            self.attributes.as_deref().map_or(0, |Attributes { id, key, metadata }| {
                [id, key].into_iter().flatten().map(SmolStr::len).sum::<usize>() + metadata.size()
            });
        self.payload.len() + attributes
    }

    fn attributes_mut(&mut self) -> &mut Attributes {
        Arc::make_mut(self.attributes.get_or_insert_default())
    }
}

fn identifier(what: &str, text: &str) -> Result<SmolStr, Error> {
    if (1..=Message::MAX_ID_LEN).contains(&text.len()) {
        return Ok(text.into());
    }
    let text = format!("invalid {what}: it has {} bytes, and must have 1 to 128", text.len());
    Err(Error::new(ErrorKind::InvalidMessage, text))
}

/// Leaves out the payload and the metadata's values, which can be sensitive.
impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("name", &self.name)
            .field("id", &self.id())
            .field("key", &self.key())
            .field("metadata", self.metadata())
            .field("payload_len", &self.payload.len())
            .finish()
    }
}
