//! What MQTT's reason codes and a socket's errors mean to the engine.

use std::{fmt, io};

use tidewire_core::{BoxError, Error, ErrorKind, driver::Tls};

/// The reason code of an acknowledgement or a disconnection. All packets share one table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reason(pub(crate) u8);

impl Reason {
    pub(crate) const SUCCESS: Self = Self(0);
    pub(crate) const UNSUPPORTED_VERSION: Self = Self(0x84);

    /// The outcome of one request. "No matching subscribers" is among the successes.
    pub(crate) fn check(self, request: impl FnOnce() -> String) -> Result<(), Error> {
        if self.0 < 0x80 {
            return Ok(());
        }
        Err(Error::new(self.meaning().0, format!("the broker refused {}: {self}", request())))
    }

    /// The error of a connection that the broker turned down or ended. Unless the cause is who we
    /// are or what we need, another connection may fare better.
    pub(crate) fn ended(self, context: &str) -> Error {
        let kind = match self.meaning().0 {
            lasting @ (ErrorKind::Unauthorized | ErrorKind::Unsupported) => lasting,
            _ => ErrorKind::Unavailable,
        };
        Error::new(kind, format!("{context}: {self}"))
    }

    fn meaning(self) -> (ErrorKind, &'static str) {
        use ErrorKind::{Full, Rejected, TooLarge, Unauthorized, Unavailable, Unsupported};
        match self.0 {
            0x00 => (Unavailable, "normal disconnection"),
            0x81 => (Rejected, "malformed packet"),
            0x82 => (Rejected, "protocol error"),
            0x83 => (Rejected, "a rule of this broker, such as a size limit"),
            0x84 => (Unsupported, "MQTT 5 is not supported"),
            0x85 => (Unauthorized, "the client identifier is not accepted"),
            0x86 => (Unauthorized, "wrong user name or password"),
            0x87 => (Unauthorized, "not authorized"),
            0x88 => (Unavailable, "server unavailable"),
            0x89 => (Unavailable, "server busy"),
            0x8A => (Unauthorized, "banned"),
            0x8B => (Unavailable, "server shutting down"),
            0x8C => (Unauthorized, "wrong authentication method"),
            0x8D => (Unavailable, "keep-alive timeout"),
            0x8E => (Unavailable, "another connection has this client identifier"),
            0x8F => (Rejected, "the topic filter is not accepted"),
            0x90 => (Rejected, "the topic is not accepted"),
            0x95 => (TooLarge, "the packet is too large"),
            0x96 | 0x9F => (Full, "rate exceeded"),
            0x97 => (Full, "quota exceeded"),
            0x98 => (Unavailable, "administrative action"),
            0x99 => (Rejected, "the payload's format is not accepted"),
            0x9B => (Unsupported, "the QoS is not supported"),
            0x9C | 0x9D => (Unavailable, "it asks for another server to be used"),
            0xA0 => (Unavailable, "maximum connection time"),
            0xA1 => (Unsupported, "subscription identifiers are not supported"),
            0xA2 => (Unsupported, "wildcard subscriptions are not supported"),
            _ => (Rejected, "unspecified error"),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (reason code {:#04x})", self.meaning().1, self.0)
    }
}

/// A socket's failure. TLS reports a refused certificate, on either side, through the socket.
pub(crate) fn transport(context: impl fmt::Display, cause: io::Error) -> Error {
    Error::caused(Tls::classify(&cause), context, cause)
}

/// Bytes that are not MQTT 5, after which the connection is of no further use.
pub(crate) fn protocol(cause: impl Into<BoxError>) -> Error {
    Error::caused(ErrorKind::Unavailable, "MQTT 5 protocol error", cause)
}
