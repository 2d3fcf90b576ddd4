//! Tidewire's MQTT 5 driver.
