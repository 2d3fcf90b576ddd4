//! Tidewire's Amazon SNS and SQS driver.
