//! What a client needs to reach the SNS and SQS emulator, and nothing else.
//!
//! `.cargo/config.toml` puts the same keys, and `AWS_EC2_METADATA_DISABLED=true`, in the environment of every test,
//! so a driver that is connected by [`url`] never looks further for credentials.

/// The region of everything in the emulator.
pub const REGION: &str = "us-east-1";
/// The account that owns everything in the emulator.
pub const ACCOUNT: &str = "123456789012";
/// A static access key id.
pub const ACCESS_KEY_ID: &str = "testing";
/// The secret for [`ACCESS_KEY_ID`].
pub const SECRET_ACCESS_KEY: &str = "testing";

/// Set for every child process and container.
pub(crate) const ENVIRONMENT: [(&str, &str); 6] = [
    ("AWS_ACCESS_KEY_ID", ACCESS_KEY_ID),
    ("AWS_SECRET_ACCESS_KEY", SECRET_ACCESS_KEY),
    ("AWS_REGION", REGION),
    ("AWS_DEFAULT_REGION", REGION),
    ("AWS_EC2_METADATA_DISABLED", "true"),
    ("NO_PROXY", "127.0.0.1,localhost"),
];

/// Adds the region and `endpoint` (from [`Broker::url`](crate::Broker::url) or
/// [`url_through`](crate::Broker::url_through)) to an `sns://` or `sqs://` URL.
///
/// ```
/// assert_eq!(
///     tidewire_integration::aws::url("sqs://orders?provision=true", "http://127.0.0.1:5000"),
///     "sqs://orders?provision=true&region=us-east-1&endpoint=http://127.0.0.1:5000",
/// );
/// ```
pub fn url(resource: &str, endpoint: &str) -> String {
    crate::with_option(resource, &format!("region={REGION}&endpoint={endpoint}"))
}
