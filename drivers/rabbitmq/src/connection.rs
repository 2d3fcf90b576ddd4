//! Connecting to a node, and ending the connection even when the node is silent.

use std::{
    io,
    net::Shutdown,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use async_compat::Compat;
use lapin::{
    AsyncTcpStream, Channel, Connection, ConnectionProperties,
    protocol::constants::REPLY_SUCCESS,
    tcp::RustlsConnector,
    uri::{AMQPAuthority, AMQPQueryString, AMQPUri, AMQPUserInfo},
};
use parking_lot::Mutex;
use tidewire_core::{
    Error,
    driver::{CONNECT_TIMEOUT, Credentials, Server},
};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};

use crate::error;

/// The broker ends a connection after two to three silent intervals, and the client after two.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(5);
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(2);

/// A broker, and how to sign in to it.
#[derive(Debug)]
pub(crate) struct Endpoint {
    pub(crate) servers: Vec<Server>,
    /// Which server to try first: the last one that was not seen to fail.
    pub(crate) preferred: AtomicUsize,
    pub(crate) vhost: String,
    pub(crate) credentials: Credentials,
    pub(crate) tls: Option<RustlsConnector>,
}

impl Endpoint {
    /// Connects to the first node that answers. `role` names the connection for the operator.
    pub(crate) async fn connect(&self, role: &str, heartbeat: Duration) -> Result<Session, Error> {
        let count = self.servers.len();
        // A silent node must leave time for another.
        let patience = CONNECT_TIMEOUT / if count > 1 { 3 } else { 1 };
        let nodes = self.servers.iter().enumerate().cycle().skip(self.preferred.load(Relaxed));
        let mut failure = error::silent();
        for (index, server) in nodes.take(count) {
            let connected = timeout(patience, self.open(server, role, heartbeat)).await;
            match connected.unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into()))
            {
                Ok(session) => return Ok(session),
                Err(cause) => failure = error::cannot_connect(server, cause),
            }
            if !failure.is_retryable() {
                break;
            }
            self.preferred.store(index + 1, Relaxed);
        }
        Err(failure)
    }

    async fn open(
        &self,
        server: &Server,
        role: &str,
        heartbeat: Duration,
    ) -> lapin::Result<Session> {
        let tcp = TcpStream::connect((server.host.as_str(), server.port)).await?.into_std()?;
        tcp.set_nodelay(true)?;
        let socket = Socket(tcp.try_clone()?);
        let mut stream = AsyncTcpStream::Plain(Compat::new(TcpStream::from_std(tcp)?));
        if let Some(tls) = &self.tls {
            stream = stream.into_rustls(tls, &server.host).await?;
        }
        let userinfo = AMQPUserInfo {
            username: self.credentials.user().into(),
            password: self.credentials.password().into(),
        };
        let heartbeat = u16::try_from(heartbeat.as_secs().max(1)).ok();
        let uri = AMQPUri {
            authority: AMQPAuthority { userinfo, host: server.host.clone(), port: server.port },
            vhost: self.vhost.clone(),
            query: AMQPQueryString { heartbeat, ..Default::default() },
            ..Default::default()
        };
        let stream = Mutex::new(Some(stream));
        let connection = Connection::connector(
            uri,
            lapin::runtime::default_runtime()?,
            async move |_, _| Ok(stream.lock().take().ok_or(io::Error::other("already used"))?),
            ConnectionProperties::default().with_connection_name(format!("tidewire {role}").into()),
        );
        Ok(Session { connection: connection.await?, socket })
    }
}

/// One connection. Dropping it cuts it at once.
#[derive(Debug)]
pub(crate) struct Session {
    connection: Connection,
    socket: Socket,
}

/// A second handle on lapin's socket. Left to itself, lapin keeps the socket and a thread until a
/// goodbye is answered, which a silent or blocking broker never does.
#[derive(Debug)]
struct Socket(std::net::TcpStream);

impl Socket {
    fn cut(&self) {
        // It fails only if the connection has ended already.
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.cut();
    }
}

impl Session {
    pub(crate) async fn channel(&self) -> Result<Channel, Error> {
        self.connection.create_channel().await.map_err(error::of_request)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.connection.status().connected()
    }

    /// Whether the broker has stopped reading from this connection, for lack of memory or disk.
    pub(crate) fn is_blocked(&self) -> bool {
        self.connection.status().blocked()
    }

    /// Ends the connection, after giving the broker a moment to act on all that it was sent.
    pub(crate) async fn close(&self) {
        if !self.is_blocked() {
            let goodbye = async {
                let _ = self.connection.close(REPLY_SUCCESS, "closed".into()).await;
                // lapin notes the answer a moment later, and logs a cut before that as an error.
                while self.connection.status().closing() {
                    sleep(Duration::from_millis(1)).await;
                }
            };
            let _ = timeout(GOODBYE_TIMEOUT, goodbye).await;
        }
        self.socket.cut();
    }
}

/// Makes a round trip that changes nothing, on a channel that does not consume.
pub(crate) async fn round_trip(channel: &Channel) -> Result<(), Error> {
    channel.basic_qos(0, Default::default()).await.map_err(error::of_request)
}
