//! Tidewire's in-process driver.
