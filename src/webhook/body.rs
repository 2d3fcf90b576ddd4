//! Reading a body within a size, a time, and the memory that all requests share.

use std::{
    error::Error as StdError,
    io,
    pin::pin,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use bytes::{Buf, BufMut, Bytes};
use http_body::Body;
use http_body_util::{BodyExt, LengthLimitError};
use tidewire_core::{BoxError, Error, ErrorKind};

use super::{
    FailureStage, ReceiveError, RejectionReason,
    outcome::{causes, timed_out},
};
use crate::engine::within;

/// A declared length is only a claim, so no more than this is allocated on its word.
const TRUSTED_LENGTH: u64 = 256 << 10;

pub(super) struct BodyReader {
    max_size: usize,
    timeout: Duration,
    free: AtomicUsize,
}

/// One request's share of the bytes in flight, given back on drop.
pub(super) struct Share<'a> {
    reader: &'a BodyReader,
    size: usize,
}

impl BodyReader {
    pub(super) fn new(max_size: usize, max_in_flight: usize, timeout: Duration) -> Self {
        Self { max_size, timeout, free: AtomicUsize::new(max_in_flight) }
    }

    pub(super) async fn read(
        &self,
        body: impl Body<Error: Into<BoxError>>,
    ) -> Result<(Bytes, Share<'_>), ReceiveError> {
        let stalled = || timed_out("reading the body", self.timeout);
        let read = within(self.timeout, pin!(self.collect(body))).await;
        read.ok_or_else(|| ReceiveError::unavailable(FailureStage::Read, stalled()))?
    }

    async fn collect(
        &self,
        body: impl Body<Error: Into<BoxError>>,
    ) -> Result<(Bytes, Share<'_>), ReceiveError> {
        let declared = body.size_hint().lower();
        if declared > self.max_size as u64 {
            return Err(self.too_large());
        }
        let (mut body, mut share) = (pin!(body), Share { reader: self, size: 0 });
        // A body that comes in one frame is never copied.
        let (mut first, mut joined) = (Bytes::new(), Vec::new());
        while !body.is_end_stream()
            && let Some(frame) = body.frame().await
        {
            let frame = frame.map_err(|error| classify(error.into()))?;
            let Ok(mut data) = frame.into_data() else { continue };
            let is_first = share.size == 0;
            share.grow(data.remaining())?;
            if is_first {
                first = data.copy_to_bytes(data.remaining());
            } else if data.has_remaining() {
                if joined.is_empty() {
                    joined.reserve(share.size.max(declared.min(TRUSTED_LENGTH) as usize));
                    joined.put(std::mem::take(&mut first));
                }
                joined.put(data);
            }
        }
        Ok((if joined.is_empty() { first } else { joined.into() }, share))
    }

    fn too_large(&self) -> ReceiveError {
        let text = format!("the body is over the limit of {} bytes", self.max_size);
        ReceiveError::too_large(Error::new(ErrorKind::TooLarge, text).into())
    }
}

impl Share<'_> {
    /// Bytes count as they arrive, so that a sender cannot hold room by only announcing them.
    fn grow(&mut self, bytes: usize) -> Result<(), ReceiveError> {
        if bytes > self.reader.max_size - self.size {
            return Err(self.reader.too_large());
        }
        if self.reader.free.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes)).is_err()
        {
            let full = Error::new(ErrorKind::Full, "the bodies in flight are at their limit");
            return Err(ReceiveError::unavailable(FailureStage::Read, full));
        }
        self.size += bytes;
        Ok(())
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.reader.free.fetch_add(self.size, Relaxed);
    }
}

fn classify(error: BoxError) -> ReceiveError {
    if causes(&*error).any(|cause| cause.is::<LengthLimitError>()) {
        ReceiveError::too_large(error)
    } else if causes(&*error).any(is_interruption) {
        ReceiveError::unavailable(FailureStage::Read, error)
    } else {
        ReceiveError::rejected(
            RejectionReason::UnreadableBody,
            http::StatusCode::BAD_REQUEST,
            error,
        )
    }
}

fn is_interruption(cause: &(dyn StdError + 'static)) -> bool {
    use io::ErrorKind::{ConnectionAborted, ConnectionReset, Interrupted, TimedOut};
    let kind = cause.downcast_ref().map(io::Error::kind);
    // Each server and middleware has a type of its own for these; their wording is what they share.
    let text = cause.to_string().to_ascii_lowercase();
    matches!(kind, Some(ConnectionAborted | ConnectionReset | Interrupted | TimedOut))
        || ["timeout", "timed out", "deadline", "cancel"].iter().any(|word| text.contains(word))
}
