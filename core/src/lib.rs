//! The vocabulary and driver contracts of Tidewire.
