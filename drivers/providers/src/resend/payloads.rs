//! Resend's own descriptions of these payloads disagree, and they grow. So only the id is required,
//! anything else may be absent or null, unknown members are ignored, and no value is a closed enum.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

fn one_or_many<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Shape {
        Many(Vec<Option<String>>),
        One(Option<String>),
    }
    Ok(match Shape::deserialize(from)? {
        Shape::Many(many) => many.into_iter().flatten().collect(),
        Shape::One(one) => one.into_iter().collect(),
    })
}

fn tags<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected tags as an object or a list of names and values")]
    enum Shape {
        Map(Option<BTreeMap<String, String>>),
        List(Vec<EmailHeader>),
    }
    Ok(match Shape::deserialize(from)? {
        Shape::Map(map) => map.unwrap_or_default(),
        Shape::List(list) => list.into_iter().map(|tag| (tag.name, tag.value)).collect(),
    })
}

/// An email that you sent. The parts that belong to one event are `None` in the others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Email {
    /// The id of the email, which all its events share.
    pub email_id: String,
    /// When the email was created, which is not the time of the event.
    #[serde(default, deserialize_with = "nullable")]
    pub created_at: String,
    /// The sender.
    #[serde(default, deserialize_with = "nullable")]
    pub from: String,
    /// The recipients.
    #[serde(default, deserialize_with = "one_or_many")]
    pub to: Vec<String>,
    /// The subject line.
    #[serde(default, deserialize_with = "nullable")]
    pub subject: String,
    /// The `Message-ID` header.
    pub message_id: Option<String>,
    /// The broadcast that it was part of.
    pub broadcast_id: Option<String>,
    /// The template that it was made from.
    pub template_id: Option<String>,
    /// The tags given when it was sent.
    #[serde(default, deserialize_with = "tags")]
    pub tags: BTreeMap<String, String>,
    /// The custom headers given when it was sent.
    #[serde(default, deserialize_with = "nullable")]
    pub headers: Vec<EmailHeader>,
    /// In `email.bounced`.
    pub bounce: Option<Bounce>,
    /// In `email.clicked`.
    pub click: Option<Click>,
    /// In `email.failed`.
    pub failed: Option<SendFailure>,
    /// In `email.suppressed`.
    pub suppressed: Option<Suppression>,
}

/// A custom header of an email.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EmailHeader {
    /// Its name.
    #[serde(default, deserialize_with = "nullable")]
    pub name: String,
    /// Its value.
    #[serde(default, deserialize_with = "nullable")]
    pub value: String,
}

/// Why the recipient's server refused an email.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Bounce {
    /// Such as `Permanent` or `Transient`.
    #[serde(rename = "type", default, deserialize_with = "nullable")]
    pub kind: String,
    /// Such as `General` or `MailboxFull`.
    #[serde(rename = "subType", default, deserialize_with = "nullable")]
    pub sub_type: String,
    /// The reason, in words.
    #[serde(default, deserialize_with = "nullable")]
    pub message: String,
    /// What the server replied.
    #[serde(rename = "diagnosticCode", default, deserialize_with = "one_or_many")]
    pub diagnostic_code: Vec<String>,
}

/// A click on a link in an email.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Click {
    /// The URL.
    #[serde(default, deserialize_with = "nullable")]
    pub link: String,
    /// When it was clicked.
    #[serde(default, deserialize_with = "nullable")]
    pub timestamp: String,
    /// The address that the click came from.
    #[serde(rename = "ipAddress", default, deserialize_with = "nullable")]
    pub ip_address: String,
    /// The browser that it came from.
    #[serde(rename = "userAgent", default, deserialize_with = "nullable")]
    pub user_agent: String,
}

/// Why Resend could not send an email.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SendFailure {
    /// Such as `reached_daily_quota`.
    #[serde(default, deserialize_with = "nullable")]
    pub reason: String,
}

/// Why Resend held an email back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Suppression {
    /// Such as `OnAccountSuppressionList`.
    #[serde(rename = "type", default, deserialize_with = "nullable")]
    pub kind: String,
    /// The reason, in words.
    #[serde(default, deserialize_with = "nullable")]
    pub message: String,
    /// What put the address on the list.
    pub reason: Option<String>,
    /// What a server replied at that time.
    #[serde(rename = "diagnosticCode", default, deserialize_with = "one_or_many")]
    pub diagnostic_code: Vec<String>,
}

