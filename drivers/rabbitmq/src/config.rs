//! The settings of a connection, from a URL or from code.

use std::{sync::Arc, time::Duration};

use tidewire_core::{
    Error, ErrorKind, Name,
    driver::{Credentials, Driver, Prefix, QueueDriver, Server, Tls, Url},
};

use crate::{confirm::Sender, connection::Endpoint, publish::TopicExchange, queue::QuorumQueues};

/// No release of RabbitMQ can be configured to take more.
const LARGEST_MESSAGE: usize = 512 << 20;

/// The settings of a RabbitMQ connection. One builder, cloned, serves broadcast and job queues.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    servers: Vec<Server>,
    vhost: String,
    credentials: Credentials,
    tls: Option<Tls>,
    prefix: Prefix,
    exchange: Name,
    max_message_size: Option<usize>,
    backlog: usize,
    lease: Duration,
    prefetch: Option<u16>,
}

fn invalid(text: &str) -> Error {
    Error::new(ErrorKind::InvalidConfig, text)
}

impl Builder {
    /// Reads `amqp://[user:password@]host[:port][,host[:port]…][/vhost][?options]`, or `amqps://`
    /// for TLS. Several hosts are nodes of one cluster, and are tried in turn.
    ///
    /// The options are `prefix`, `exchange`, `max_message_size` and `backlog` in bytes, `lease` in
    /// seconds, `prefetch`, and the PEM files `ca`, `cert` and `key`. Any other is an error.
    pub fn from_url(url: &str) -> Result<Self, Error> {
        let mut url = Url::parse(url)?;
        let (secure, port) = match url.scheme() {
            "amqp" => (false, 5672),
            "amqps" => (true, 5671),
            _ => return Err(invalid("invalid URL: the scheme must be `amqp://` or `amqps://`")),
        };
        let guest = || Credentials::new("guest", "guest");
        let builder = Self {
            servers: url.servers(port)?,
            vhost: if url.path().is_empty() { "/" } else { url.path() }.to_owned(),
            credentials: url.credentials().cloned().unwrap_or_else(guest),
            prefix: url.option("prefix")?.unwrap_or_default(),
            exchange: url.option("exchange")?.unwrap_or(Name::from_static("tidewire")),
            max_message_size: url.bytes("max_message_size")?,
            backlog: url.bytes("backlog")?.unwrap_or(128 << 20),
            lease: url.seconds("lease")?.unwrap_or(Duration::from_secs(30)),
            prefetch: url.option("prefetch")?,
            tls: Tls::from_url(&mut url, secure)?,
        };
        url.finish()?;
        builder.check()?;
        Ok(builder)
    }

    /// Puts `prefix` before every routing key and queue, to separate applications that share a
    /// virtual host.
    pub fn prefix(mut self, prefix: Prefix) -> Self {
        self.prefix = prefix;
        self
    }

    /// Signs in as this user instead of `guest`.
    pub fn credentials(mut self, credentials: Credentials) -> Self {
        self.credentials = credentials;
        self
    }

    /// Connects over TLS with these certificates, whatever the URL's scheme.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// Uses this virtual host instead of `/`.
    pub fn vhost(mut self, vhost: impl Into<String>) -> Self {
        self.vhost = vhost.into();
        self
    }

    /// Broadcasts through this durable topic exchange instead of `tidewire`.
    pub fn exchange(mut self, exchange: Name) -> Self {
        self.exchange = exchange;
        self
    }

