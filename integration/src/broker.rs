//! A running broker: where it is, and what a test can do to it.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::process::Command;

use crate::builder::Security;
use crate::container::Container;
use crate::{Builder, Certificates, FaultProxy, Kind, Process, probe};

const START_TIMEOUT: Duration = Duration::from_secs(240);

/// A broker that is ready for clients. Clones refer to the same one.
#[derive(Debug, Clone)]
pub struct Broker {
    url: Url,
    address: SocketAddr,
    /// `None` for a broker that was already running.
    hosted: Option<Arc<Hosted>>,
}

#[derive(Debug)]
struct Hosted {
    container: Container,
    options: Builder,
    certificates: Option<Certificates>,
    tenancy: Tenancy,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Tenancy {
    Own,
    Shared,
}

/// A URL, split so that its login or host can be replaced.
#[derive(Debug, Clone)]
struct Url {
    scheme: String,
    /// With its `@`, or empty.
    login: String,
    host: String,
    rest: String,
}

impl Broker {
    /// Options for a broker with authentication, TLS or other settings.
    pub fn builder(kind: Kind) -> Builder {
        Builder::new(kind)
    }

    /// Starts a broker with the default options, for the caller alone.
    pub async fn start(kind: Kind) -> Self {
        Self::builder(kind).start().await
    }

    /// The broker that this process's tests share.
    ///
    /// If `TIDEWIRE_TEST_REDIS_URL` (or `NATS`, `RABBITMQ`, `MQTT`, `AWS`) is set, it is the one at that URL, which
    /// should have no query. So a test that needs the container itself calls [`Builder::shared`] instead.
    pub async fn shared(kind: Kind) -> Self {
        let variable = kind.url_variable();
        let Some(url) = std::env::var(variable).ok().filter(|url| !url.is_empty()) else {
            return Self::builder(kind).shared().await;
        };
        let url = Url::parse(&url).unwrap_or_else(|| panic!("{variable} is not a URL"));
        let addresses = url
            .host
            .to_socket_addrs()
            .or_else(|_| (url.host.as_str(), kind.port()).to_socket_addrs());
        let address =
            addresses.ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
        Self {
            url,
            address: address.unwrap_or_else(|| panic!("{variable} has an unknown host")),
            hosted: None,
        }
    }

    pub(crate) async fn launch(options: Builder, tenancy: Tenancy) -> Self {
        let certificates = (options.security != Security::Plain).then(Certificates::generate);
        let container = Container::start(&options, certificates.as_ref()).await;
        let address = container.address();
        let url = Url {
            scheme: options.kind.listener(options.security).0.into(),
            login: options
                .login
                .as_ref()
                .map(|(user, password)| login(user, password))
                .unwrap_or_default(),
            host: address.to_string(),
            rest: String::new(),
        };
        let hosted = Some(Arc::new(Hosted { container, options, certificates, tenancy }));
        let broker = Self { url, address, hosted };
        broker.ready().await;
        broker
    }

    /// The URL to connect to, such as `amqp://guest:guest@127.0.0.1:20417`, with no path or query.
    pub fn url(&self) -> String {
        self.url.to_string()
    }

    /// [`url`](Self::url) with another login.
    pub fn url_as(&self, user: &str, password: &str) -> String {
        Url { login: login(user, password), ..self.url.clone() }.to_string()
    }

    /// [`url`](Self::url) with the proxy's address in place of the broker's.
    pub fn url_through(&self, proxy: &FaultProxy) -> String {
        Url { host: proxy.address().to_string(), ..self.url.clone() }.to_string()
    }

    /// The broker's address on this host, which no restart changes.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Starts a new proxy in front of this broker, on the current runtime.
    pub async fn proxy(&self) -> FaultProxy {
        FaultProxy::start(self.address).await.expect("cannot start the fault proxy")
    }

