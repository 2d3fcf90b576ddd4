//! What was sent and what was handled, in a few bytes a message so that it is not taken for a leak.

use std::collections::HashMap;
use std::time::Duration;

use tidewire::driver::{Guarantees, Retention};
use tidewire::{Error, ErrorKind};
use tidewire_integration::load::Flow;

#[derive(Default)]
pub(crate) struct Ledger {
    flow: Flow,
    /// By number, less one.
    entries: Vec<Entry>,
    listeners: HashMap<String, Listener>,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    /// Accepted, with a permanent listener to go to.
    owed: bool,
    refused: bool,
    handled: bool,
}

#[derive(Default)]
struct Listener {
    seen: Vec<u64>,
    highest: u64,
}

impl Ledger {
    pub(crate) fn new(guarantees: Guarantees) -> Self {
        let (retains, may_duplicate) =
            (guarantees.retention != Retention::None, guarantees.duplicates);
        Self { flow: Flow { retains, may_duplicate, ..Flow::default() }, ..Self::default() }
    }

    /// The number of the next call.
    pub(crate) fn send(&mut self) -> u64 {
        self.entries.push(Entry::default());
        self.flow.sent += 1;
        self.flow.sent
    }

    pub(crate) fn returned(
        &mut self,
        number: u64,
        result: Result<(), Error>,
        took: Duration,
        is_wanted: bool,
    ) {
        self.flow.slowest = self.flow.slowest.max(took);
        match result {
            Ok(()) => {
                self.flow.accepted += 1;
                self.entry(number).owed = is_wanted;
            }
            Err(error) => {
                assert!(error.is_retryable(), "an outage made a call fail for good: {error:?}");
                self.flow.failed += 1;
                self.entry(number).refused = error.kind() != ErrorKind::OutcomeUnknown;
            }
        }
    }

    pub(crate) fn add_listener(&mut self, name: &str) {
        self.listeners.insert(name.into(), Listener::default());
    }

    pub(crate) fn remove_listener(&mut self, name: &str) {
        self.listeners.remove(name);
    }

    pub(crate) fn handled(&mut self, listener: &str, number: u64) {
        self.entry(number).handled = true;
        // A delivery that had captured a listener still runs it after its removal.
        let Some(Listener { seen, highest }) = self.listeners.get_mut(listener) else { return };
        let (word, bit) = (number as usize / 64, 1 << (number % 64));
        seen.resize(seen.len().max(word + 1), 0);
        self.flow.duplicates += u64::from(seen[word] & bit != 0);
        seen[word] |= bit;
        *highest = number.max(*highest);
    }

    pub(crate) fn flow(&self) -> Flow {
        let count = |is: fn(&&Entry) -> bool| self.entries.iter().filter(is).count() as u64;
        Flow {
            reached: self.listeners.values().map(|listener| listener.highest).min().unwrap_or(0),
            missing: count(|entry| entry.owed && !entry.handled),
            phantoms: count(|entry| entry.refused && entry.handled),
            ..self.flow.clone()
        }
    }

    fn entry(&mut self, number: u64) -> &mut Entry {
        &mut self.entries[number as usize - 1]
    }
}
