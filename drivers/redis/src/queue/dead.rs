//! Listing, requeuing and discarding dead letters, a page at a time.

use bytes::Bytes;
use tidewire_core::{
    Error,
    driver::{DeadAction, DeadJob, Selection},
};

use super::{
    keys::{Entry, Keys, elements},
    scripts,
};
use crate::commands::Commands;

/// Small, since each entry can be as large as a job.
const PAGE: usize = 32;

/// A walk over the dead letters that were there when it began, oldest first.
struct Pages<'a> {
    commands: &'a Commands,
    key: &'a str,
    start: Vec<u8>,
    /// `None` if there were none.
    last: Option<Bytes>,
}

impl<'a> Pages<'a> {
    async fn new(commands: &'a Commands, keys: &'a Keys) -> Result<Self, Error> {
        let mut newest = redis::cmd("XREVRANGE");
        newest.arg(&keys.dead).arg("+").arg("-").arg("COUNT").arg(1);
        let last = elements(commands.query(&newest).await?)?.pop().map(Entry::parse).transpose()?;
        Ok(Self { commands, key: &keys.dead, start: b"-".into(), last: last.map(|entry| entry.id) })
    }

    /// Up to `count` more, each with the id of its entry. None at the end.
    async fn next(&mut self, count: usize) -> Result<Vec<(Bytes, DeadJob)>, Error> {
        let Some(last) = &self.last else { return Ok(Vec::new()) };
        let mut range = redis::cmd("XRANGE");
        range.arg(self.key).arg(&self.start).arg(&last[..]).arg("COUNT").arg(count);
        let entries = elements(self.commands.query(&range).await?)?;
        let page: Vec<_> = entries
            .into_iter()
            .map(|entry| Entry::parse(entry).map(letter))
            .collect::<Result<_, _>>()?;
        if let Some((id, _)) = page.last() {
            self.start = [b"(", &id[..]].concat();
        }
        Ok(page)
    }
}

fn letter(mut entry: Entry) -> (Bytes, DeadJob) {
    let mut text =
        |field| String::from_utf8_lossy(&entry.take(field).unwrap_or_default()).into_owned();
    let (id, reason) = (text(b"id"), text(b"reason"));
    (entry.id.clone(), DeadJob { id, reason, body: entry.into_body() })
}

pub(super) async fn list(
    commands: &Commands,
    keys: &Keys,
    limit: usize,
) -> Result<Vec<DeadJob>, Error> {
    let (mut pages, mut letters) = (Pages::new(commands, keys).await?, Vec::new());
    while letters.len() < limit {
        let page = pages.next(PAGE.min(limit - letters.len())).await?;
        if page.is_empty() {
            break;
        }
        letters.extend(page.into_iter().map(|(_, letter)| letter));
    }
    Ok(letters)
}

pub(super) async fn take(
    commands: &Commands,
    keys: &Keys,
    which: &Selection,
    action: DeadAction,
) -> Result<usize, Error> {
    let action = match action {
        DeadAction::Requeue => "requeue",
        DeadAction::Discard => "discard",
    };
    let (mut pages, mut taken) = (Pages::new(commands, keys).await?, 0);
    loop {
        let page = pages.next(PAGE).await?;
        if page.is_empty() {
            return Ok(taken);
        }
        let selected = page.iter().filter(|(_, letter)| which.contains(&letter.id));
        let entries: Vec<&[u8]> = selected.map(|(entry, _)| &entry[..]).collect();
        if !entries.is_empty() {
            let mut call = scripts::TAKE_DEAD.on(keys);
            taken += commands.invoke::<usize>(call.arg(action).arg(entries)).await?;
        }
    }
}
