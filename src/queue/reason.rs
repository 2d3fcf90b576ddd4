//! Why a job died, in the form that is stored beside its dead letter.

use std::{fmt::Write, time::SystemTime};

use serde::{Deserialize, Serialize};
use tidewire_core::{consumer::Failure, driver::DeadJob};

/// Why a job gets no more attempts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Fate {
    /// Its handler failed permanently.
    Permanent,
    /// Its last attempt failed.
    Exhausted,
    /// It is not a job, or its payload is not what the handler takes.
    Undecodable,
    /// Workers kept dying while they held it.
    Crashed,
    /// Something else put it there, such as the broker itself or a later release.
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Reason {
    pub(super) fate: Fate,
    pub(super) attempts: u32,
    /// Seconds since the Unix epoch.
    pub(super) at: Option<u64>,
    pub(super) error: String,
}

impl Reason {
    pub(super) fn new(fate: Fate, attempts: u32, failure: &Failure) -> Self {
        let at = SystemTime::UNIX_EPOCH.elapsed().ok().map(|elapsed| elapsed.as_secs());
        Self { fate, attempts, at, error: failure.to_string() }
    }

    /// Reads a stored reason. Any other text becomes the error of an unknown fate.
    pub(super) fn read(stored: String) -> Self {
        serde_json::from_str(&stored).unwrap_or(Self { error: stored, ..Self::default() })
    }

    /// ASCII JSON, which any broker's header can hold, with the error cut to fit.
    pub(super) fn write(mut self) -> String {
        let mut kept = DeadJob::MAX_REASON_LEN;
        loop {
            self.error.truncate(self.error.floor_char_boundary(kept));
            let mut stored = String::new();
            for unit in serde_json::json!(self).to_string().encode_utf16() {
                match u8::try_from(unit) {
                    Ok(byte @ b' '..=b'~') => stored.push(byte.into()),
                    _ => drop(write!(stored, "\\u{unit:04x}")),
                }
            }
            if stored.len() <= DeadJob::MAX_REASON_LEN {
                return stored;
            }
            kept = kept * 7 / 8;
        }
    }
}
