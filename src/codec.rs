//! How values become payloads. [`Json`] is the default; implement [`Encode`] and [`Decode`] on a
//! marker type for another format.
//!
//! ```
//! use tidewire::{BoxError, Bytes, Topic, codec::{Decode, Encode}};
//!
//! struct BigEndian;
//!
//! impl Encode<u64> for BigEndian {
//!     fn encode(value: &u64, out: &mut Vec<u8>) -> Result<(), BoxError> {
//!         out.extend(value.to_be_bytes());
//!         Ok(())
//!     }
//! }
//!
//! impl Decode<u64> for BigEndian {
//!     fn decode(payload: &Bytes) -> Result<u64, BoxError> {
//!         Ok(u64::from_be_bytes(payload[..].try_into()?))
//!     }
//! }
//!
//! const TICK: Topic<u64, BigEndian> = Topic::with_codec("clock.tick");
//! assert_eq!(TICK.message(&1)?.payload().len(), 8);
//! # Ok::<(), tidewire::Error>(())
//! ```

use std::cell::Cell;

use serde::{Serialize, de::DeserializeOwned};
use tidewire_core::{BoxError, Bytes, Error, ErrorKind, Message, Name};

/// Writes values of type `T`.
pub trait Encode<T> {
    /// Appends the encoding of `value` to `out`, which is empty.
    fn encode(value: &T, out: &mut Vec<u8>) -> Result<(), BoxError>;
}

/// Reads values of type `T`.
pub trait Decode<T> {
    /// Reads one payload. An error is a permanent failure of the listener that wanted the value.
    fn decode(payload: &Bytes) -> Result<T, BoxError>;
}

/// JSON, through serde.
#[derive(Clone, Copy, Debug)]
pub struct Json;

impl<T: Serialize> Encode<T> for Json {
    #[inline]
    fn encode(value: &T, out: &mut Vec<u8>) -> Result<(), BoxError> {
        Ok(serde_json::to_writer(out, value)?)
    }
}

impl<T: DeserializeOwned> Decode<T> for Json {
    #[inline]
    fn decode(payload: &Bytes) -> Result<T, BoxError> {
        // Checking the text once is quicker than letting the parser check each string.
        Ok(serde_json::from_str(str::from_utf8(payload)?)?)
    }
}

/// The bytes themselves, as `Bytes` or `Vec<u8>`.
#[derive(Clone, Copy, Debug)]
pub struct Raw;

impl<T: AsRef<[u8]>> Encode<T> for Raw {
    fn encode(value: &T, out: &mut Vec<u8>) -> Result<(), BoxError> {
        out.extend_from_slice(value.as_ref());
        Ok(())
    }
}

impl<T: From<Bytes>> Decode<T> for Raw {
    fn decode(payload: &Bytes) -> Result<T, BoxError> {
        Ok(payload.clone().into())
    }
}

/// Encodes through a buffer that the thread reuses, so that a message costs one exact allocation.
#[inline]
pub(crate) fn encode<T, C: Encode<T>>(name: &Name, value: &T) -> Result<Message, Error> {
    const KEPT: usize = 256 << 10;
    thread_local!(static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

    let mut scratch = SCRATCH.take();
    scratch.clear();
    C::encode(value, &mut scratch).map_err(|cause| {
        Error::caused(ErrorKind::Codec, format_args!("cannot encode a value for `{name}`"), cause)
    })?;
    let message = Message::new(name.clone(), Bytes::copy_from_slice(&scratch));
    if scratch.capacity() <= KEPT {
        SCRATCH.set(scratch);
    }
    Ok(message)
}

#[inline]
pub(crate) fn decode<T, C: Decode<T>>(message: &Message) -> Result<T, Error> {
    C::decode(message.payload()).map_err(|cause| {
        Error::caused(
            ErrorKind::Codec,
            format_args!("cannot decode the payload of `{}`", message.name()),
            cause,
        )
    })
}
