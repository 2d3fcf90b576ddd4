//! The message and the webhook body.

use serde::{Deserialize, Serialize};
use serde_json::json;

/// The message that every contender encodes and decodes.
#[derive(Clone, Debug, Serialize, Deserialize, ruststream::Outgoing)]
pub struct Order {
    id: u64,
    customer: String,
    cents: u64,
    currency: String,
    paid: bool,
    note: String,
}

/// Keeps every id at 16 digits, so that all messages have the same size.
const ID_BASE: u64 = 1_000_000_000_000_000;

impl Order {
    /// An order whose JSON has `size` bytes.
    pub(crate) fn of_size(size: usize) -> Self {
        let mut order = Self {
            id: ID_BASE,
            customer: "cus_4QFJOjw2pOmAGJ".into(),
            cents: 12_950,
            currency: "EUR".into(),
            paid: true,
            note: String::new(),
        };
        let padding = size.saturating_sub(json!(order).to_string().len());
        order.note = "leave it with the neighbour ".chars().cycle().take(padding).collect();
        order
    }

    /// Its place in the trial or, when latency is measured, the nanosecond at which it was sent.
    pub fn mark(&self) -> u64 {
        self.id - ID_BASE
    }

    pub(crate) fn set_mark(&mut self, mark: u64) {
        self.id = ID_BASE + mark;
    }
}

/// What a webhook handler wants of [`invoice_event`].
#[derive(Debug, Deserialize)]
pub struct Invoice {
    pub id: String,
    #[serde(rename = "type")]
    pub event_type: String,
    pub created: u64,
    pub data: Data,
}

#[derive(Debug, Deserialize)]
pub struct Data {
    pub customer: String,
    pub lines: Vec<Line>,
}

#[derive(Debug, Deserialize)]
pub struct Line {
    pub sku: String,
    pub description: String,
    pub quantity: u32,
    pub cents: u64,
}

/// A webhook body of about `size` bytes. Its members are in alphabetical order, so the type comes
/// last, which is the worst place for a receiver that routes before it decodes.
pub fn invoice_event(size: usize) -> String {
    let line = |n: usize| {
        json!({
            "cents": 1_000 + n, "description": format!("Seat licence, monthly, team {n:04}"),
            "quantity": 1 + n % 9, "sku": format!("sku_{n:012}"),
            "tax": { "inclusive": false, "rate": 0.19 },
        })
    };
    let lines: Vec<_> = (0..(size - 100) / (line(0).to_string().len() + 1)).map(line).collect();
    let event = json!({
        "created": 1_790_000_000, "data": { "customer": "cus_4QFJOjw2pOmAGJ", "lines": lines },
        "event": "invoice.paid", "id": "evt_1NG8Du2eZvKYlo2C", "type": "invoice.paid",
    });
    event.to_string()
}
