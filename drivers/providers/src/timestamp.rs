//! Signed times, in whole seconds since 1970.

use std::time::{Duration, SystemTime};

use crate::VerifyError;

/// What the providers' own libraries allow.
pub(crate) const TOLERANCE: Duration = Duration::from_mins(5);

pub(crate) fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

/// Call it after the signature has matched, so that a stale timestamp always means a genuine request.
pub(crate) fn check(text: &str, now: SystemTime, tolerance: Duration) -> Result<(), VerifyError> {
    let signed: u64 = text.parse().map_err(|_| VerifyError::Malformed("timestamp"))?;
    let skew = Duration::from_secs(signed.abs_diff(seconds(now)));
    if skew <= tolerance { Ok(()) } else { Err(VerifyError::StaleTimestamp { skew }) }
}
