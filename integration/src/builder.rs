//! The options of a broker, and the sharing of brokers that have the same ones.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::broker::Tenancy;
use crate::{Broker, Kind};

/// A broker that is yet to be started; see [`Broker::builder`].
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[must_use]
pub struct Builder {
    pub(crate) kind: Kind,
    pub(crate) login: Option<(String, String)>,
    pub(crate) security: Security,
    pub(crate) jetstream: bool,
    pub(crate) config: Vec<String>,
    pub(crate) files: BTreeMap<String, Vec<u8>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Security {
    Plain,
    Tls,
    MutualTls,
}

impl Security {
    /// With TLS, whether clients must show a certificate.
    pub(crate) fn client_certificates(self) -> Option<bool> {
        (self != Self::Plain).then_some(self == Self::MutualTls)
    }
}

impl Builder {
    pub(crate) fn new(kind: Kind) -> Self {
        let login = (kind == Kind::RabbitMq).then(|| ("guest".into(), "guest".into()));
        Self {
            kind,
            login,
            security: Security::Plain,
            jetstream: true,
            config: Vec::new(),
            files: BTreeMap::new(),
        }
    }

    /// Admits only this user, with full rights, and puts the login in [`Broker::url`].
    ///
    /// On Redis the user `default` means `requirepass`. For a token or restricted users, use [`config`](Self::config)
    /// and [`Broker::url_as`] instead.
    pub fn login(mut self, user: &str, password: &str) -> Self {
        self.login = Some((user.into(), password.into()));
        self
    }

    /// Serves TLS with a certificate from a private CA; see [`Broker::certificates`].
    pub fn tls(mut self) -> Self {
        self.security = Security::Tls;
        self
    }

    /// Like [`tls`](Self::tls), and requires a client certificate from the same CA.
    pub fn mutual_tls(mut self) -> Self {
        self.security = Security::MutualTls;
        self
    }

    /// Leaves JetStream off on NATS.
    pub fn without_jetstream(mut self) -> Self {
        self.jetstream = false;
        self
    }

    /// Appends one or more lines to the broker's configuration file, after the harness's own.
    pub fn config(mut self, lines: impl Into<String>) -> Self {
        self.config.push(lines.into());
        self
    }

    /// Puts a file at `/etc/broker/NAME` in the container, for the configuration or a plain client to use.
    pub fn file(mut self, name: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.files.insert(name.into(), contents.into());
        self
    }

    /// Starts a container for the caller alone, and waits until the broker answers.
    pub async fn start(self) -> Broker {
        Broker::launch(self, Tenancy::Own).await
    }

    /// The one container with these options in this process, started by whichever test asks first.
    ///
    /// It works from any runtime, cannot be stopped or paused, and is removed when the process ends.
    pub async fn shared(self) -> Broker {
        static SHARED: LazyLock<Mutex<HashMap<Builder, Arc<OnceCell<Broker>>>>> =
            LazyLock::new(Mutex::default);

        let cell = Arc::clone(SHARED.lock().entry(self.clone()).or_default());
        cell.get_or_init(|| Broker::launch(self, Tenancy::Shared)).await.clone()
    }
}