/// An email sent to you. Its content is not in the event; fetch it by `email_id`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReceivedEmail {
    /// The id of the email.
    pub email_id: String,
    /// When it arrived.
    #[serde(default, deserialize_with = "nullable")]
    pub created_at: String,
    /// The sender.
    #[serde(default, deserialize_with = "nullable")]
    pub from: String,
    /// The recipients.
    #[serde(default, deserialize_with = "one_or_many")]
    pub to: Vec<String>,
    /// Those copied.
    #[serde(default, deserialize_with = "one_or_many")]
    pub cc: Vec<String>,
    /// Those copied blind.
    #[serde(default, deserialize_with = "one_or_many")]
    pub bcc: Vec<String>,
    /// The addresses that it was received for.
    #[serde(default, deserialize_with = "one_or_many")]
    pub received_for: Vec<String>,
    /// The `Message-ID` header.
    #[serde(default, deserialize_with = "nullable")]
    pub message_id: String,
    /// The subject line.
    #[serde(default, deserialize_with = "nullable")]
    pub subject: String,
    /// What was attached, without the content.
    #[serde(default, deserialize_with = "nullable")]
    pub attachments: Vec<Attachment>,
}

/// A file attached to a received email.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attachment {
    /// The id to fetch it by.
    #[serde(default, deserialize_with = "nullable")]
    pub id: String,
    /// The name that the sender gave it.
    pub filename: Option<String>,
    /// Its media type.
    pub content_type: Option<String>,
    /// `inline` or `attachment`.
    pub content_disposition: Option<String>,
    /// How the HTML refers to it.
    pub content_id: Option<String>,
}

/// A contact.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Contact {
    /// The id of the contact.
    pub id: String,
    /// The address.
    #[serde(default, deserialize_with = "nullable")]
    pub email: String,
    /// The first name.
    pub first_name: Option<String>,
    /// The last name.
    pub last_name: Option<String>,
    /// Whether they left all broadcasts.
    #[serde(default, deserialize_with = "nullable")]
    pub unsubscribed: bool,
    /// The audience that they are in.
    pub audience_id: Option<String>,
    /// The segments that they are in.
    #[serde(default, deserialize_with = "nullable")]
    pub segment_ids: Vec<String>,
    /// When the contact was created.
    #[serde(default, deserialize_with = "nullable")]
    pub created_at: String,
    /// When it last changed.
    #[serde(default, deserialize_with = "nullable")]
    pub updated_at: String,
}

/// A contact's choice of topics.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ContactTopics {
    /// The contact's address.
    pub email: String,
    /// The choice for each topic.
    #[serde(default, deserialize_with = "nullable")]
    pub topics: Vec<Subscription>,
}

/// The choice for one topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Subscription {
    /// The id of the topic.
    #[serde(default, deserialize_with = "nullable")]
    pub id: String,
    /// `opt_in` or `opt_out`.
    #[serde(default, deserialize_with = "nullable")]
    pub subscription: String,
}

/// A domain that you send from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Domain {
    /// The id of the domain.
    pub id: String,
    /// The domain name.
    #[serde(default, deserialize_with = "nullable")]
    pub name: String,
    /// Such as `verified` or `pending`.
    #[serde(default, deserialize_with = "nullable")]
    pub status: String,
    /// Where its email is sent from.
    #[serde(default, deserialize_with = "nullable")]
    pub region: String,
    /// When it was added.
    #[serde(default, deserialize_with = "nullable")]
    pub created_at: String,
    /// The DNS records that it needs.
    #[serde(default, deserialize_with = "nullable")]
    pub records: Vec<DnsRecord>,
}

/// A DNS record that a domain needs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DnsRecord {
    /// Its purpose, such as `SPF` or `DKIM`.
    #[serde(default, deserialize_with = "nullable")]
    pub record: String,
    /// Its name.
    #[serde(default, deserialize_with = "nullable")]
    pub name: String,
    /// Such as `MX` or `TXT`.
    #[serde(rename = "type", default, deserialize_with = "nullable")]
    pub kind: String,
    /// Its value.
    #[serde(default, deserialize_with = "nullable")]
    pub value: String,
    /// Its lifetime, such as `Auto`.
    #[serde(default, deserialize_with = "nullable")]
    pub ttl: String,
    /// Whether Resend has found it.
    #[serde(default, deserialize_with = "nullable")]
    pub status: String,
    /// Its priority, for `MX`.
    pub priority: Option<u32>,
}
