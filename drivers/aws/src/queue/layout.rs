//! Where and how jobs and dead letters are stored. Later releases must go on reading this.

use std::time::Duration;

use aws_sdk_sqs::types::{Message, MessageSystemAttributeName::ApproximateReceiveCount};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use tidewire_core::{
    driver::{DeadJob, Prefix},
    name::QueueName,
};

use crate::{
    batch::Entry,
    resource::{MAX_QUEUE_NAME, Resource, fingerprint},
    sqs::{self, seconds},
};

/// What a job's size limit leaves free for the attributes of its dead letter.
pub(super) const ATTRIBUTES: usize = DeadJob::MAX_REASON_LEN + 1024;

const ID: &str = "id";
const REASON: &str = "reason";
const ABANDONED: &str = "abandoned";
const ENCODING: &str = "encoding";
/// Keeps an encoded body from being empty.
const BASE64: &str = "base64:";

/// Which of a job queue's two SQS queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Part {
    Jobs,
    Dead,
}

/// `[PREFIX-]NAME-jobs-QUEUE` or `[PREFIX-]NAME-dead-QUEUE`. Where SQS would refuse that, it is cut
/// short and ends in a fingerprint of the whole.
pub(super) fn locate(base: &Resource, prefix: &Prefix, queue: &QueueName, part: Part) -> Resource {
    let part = if part == Part::Jobs { "jobs" } else { "dead" };
    let mut name = format!("{}-{part}-{queue}", base.stem());
    if let Some(prefix) = prefix.as_str().strip_suffix('.') {
        name = format!("{prefix}-{name}");
    }
    if name.len() > MAX_QUEUE_NAME || name.contains('.') {
        name = format!("{:.63}-{:.16}", name.replace('.', "_"), fingerprint(&name));
    }
    Resource { name, home: base.home.clone() }
}

/// A job, whose explicit delay overrides any that the queue has.
pub(super) fn job(body: &[u8], delay: Duration) -> Entry {
    let is_sendable = |c| matches!(c, '\t' | '\n' | '\r' | ' '..='\u{FFFD}' | '\u{10000}'..);
    let text = str::from_utf8(body).ok();
    let (body, attributes) = match text.filter(|t| !t.is_empty() && t.chars().all(is_sendable)) {
        Some(text) => (text.to_owned(), Vec::new()),
        None => (format!("{BASE64}{}", STANDARD.encode(body)), vec![(ENCODING, "base64".into())]),
    };
    Entry { body, attributes, delay_seconds: Some(seconds(delay)), fifo: None }
}

/// A fresh copy of a job that is handed back, with the count that the old copy had.
pub(super) fn released(body: &[u8], abandoned: u32, max_size: usize) -> Entry {
    let mut entry = job(body, Duration::ZERO);
    if abandoned > 0 {
        annotate(&mut entry, ABANDONED, &abandoned.to_string(), max_size);
    }
    entry
}

pub(super) fn dead_letter(dead: &DeadJob, max_size: usize) -> Entry {
    let mut entry = job(&dead.body, Duration::ZERO);
    annotate(&mut entry, ID, &dead.id, max_size);
    annotate(&mut entry, REASON, &dead.reason, max_size);
    entry
}

/// Adds an attribute if it fits. Another client's body may fill the whole limit, and keeping that
/// matters more.
fn annotate(entry: &mut Entry, name: &'static str, value: &str, max_size: usize) {
    entry.attributes.push((name, value.to_owned()));
    if value.is_empty() || entry.size() > max_size {
        entry.attributes.pop();
    }
}

fn attribute<'a>(message: &'a Message, name: &str) -> Option<&'a str> {
    message.message_attributes()?.get(name)?.string_value()
}

pub(super) fn take_body(message: &mut Message) -> Bytes {
    let text = message.body.take().unwrap_or_default();
    let encoded = text.strip_prefix(BASE64).filter(|_| attribute(message, ENCODING).is_some());
    encoded.and_then(|encoded| STANDARD.decode(encoded).ok()).unwrap_or(text.into_bytes()).into()
}

/// The deliveries before this one that ended in neither a settlement nor a release.
pub(super) fn abandoned(message: &Message) -> u32 {
    let number = |text: Option<&str>| text.and_then(|text| text.parse::<u32>().ok()).unwrap_or(0);
    let receives = number(sqs::system(message, &ApproximateReceiveCount));
    receives.saturating_sub(1).saturating_add(number(attribute(message, ABANDONED)))
}

/// Reads a dead letter, also one that a redrive policy or another client put there.
pub(super) fn take_dead_letter(message: &mut Message) -> DeadJob {
    DeadJob {
        body: take_body(message),
        id: attribute(message, ID).or(message.message_id()).unwrap_or_default().to_owned(),
        reason: attribute(message, REASON).unwrap_or_default().to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(base: &str, prefix: &str, queue: &str, part: Part) -> String {
        let (base, prefix) =
            (Resource::queue(base).expect("base"), prefix.parse().expect("prefix"));
        locate(&base, &prefix, &queue.parse().expect("queue"), part).name
    }

    #[test]
    fn queue_names_are_a_stored_format() {
        assert_eq!(name("shop", "", "default", Part::Jobs), "shop-jobs-default");
        assert_eq!(name("shop.fifo", "eu", "mail", Part::Dead), "eu-shop-dead-mail");
        assert_eq!(
            name("shop", "eu.a", "mail", Part::Jobs),
            "eu_a-shop-jobs-mail-427a5bd9aca5da65"
        );
    }

    #[test]
    fn names_that_are_cut_short_stay_valid_and_apart() {
        let base = "b".repeat(80);
        let [jobs, dead] = [Part::Jobs, Part::Dead].map(|part| name(&base, "eu", "mail", part));
        assert_ne!(jobs, dead);
        assert!(Resource::queue(&jobs).is_ok() && Resource::queue(&dead).is_ok());
    }

    #[test]
    fn a_body_that_sqs_would_refuse_is_encoded() {
        let stored = |body: &[u8]| job(body, Duration::ZERO).body;
        assert_eq!(stored(b""), "base64:");
        assert_eq!(stored(b"\0"), "base64:AA==");
        assert_eq!(stored(b"\xff"), "base64:/w==");
        assert_eq!(stored("\u{FFFF}".as_bytes()), "base64:77+/");
        assert_eq!(stored("\té😀".as_bytes()), "\té😀");
    }

    #[test]
    fn a_delay_is_rounded_up() {
        assert_eq!(job(b"x", Duration::from_millis(1001)).delay_seconds, Some(2));
    }

    #[test]
    fn the_largest_job_leaves_room_for_the_longest_id_and_reason() {
        let dead = DeadJob {
            id: "i".repeat(128),
            body: vec![b'x'; sqs::MAX_SIZE - ATTRIBUTES].into(),
            reason: "r".repeat(DeadJob::MAX_REASON_LEN),
        };
        assert_eq!(dead_letter(&dead, sqs::MAX_SIZE).attributes.len(), 2);
        let full = DeadJob { body: vec![b'x'; sqs::MAX_SIZE].into(), ..dead };
        assert_eq!(dead_letter(&full, sqs::MAX_SIZE).size(), sqs::MAX_SIZE);
    }
}
