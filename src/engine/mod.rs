//! What broadcast and job queues share: sending in batches, and "delivery in, settlement out".
//!
//! ```text
//! caller ─▶ sender ─▶ gather ─▶ retry ─▶ driver
//! driver ─▶ inlet ─▶ backlog ─▶ runner ─▶ Handler
//!   ▲ supervisor (subscribe, heartbeat, reconnect)   │
//!   └─────────── keeper (renew, settle, release) ◀───┘
//! ```

mod backlog;
mod backoff;
mod delivery;
mod ender;
mod gather;
mod inlet;
mod keeper;
mod monitor;
mod pace;
pub(crate) mod panic;
mod retry;
mod run;
mod running;
mod schedule;
mod sender;
mod supervisor;
mod telemetry;
mod waiting;

pub(crate) use self::{
    backoff::Backoff,
    delivery::{Delivery, Handler, Outcome, Screened},
    monitor::Monitor,
    run::{Run, RunSettings},
    sender::{SendSettings, Sender, Sink},
    supervisor::Source,
    telemetry::{Observation, Telemetry, Traffic},
    waiting::within,
};
pub use self::{
    monitor::{Health, HealthProbe},
    panic::Panicked,
    running::{Report, Running},
};
