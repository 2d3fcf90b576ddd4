//! The Redis driver against a real server.

mod access;
mod channels;
mod conformance;
mod fixture;
mod layout;
mod leases;
mod outages;
