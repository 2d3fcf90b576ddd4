//! Tidewire as a contender, through its public API.

pub(crate) mod broadcast;
pub(crate) mod jobs;
pub(crate) mod webhooks;
