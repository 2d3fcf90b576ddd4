use std::{fmt, fs, path::PathBuf, sync::Arc, time::Duration};

use async_nats::{ConnectOptions, ServerAddr};
use tidewire_core::{
    Error, ErrorKind, Name,
    driver::{CONNECT_TIMEOUT, Credentials, Driver, Prefix, QueueDriver, Tls, Url},
};

use crate::{connection::Endpoint, publish::Broadcast, queue::JetStream};

const DEFAULT_PORT: u16 = 4222;

/// The settings of a NATS driver. Each URL option has a setter of the same name.
///
/// ```no_run
/// # async fn example() -> Result<(), tidewire_core::Error> {
/// let driver = tidewire_nats::Builder::from_url("nats://10.0.0.1,10.0.0.2")?
///     .prefix("shop".parse()?)
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Builder {
    servers: Vec<ServerAddr>,
    login: Option<Login>,
    tls: Option<Tls>,
    tls_first: bool,
    inbox_prefix: String,
    prefix: Prefix,
    confirm: bool,
    max_message_size: Option<usize>,
    lease: Option<Duration>,
    replicas: u8,
}

#[derive(Clone)]
enum Login {
    Credentials(Credentials),
    /// The text of a `.creds` file.
    Creds(String),
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Login(..)")
    }
}

fn invalid(text: &str) -> Error {
    Error::new(ErrorKind::InvalidConfig, text)
}

impl Builder {
    /// Reads `nats://` or `tls://`, then `user:password@` or `token@`, one or more comma-separated
    /// servers, and options. Files that the options name are read now.
    pub fn from_url(url: &str) -> Result<Self, Error> {
        let mut url = Url::parse(url)?;
        let secure = match url.scheme() {
            "nats" => false,
            "tls" => true,
            _ => return Err(invalid("invalid URL: NATS takes `nats://` or `tls://`")),
        };
        if url.authority().is_empty() || !url.path().is_empty() {
            return Err(invalid(
                "invalid URL: write the scheme once and no path, as in `nats://one:4222,two:4222`",
            ));
        }
        let servers = url.servers(DEFAULT_PORT)?.into_iter().map(|server| {
            server.to_string().parse().map_err(|_| invalid("invalid URL: a host is malformed"))
        });
        let login = match (url.option::<PathBuf>("creds")?, url.credentials()) {
            (Some(_), Some(_)) => {
                return Err(invalid("invalid URL: give `creds` or a user or token, not both"));
            }
            (Some(path), None) => {
                Some(Login::Creds(fs::read_to_string(path).map_err(|cause| {
                    Error::caused(ErrorKind::InvalidConfig, "cannot read the `creds` file", cause)
                })?))
            }
            (None, credentials) => credentials.cloned().map(Login::Credentials),
        };
        let builder = Self {
            servers: servers.collect::<Result<_, _>>()?,
            login,
            tls: Tls::from_url(&mut url, secure)?,
            tls_first: url.flag("tls_first")?.unwrap_or(false),
            inbox_prefix: url.option("inbox_prefix")?.unwrap_or_else(|| "_INBOX".to_owned()),
            prefix: url.option("prefix")?.unwrap_or_default(),
            confirm: url.flag("confirm")?.unwrap_or(true),
            max_message_size: url.bytes("max_message_size")?,
            lease: url.seconds("lease")?,
            replicas: url.option("replicas")?.unwrap_or(1),
        };
        url.finish()?;
        builder.check()?;
        Ok(builder)
    }

    /// Logs in with a user name and password, or with a token if the password is empty.
    pub fn credentials(mut self, credentials: Credentials) -> Self {
        self.login = Some(Login::Credentials(credentials));
        self
    }

    /// Logs in with the text of a credentials file: a user JWT and its NKey seed.
    pub fn creds(mut self, text: impl Into<String>) -> Self {
        self.login = Some(Login::Creds(text.into()));
        self
    }

    /// Requires TLS, with these roots and this identity.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// Starts TLS before the server's greeting, for a server that has `handshake_first`.
    pub fn tls_first(mut self, first: bool) -> Self {
        self.tls_first = first;
        self
    }

