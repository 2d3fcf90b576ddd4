//! Opening a connection: TCP, TLS, signing in, and checking that the server suits its purpose.

use std::{collections::HashMap, fmt, io, sync::Arc, time::Duration};

use bytes::{Buf, BytesMut};
use redis::Value;
use rustls::{ClientConfig, pki_types::ServerName};
use tidewire_core::{
    Error, ErrorKind,
    driver::{Credentials, Server},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

use crate::{
    error,
    resp::{self, Frame, Scan},
};

/// How long a request that has no deadline of its own waits for its reply.
pub(crate) const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

/// What a connection is for, which decides the servers that will do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Pub/Sub, which any node of a cluster serves.
    Channels,
    /// Stored data, which needs one writable server.
    Keys,
}

/// A server, and how to be let in.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) server: Server,
    pub(crate) database: u32,
    pub(crate) credentials: Option<Credentials>,
    pub(crate) tls: Option<Arc<ClientConfig>>,
    pub(crate) purpose: Purpose,
}

/// A TCP stream, with or without TLS.
pub(crate) type Stream = Box<dyn Duplex>;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

impl Endpoint {
    /// A stream that is ready for commands. The caller bounds the wait.
    pub(crate) async fn dial(&self) -> Result<Stream, Error> {
        let stream =
            self.open().await.map_err(|cause| error::cannot_connect(&self.server, cause))?;
        let mut socket = Socket::new(stream);
        if let Some(credentials) = &self.credentials {
            match [credentials.user(), credentials.password()].map(str::as_bytes) {
                [b"", b""] => Value::Nil,
                // As in redis-cli, a lone word before the `@` is the password.
                [b"", password] | [password, b""] => {
                    self.ask(&mut socket, &[b"AUTH", password]).await?
                }
                [user, password] => self.ask(&mut socket, &[b"AUTH", user, password]).await?,
            };
        }
        self.check(self.ask(&mut socket, &[b"HELLO", b"2"]).await?)?;
        if self.purpose == Purpose::Keys && self.database != 0 {
            self.ask(&mut socket, &[b"SELECT", self.database.to_string().as_bytes()]).await?;
        }
        Ok(socket.stream)
    }

    async fn open(&self) -> io::Result<Stream> {
        let Server { host, port } = &self.server;
        let tcp = TcpStream::connect((host.as_str(), *port)).await?;
        tcp.set_nodelay(true)?;
        let Some(config) = &self.tls else { return Ok(Box::new(tcp)) };
        let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
        Ok(Box::new(TlsConnector::from(config.clone()).connect(name, tcp).await?))
    }

    async fn ask(&self, socket: &mut Socket, command: &[&[u8]]) -> Result<Value, Error> {
        resp::command(&mut socket.output, command);
        let exchange = async {
            send(&mut socket.stream, &mut socket.output).await?;
            socket.reply().await
        };
        let frame = exchange.await.map_err(|cause| error::cannot_connect(&self.server, cause))?;
        let reply = socket.input.split_to(frame.len);
        if frame.is_error {
            return Err(error::refusal(frame.read(&reply)[0]));
        }
        redis::parse_redis_value(&reply).map_err(error::of_command)
    }

    fn check(&self, hello: Value) -> Result<(), Error> {
        let hello: HashMap<String, Value> =
            redis::from_redis_value(hello).map_err(|_| error::unexpected_reply())?;
        let field = |name| match hello.get(name) {
            Some(Value::BulkString(text)) => str::from_utf8(text).unwrap_or_default(),
            _ => "",
        };
        let (kind, fault) = match (self.purpose, field("mode")) {
            (_, "sentinel") => {
                (ErrorKind::Unsupported, "is a Sentinel; give the address of the primary instead")
            }
            (Purpose::Channels, _) => return Ok(()),
            (Purpose::Keys, "cluster") => (
                ErrorKind::Unsupported,
                "is a node of a Redis Cluster, which is supported for broadcast only",
            ),
            _ if field("version").starts_with("6.") => {
                (ErrorKind::Unsupported, "is older than 7.0, and is supported for broadcast only")
            }
            // Retryable, since during a failover the address soon leads to the new primary.
            _ if field("role") == "replica" => {
                (ErrorKind::Unavailable, "is a replica, which cannot store anything")
            }
            _ => return Ok(()),
        };
        Err(Error::new(kind, format!("the server at {} {fault}", self.server)))
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("server", &self.server).finish_non_exhaustive()
    }
}

/// A stream with its buffers, for one request and its replies at a time.
pub(crate) struct Socket {
    pub(crate) stream: Stream,
    pub(crate) output: BytesMut,
    pub(crate) input: BytesMut,
}

impl Socket {
    /// No reply to a request made this way comes near it.
    const LONGEST_REPLY: usize = 1 << 20;

    pub(crate) fn new(stream: Stream) -> Self {
        Self { stream, output: BytesMut::new(), input: BytesMut::new() }
    }

    /// Waits until `input` starts with a whole reply, which the caller then takes out.
    pub(crate) async fn reply(&mut self) -> io::Result<Frame> {
        loop {
            match resp::scan(&self.input)? {
                Scan::Whole(frame) => return Ok(frame),
                Scan::Partial { len, .. } if len > Self::LONGEST_REPLY => {
                    return Err(resp::not_resp());
                }
                Scan::Partial { .. } => {
                    receive(&mut self.stream, &mut self.input, 16 << 10).await?
                }
            }
        }
    }
}

/// Writes all of `output`. If this is dropped, what was not written is still there.
pub(crate) async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    output: &mut impl Buf,
) -> io::Result<()> {
    stream.write_all_buf(output).await?;
    stream.flush().await
}

/// Appends at least one byte to `input`, with `room` for more. The stream's end is an error.
pub(crate) async fn receive(
    stream: &mut (impl AsyncRead + Unpin),
    input: &mut BytesMut,
    room: usize,
) -> io::Result<()> {
    input.reserve(room);
    match stream.read_buf(input).await? {
        0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed the connection")),
        _ => Ok(()),
    }
}
