//! What the broker's and the network's failures mean to a caller.

use std::fmt::Display;

use tidewire_core::{Error, ErrorKind, driver::Tls};

// Reply codes of AMQP 0-9-1.
const ACCESS_REFUSED: u16 = 403;
const PRECONDITION_FAILED: u16 = 406;
const NOT_ALLOWED: u16 = 530;
const NOT_IMPLEMENTED: u16 = 540;

/// The failure of a request that stores nothing, or is safe to repeat.
pub(crate) fn of_request(error: lapin::Error) -> Error {
    match error.kind() {
        lapin::ErrorKind::ProtocolError(reply) => {
            refusal(reply.get_id(), reply.get_message().as_str())
        }
        _ => Error::caused(ErrorKind::Unavailable, "lost the connection to RabbitMQ", error),
    }
}

/// The end of a channel that was consuming. Whatever the reason, a new one may fare better, and
/// if it is refused then that ends the run.
pub(crate) fn of_feed(error: lapin::Error) -> Error {
    Error::new(ErrorKind::Unavailable, of_request(error).to_string())
}

/// A failure to connect. One that TLS itself reports would only repeat, so it is not retryable.
pub(crate) fn cannot_connect(server: impl Display, error: lapin::Error) -> Error {
    let context = format!("cannot connect to RabbitMQ at {server}");
    let kind = match error.kind() {
        lapin::ErrorKind::ProtocolError(_) => {
            let refusal = of_request(error);
            return Error::caused(refusal.kind(), context, refusal);
        }
        lapin::ErrorKind::IOError(cause) => Tls::classify(cause),
        lapin::ErrorKind::InvalidProtocolVersion(_) => ErrorKind::Unsupported,
        _ => ErrorKind::Unavailable,
    };
    Error::caused(kind, context, error)
}

/// The broker closed a channel or the connection with this reply.
fn refusal(code: u16, reply: &str) -> Error {
    let kind = match code {
        ACCESS_REFUSED => ErrorKind::Unauthorized,
        PRECONDITION_FAILED if reply.contains("message size") => ErrorKind::TooLarge,
        PRECONDITION_FAILED => ErrorKind::Rejected,
        NOT_ALLOWED if reply.contains(" limit ") => ErrorKind::Unavailable,
        NOT_ALLOWED if reply.ends_with("not found") => ErrorKind::NotFound,
        NOT_ALLOWED => ErrorKind::Unauthorized,
        NOT_IMPLEMENTED => ErrorKind::Unsupported,
        // A missing queue or exchange is among these: the next attempt declares it again.
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, format!("RabbitMQ said: {}", without_user(reply)))
}

/// A reply without the user name that it quotes, which is half of the credentials.
fn without_user(reply: &str) -> String {
    let reply = match reply.split_once("user '") {
        Some((before, quoted)) => {
            format!("{before}this user{}", quoted.rsplit_once('\'').map_or("", |(_, after)| after))
        }
        None => reply.to_owned(),
    };
    reply.replace(char::is_control, " ")
}

/// No reply came in time to a request that stores nothing.
pub(crate) fn silent() -> Error {
    Error::new(ErrorKind::Unavailable, "RabbitMQ did not answer in time")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_that_may_pass_is_retryable() {
        for (code, reply, kind) in [
            (403, "ACCESS_REFUSED - Login was refused", ErrorKind::Unauthorized),
            (530, "NOT_ALLOWED - vhost shop not found", ErrorKind::NotFound),
            (530, "NOT_ALLOWED - connection limit (9) is reached", ErrorKind::Unavailable),
            (406, "PRECONDITION_FAILED - message size 9 is larger", ErrorKind::TooLarge),
            (406, "PRECONDITION_FAILED - inequivalent arg 'type'", ErrorKind::Rejected),
            (404, "NOT_FOUND - no exchange 'tidewire'", ErrorKind::Unavailable),
            (320, "CONNECTION_FORCED - shutdown", ErrorKind::Unavailable),
        ] {
            assert_eq!(refusal(code, reply).kind(), kind, "{reply}");
        }
    }

    #[test]
    fn a_reply_loses_the_user_name_even_if_it_was_cut_short() {
        assert_eq!(
            without_user("refused for user 'o'neil': limit"),
            "refused for this user: limit"
        );
        assert_eq!(without_user("refused for user 'alic..."), "refused for this user");
    }
}
