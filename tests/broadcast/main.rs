//! The rules of delivery, on the memory driver and on a scripted one. Time is paused throughout.
#![cfg(feature = "memory")]

mod back_pressure;
mod connecting;
mod delivery;
mod outages;
mod publishing;
mod registrations;
mod rig;
mod scripted;
mod stopping;
