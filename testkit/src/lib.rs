//! Conformance suites, fakes and a fault proxy for Tidewire drivers and applications.

mod proxy;

pub use proxy::FaultProxy;
