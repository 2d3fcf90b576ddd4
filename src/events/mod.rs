//! Notifications about Tidewire's own work: failures, outages, drops and retries.
//!
//! Give one [`Events`] to the builders of the parts that you want to watch. The events of jobs and
//! of webhooks are in the modules `queue` and `webhook`.

mod bus;
mod types;

pub use bus::{Event, EventRegistration, Events};
pub use types::*;