    /// The CA and client certificate of a broker that was started with TLS.
    pub fn certificates(&self) -> &Certificates {
        self.hosted().certificates.as_ref().expect("this broker was started without TLS")
    }

    /// Docker's id for the container.
    pub fn container_id(&self) -> &str {
        self.hosted().container.id()
    }

    /// What the broker has logged since its container was created.
    pub async fn logs(&self) -> String {
        self.hosted().container.logs().await
    }

    /// Runs a command in the container and returns its standard output. Panics unless it succeeds.
    pub async fn exec(&self, command: &[&str]) -> String {
        let finished = self.spawn(command).finish().await;
        assert!(finished.status.success(), "{command:?} failed: {finished:?}");
        finished.stdout
    }

    /// Starts a command in the container, such as a subscriber.
    ///
    /// Signals do not reach it: it ends by itself, with the container, or after ten minutes.
    pub fn spawn(&self, command: &[&str]) -> Process {
        let exec = ["exec", "--interactive", self.container_id(), "timeout", "600"];
        Process::spawn(Command::new("docker").args(exec).args(command))
    }

    /// Shuts the broker down cleanly and stops its container.
    pub async fn stop(&self) {
        // As process 1, moto ignores SIGTERM, and it has nothing to save.
        if self.hosted().options.kind == Kind::Aws {
            self.kill().await
        } else {
            self.own().stop().await
        }
    }

    /// Stops the container with SIGKILL.
    pub async fn kill(&self) {
        self.own().kill().await;
    }

    /// Starts the container after [`stop`](Self::stop) or [`kill`](Self::kill), with its data, and waits until the
    /// broker answers.
    pub async fn start_again(&self) {
        self.own().start_again().await;
        self.ready().await;
    }

    /// A clean restart that keeps the broker's data.
    pub async fn restart(&self) {
        self.stop().await;
        self.start_again().await;
    }

    /// A crash and a restart: the broker keeps only what it had written to its files.
    pub async fn kill_and_restart(&self) {
        self.kill().await;
        self.start_again().await;
    }

    /// A crash and a restart with an empty data directory.
    pub async fn restart_without_data(&self) {
        self.own().discard_data_at_next_start().await;
        self.kill_and_restart().await;
    }

    /// Freezes the broker. Its connections stay open, and new ones are accepted and not answered.
    pub async fn pause(&self) {
        self.own().pause().await;
    }

    /// Ends a [`pause`](Self::pause).
    pub async fn unpause(&self) {
        self.own().unpause().await;
    }

    fn hosted(&self) -> &Hosted {
        self.hosted
            .as_ref()
            .expect("this broker is not in a container of ours; use Broker::builder")
    }

    fn own(&self) -> &Container {
        let hosted = self.hosted();
        assert!(
            hosted.tenancy == Tenancy::Own,
            "other tests share this broker; use Broker::start or a proxy"
        );
        &hosted.container
    }

    async fn ready(&self) {
        let Hosted { container, options, certificates, .. } = self.hosted();
        let started = Instant::now();
        let mut pause = Duration::from_millis(10);
        while let Err(error) = probe::check(self.address, options, certificates.as_ref()).await {
            if started.elapsed() > START_TIMEOUT || !container.is_running().await {
                panic!("{:?} did not come up: {error:#}\n{}", options.kind, container.logs().await);
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(250));
        }
    }
}

fn login(user: &str, password: &str) -> String {
    let escape = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
    format!("{}:{}@", escape(user), escape(password))
}

impl Url {
    fn parse(url: &str) -> Option<Self> {
        let (scheme, tail) = url.split_once("://")?;
        let (authority, rest) = tail.split_at(tail.find(['/', '?']).unwrap_or(tail.len()));
        let (login, host) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        Some(Self {
            scheme: scheme.into(),
            login: login.into(),
            host: host.into(),
            rest: rest.into(),
        })
    }
}

impl std::fmt::Display for Url {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}://{}{}{}", self.scheme, self.login, self.host, self.rest)
    }
}