    /// Where replies go instead of under `_INBOX`, for a user whose permissions name another place.
    pub fn inbox_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.inbox_prefix = prefix.into();
        self
    }

    /// Separates this application's subjects and queues from others on the same server.
    pub fn prefix(mut self, prefix: Prefix) -> Self {
        self.prefix = prefix;
        self
    }

    /// Whether a publish waits for the server, which it does by default. Without that it returns
    /// once the message is in the client's buffer. Jobs are always confirmed.
    pub fn confirm(mut self, confirm: bool) -> Self {
        self.confirm = confirm;
        self
    }

    /// Lowers the size limit, which by default is as much as the server's `max_payload` allows.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.max_message_size = Some(bytes);
        self
    }

    /// How long a silent worker keeps a job. The server holds one value for all workers of a queue,
    /// and a worker that starts with this setting changes it. A new queue has 30 s by default.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = Some(lease);
        self
    }

    /// How many servers of a cluster hold each queue that this driver creates: 1, the default, to 5.
    pub fn replicas(mut self, replicas: u8) -> Self {
        self.replicas = replicas;
        self
    }

    /// Connects for broadcast. Fails at once if no server can be reached, or one refuses the login.
    pub async fn connect(self) -> Result<Arc<dyn Driver>, Error> {
        Ok(Arc::new(Broadcast::connect(self.endpoint()?, self.prefix, self.confirm).await?))
    }

    /// Connects for job queues. Also fails, with `Unsupported`, if JetStream is off.
    pub async fn connect_queue(self) -> Result<Arc<dyn QueueDriver>, Error> {
        let endpoint = self.endpoint()?;
        Ok(Arc::new(JetStream::connect(endpoint, self.prefix, self.lease, self.replicas).await?))
    }

    fn check(&self) -> Result<(), Error> {
        let leases = Duration::from_millis(100)..=Duration::from_hours(24);
        if self.lease.is_some_and(|lease| !leases.contains(&lease)) {
            return Err(invalid("`lease` must be from 100 ms to 24 hours"));
        }
        if !(1..=5).contains(&self.replicas) {
            return Err(invalid("`replicas` must be from 1 to 5"));
        }
        if self.max_message_size == Some(0) {
            return Err(invalid("`max_message_size` must be at least 1"));
        }
        Name::parse(&self.inbox_prefix)
            .map(drop)
            .map_err(|cause| Error::caused(ErrorKind::InvalidConfig, "`inbox_prefix`", cause))
    }

    fn endpoint(&self) -> Result<Endpoint, Error> {
        self.check()?;
        let mut options = ConnectOptions::new();
        options = match &self.login {
            None => options,
            Some(Login::Credentials(login)) if login.password().is_empty() => {
                options.token(login.user().to_owned())
            }
            Some(Login::Credentials(login)) => {
                options.user_and_password(login.user().to_owned(), login.password().to_owned())
            }
            // The parser's own error could quote the seed.
            Some(Login::Creds(text)) => options.credentials(text).map_err(|_| {
                invalid("invalid `creds`: it must hold a user JWT and then its NKey seed")
            })?,
        };
        // A server can demand TLS of a plain URL, so there is always a configuration: the client's
        // own would panic in a program that links two crypto providers.
        options = options.tls_client_config(self.tls.clone().unwrap_or_default().client_config()?);
        options = match (self.tls_first, &self.tls) {
            (true, _) => options.tls_first(),
            (false, Some(_)) => options.require_tls(true),
            (false, None) => options.tls_optional(),
        };
        // A silent server must leave time to try the next one.
        let turns = if self.servers.len() > 1 { 3 } else { 1 };
        let options = options
            .connection_timeout(CONNECT_TIMEOUT / turns)
            .custom_inbox_prefix(&self.inbox_prefix);
        Ok(Endpoint::new(self.servers.clone(), options, self.max_message_size))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_lists_servers_and_options_in_any_case() {
        let url = " NATS://one, two:5000,[::1]/?Prefix=shop&confirm=FALSE&lease=7&replicas=3\n";
        let builder = Builder::from_url(url).unwrap();
        let servers: Vec<_> = builder.servers.iter().map(|at| (at.host(), at.port())).collect();
        assert_eq!(servers, [("one", 4222), ("two", 5000), ("::1", 4222)]);
        assert_eq!(builder.prefix.as_str(), "shop.");
        assert_eq!(builder.lease, Some(Duration::from_secs(7)));
        assert_eq!((builder.confirm, builder.replicas), (false, 3));
    }

    #[test]
    fn a_bad_url_names_its_fault_and_no_secret() {
        for (rest, fault) in [
            ("host?confrim=false", "confrim"),
            ("host?confirm=maybe", "confirm"),
            ("host?replicas=0", "replicas"),
            ("host?lease=0", "lease"),
            ("host?max_message_size=0", "max_message_size"),
            ("host?inbox_prefix=a%20b", "inbox_prefix"),
            ("host?ca=ca.pem", "needs TLS"),
            ("host?creds=user.creds", "not both"),
            ("host/orders", "no path"),
        ] {
            let error = Builder::from_url(&format!("nats://app:hunter2@{rest}")).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidConfig);
            let text = error.to_string();
            assert!(text.contains(fault) && !text.contains("hunter2"), "{text}");
        }
    }

    #[test]
    fn neither_debug_output_nor_a_bad_creds_file_shows_a_secret() {
        let builder = Builder::from_url("nats://hunter2@host").unwrap();
        assert!(!format!("{builder:?} {:?}", builder.endpoint().unwrap()).contains("hunter2"));
        let builder = builder.creds("hunter2");
        let error = builder.endpoint().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidConfig);
        assert!(!format!("{builder:?} {error:?}").contains("hunter2"));
    }
}
