//! The receiving side: where a driver puts messages, what runs them, and how that can fail.

mod failure;
mod inbox;
mod listener;

pub use failure::{Failure, ResultExt};
pub use inbox::{Inbox, Leased, Notice, Room};
pub use listener::{Handling, Listener};