    /// The largest message or job, in bytes: by default 4 MiB and 1 MiB. The broker has a limit of
    /// its own, which is 16 MiB by default since RabbitMQ 4.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.max_message_size = Some(bytes);
        self
    }

    /// How many bytes of broadcasts the broker keeps for a consumer that has fallen behind: 128 MiB
    /// by default. Past that it drops the oldest, and the consumer reports how many.
    pub fn backlog(mut self, bytes: usize) -> Self {
        self.backlog = bytes;
        self
    }

    /// How long a job stays with a worker that has gone silent: 30 s by default. This sets the
    /// heartbeat of the worker's connection, so it acts as at least 3 s, and as at most three times
    /// the broker's own `heartbeat` setting.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// Fixes how many jobs a worker holds, running ones included. By default that is its
    /// concurrency, and more only for as long as its jobs are quick.
    pub fn prefetch(mut self, jobs: u16) -> Self {
        self.prefetch = Some(jobs);
        self
    }

    /// Connects for broadcast, and declares the exchange. It tries each host once, and the error
    /// names the cause.
    pub async fn connect(self) -> Result<Arc<dyn Driver>, Error> {
        let limit = self.max_message_size.unwrap_or(4 << 20);
        let driver =
            TopicExchange::new(self.sender()?, self.exchange, self.prefix, limit, self.backlog);
        driver.ping().await?;
        Ok(Arc::new(driver))
    }

    /// Connects for job queues, which are declared when they are first used. It tries each host
    /// once, and the error names the cause.
    pub async fn connect_queue(self) -> Result<Arc<dyn QueueDriver>, Error> {
        let limit = self.max_message_size.unwrap_or(1 << 20);
        let driver =
            QuorumQueues::new(self.sender()?, self.prefix, limit, self.lease, self.prefetch);
        driver.ping().await?;
        Ok(Arc::new(driver))
    }

    fn sender(&self) -> Result<Sender, Error> {
        self.check()?;
        Ok(Sender::new(Endpoint {
            servers: self.servers.clone(),
            preferred: Default::default(),
            vhost: self.vhost.clone(),
            credentials: self.credentials.clone(),
            tls: self.tls.as_ref().map(Tls::client_config).transpose()?.map(Into::into),
        }))
    }

    fn check(&self) -> Result<(), Error> {
        let Self { vhost, credentials, .. } = self;
        let fault = if vhost.len() > 255 || vhost.contains('\0') {
            "the virtual host must have at most 255 bytes, and no NUL"
        } else if credentials.user().contains('\0') || credentials.password().contains('\0') {
            "the credentials must have no NUL"
        } else if self.max_message_size.is_some_and(|size| !(1..=LARGEST_MESSAGE).contains(&size)) {
            "`max_message_size` must be from 1 byte to 512 MiB"
        } else if self.backlog < self.max_message_size.unwrap_or(4 << 20) {
            "`backlog` must be at least `max_message_size`"
        } else if !(Duration::from_secs(1)..=Duration::from_hours(24)).contains(&self.lease) {
            "`lease` must be from 1 second to a day"
        } else if self.prefetch == Some(0) {
            "`prefetch` must be from 1 to 65535"
        } else {
            return Ok(());
        };
        Err(invalid(fault))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn servers(builder: &Builder) -> Vec<String> {
        builder.servers.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn each_spelling_of_the_default_virtual_host_is_understood() {
        for url in ["amqp://mq", "amqp://mq/", "amqp://mq/%2f", "amqp://mq/%2F", "amqp://mq//"] {
            let builder = Builder::from_url(url).unwrap();
            assert_eq!((servers(&builder), &*builder.vhost), (vec!["mq:5672".into()], "/"));
            assert_eq!(builder.credentials.user(), "guest");
        }
    }

    #[test]
    fn a_url_can_set_everything_and_its_password_stays_hidden() {
        let url = "AMQPS://app:hunter%402@a,b:1/shop?exchange=amq.topic&Prefetch=7&backlog=9000\
                   &max_message_size=100&lease=6&prefix=eu\r\n";
        let builder = Builder::from_url(url).unwrap();
        assert_eq!(servers(&builder), ["a:5671", "b:1"]);
        assert_eq!((&*builder.vhost, builder.exchange.as_str()), ("shop", "amq.topic"));
        assert_eq!((builder.prefetch, builder.max_message_size), (Some(7), Some(100)));
        assert_eq!((builder.backlog, builder.lease.as_secs()), (9000, 6));
        assert_eq!((builder.prefix.as_str(), builder.credentials.password()), ("eu.", "hunter@2"));
        assert!(builder.tls.is_some() && !format!("{builder:?}").contains("hunter"));
    }

    #[test]
    fn a_setting_that_cannot_work_is_named() {
        for (url, fault) in [
            ("http://mq", "scheme"),
            ("amqp://mq?heartbeat=5", "heartbeat"),
            ("amqp://mq?prefetch=0", "prefetch"),
            ("amqp://mq?prefetch=65536", "prefetch"),
            ("amqp://mq?backlog=1000", "backlog"),
            ("amqp://mq?lease=0", "lease"),
            ("amqp://mq?max_message_size=0", "max_message_size"),
            ("amqp://mq?exchange=a%0Ab", "exchange"),
            ("amqp://a:b%00@mq", "credentials"),
            (&format!("amqp://mq/{}", "v".repeat(256)), "virtual host"),
        ] {
            let error = Builder::from_url(url).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidConfig);
            assert!(error.to_string().contains(fault), "{url}: {error}");
        }
    }
}
