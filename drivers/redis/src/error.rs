//! What the server's and the network's failures mean to a caller.

use std::{fmt::Display, io};

use redis::RedisError;
use tidewire_core::{Error, ErrorKind, driver::Tls};

/// An error reply, such as `NOPERM this user has no permissions`.
pub(crate) fn refusal(reply: &[u8]) -> Error {
    let reply = String::from_utf8_lossy(reply);
    // The reply to an unknown command goes on to quote its arguments: a payload, or a password.
    let reply = reply.split(", with args beginning with").next().unwrap_or_default();
    let (code, detail) = reply.split_once(' ').unwrap_or((reply, ""));
    let kind = match code {
        "NOAUTH" | "WRONGPASS" | "NOPERM" | "DENIED" => ErrorKind::Unauthorized,
        "OOM" => ErrorKind::Full,
        "LOADING" | "BUSY" | "READONLY" | "MASTERDOWN" | "CLUSTERDOWN" | "TRYAGAIN" | "MISCONF"
        | "NOREPLICAS" | "NOSCRIPT" => ErrorKind::Unavailable,
        // A queue was deleted under its worker, and subscribing again creates it.
        "NOGROUP" | "UNBLOCKED" => ErrorKind::Unavailable,
        "MOVED" | "ASK" | "CROSSSLOT" => ErrorKind::Unsupported,
        _ if detail.starts_with("max number of clients") => ErrorKind::Unavailable,
        _ if detail.starts_with("unknown command") => ErrorKind::Unsupported,
        _ if detail.contains("invalid bulk length") => ErrorKind::TooLarge,
        _ if detail.starts_with("AUTH ") || detail.starts_with("ACL failure") => {
            ErrorKind::Unauthorized
        }
        _ if detail.starts_with("The user executing the script can't") => ErrorKind::Unauthorized,
        _ => ErrorKind::Rejected,
    };
    Error::new(kind, format!("Redis refused: {}", reply.replace(char::is_control, " ")))
}

/// A failure to connect. One that TLS itself reports would only repeat, so it is not retryable.
pub(crate) fn cannot_connect(server: impl Display, cause: io::Error) -> Error {
    let kind = Tls::classify(&cause);
    Error::caused(kind, format_args!("cannot connect to Redis at {server}"), cause)
}

/// The end of a connection that had nothing at stake.
pub(crate) fn disconnected(cause: io::Error) -> Error {
    Error::caused(ErrorKind::Unavailable, "lost the connection to Redis", cause)
}

/// The end of a connection, or of the wait, after a command was sent.
pub(crate) fn unanswered(cause: io::Error) -> Error {
    Error::caused(ErrorKind::OutcomeUnknown, "Redis did not answer", cause)
}

/// The outcome of a ping, which changes nothing and so is never in doubt.
pub(crate) fn of_ping(error: Error) -> Error {
    match error.kind() {
        ErrorKind::OutcomeUnknown => Error::caused(ErrorKind::Unavailable, "ping failed", error),
        _ => error,
    }
}

/// A reply of another shape than its command has. It is not quoted, since it may hold a payload.
pub(crate) fn unexpected_reply() -> Error {
    Error::new(ErrorKind::Malformed, "Redis sent an unexpected reply")
}

/// A failure of a command that the `redis` crate sent.
pub(crate) fn of_command(error: RedisError) -> Error {
    match error.code() {
        Some(code) => refusal(format!("{code} {}", error.detail().unwrap_or_default()).as_bytes()),
        None if error.is_io_error() => unanswered(io::Error::other(error)),
        None => unexpected_reply(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_retryable_only_if_the_server_may_recover() {
        for (reply, kind) in [
            ("WRONGPASS invalid username-password pair", ErrorKind::Unauthorized),
            ("ERR AUTH <password> called without any password", ErrorKind::Unauthorized),
            ("LOADING Redis is loading the dataset in memory", ErrorKind::Unavailable),
            ("READONLY You can't write against a read only replica.", ErrorKind::Unavailable),
            ("ERR max number of clients reached", ErrorKind::Unavailable),
            ("OOM command not allowed", ErrorKind::Full),
            ("WRONGTYPE Operation against a key", ErrorKind::Rejected),
            ("", ErrorKind::Rejected),
        ] {
            assert_eq!(refusal(reply.as_bytes()).kind(), kind, "{reply}");
        }
    }

    #[test]
    fn a_refusal_does_not_repeat_the_arguments() {
        let error = refusal(b"ERR unknown command 'AUTH', with args beginning with: 'secret'");
        assert_eq!(error.to_string(), "Redis refused: ERR unknown command 'AUTH'");
    }
}
