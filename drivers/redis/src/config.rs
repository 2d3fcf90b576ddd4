//! The settings of a connection, from a URL or from code.

use std::{sync::Arc, time::Duration};

use tidewire_core::{
    Error, ErrorKind,
    driver::{Credentials, Driver, Prefix, QueueDriver, Server, Tls, Url},
};

use crate::{
    connection::{Endpoint, Purpose},
    publish::PubSub,
    queue::Streams,
};

/// Base64 inflates a message by a third, and Redis takes strings of up to 512 MiB.
const LARGEST_MESSAGE: usize = 256 << 20;

/// The settings of a Redis connection. One builder, cloned, serves broadcast and job queues.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    server: Server,
    database: u32,
    credentials: Option<Credentials>,
    tls: Option<Tls>,
    pub(crate) prefix: Prefix,
    max_message_size: usize,
    lease: Duration,
}

fn invalid(text: &str) -> Error {
    Error::new(ErrorKind::InvalidConfig, text)
}

impl Builder {
    /// Reads `redis://[user:password@]host[:port][/database][?options]`, or `rediss://` for TLS.
    ///
    /// The options are `prefix`, `max_message_size` in bytes, `lease` in seconds, and the PEM files
    /// `ca`, `cert` and `key`. Any other is an error.
    pub fn from_url(url: &str) -> Result<Self, Error> {
        let mut url = Url::parse(url)?;
        let secure = match url.scheme() {
            "redis" => false,
            "rediss" => true,
            _ => return Err(invalid("invalid URL: the scheme must be `redis://` or `rediss://`")),
        };
        let database = match url.path().trim_end_matches('/') {
            "" => Ok(0),
            number => number.parse(),
        };
        let builder = Self {
            server: url.server(6379)?,
            database: database
                .map_err(|_| invalid("invalid URL: the path must be a database number"))?,
            credentials: url.credentials().cloned(),
            prefix: url.option("prefix")?.unwrap_or_default(),
            max_message_size: url.bytes("max_message_size")?.unwrap_or(4 << 20),
            lease: url.seconds("lease")?.unwrap_or(Duration::from_secs(30)),
            tls: Tls::from_url(&mut url, secure)?,
        };
        url.finish()?;
        builder.check()?;
        Ok(builder)
    }

    /// Puts `prefix` before every channel and key, to separate applications that share a server.
    pub fn prefix(mut self, prefix: Prefix) -> Self {
        self.prefix = prefix;
        self
    }

    /// Signs in as an ACL user, or with an empty user name by the server's `requirepass`.
    pub fn credentials(mut self, credentials: Credentials) -> Self {
        self.credentials = Some(credentials);
        self
    }

    /// Connects over TLS with these certificates, whatever the URL's scheme.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// Keeps keys in this database instead of 0. Channels ignore it: use a prefix for those.
    pub fn database(mut self, database: u32) -> Self {
        self.database = database;
        self
    }

    /// The largest message or job, in bytes: 4 MiB by default, and 256 MiB at most. Before raising
    /// it, raise the server's `client-output-buffer-limit pubsub`, past which it drops subscribers.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.max_message_size = bytes;
        self
    }

    /// How long a job stays with a worker that has gone silent: 30 s by default, from 1 s to a day.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// Connects for broadcast. It tries once, and the error names the cause.
    pub async fn connect(self) -> Result<Arc<dyn Driver>, Error> {
        let endpoint = self.endpoint(Purpose::Channels)?;
        let driver = PubSub::new(endpoint, self.prefix, self.max_message_size);
        driver.ping().await?;
        Ok(Arc::new(driver))
    }

    /// Connects for job queues. It tries once, and the error names the cause. A node of a Redis
    /// Cluster, or a server older than 7.0, is `Unsupported`.
    pub async fn connect_queue(self) -> Result<Arc<dyn QueueDriver>, Error> {
        let endpoint = self.endpoint(Purpose::Keys)?;
        let driver = Streams::new(endpoint, self.prefix, self.max_message_size, self.lease);
        driver.ping().await?;
        Ok(Arc::new(driver))
    }

    pub(crate) fn endpoint(&self, purpose: Purpose) -> Result<Endpoint, Error> {
        self.check()?;
        Ok(Endpoint {
            server: self.server.clone(),
            database: self.database,
            credentials: self.credentials.clone(),
            tls: self.tls.as_ref().map(Tls::client_config).transpose()?.map(Arc::new),
            purpose,
        })
    }

    fn check(&self) -> Result<(), Error> {
        if !(1..=LARGEST_MESSAGE).contains(&self.max_message_size) {
            return Err(invalid("`max_message_size` must be from 1 byte to 256 MiB"));
        }
        if !(Duration::from_secs(1)..=Duration::from_hours(24)).contains(&self.lease) {
            return Err(invalid("`lease` must be from 1 second to a day"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_url_gets_the_defaults() {
        let builder = Builder::from_url("redis://cache/").unwrap();
        assert_eq!((builder.server.to_string(), builder.database), ("cache:6379".into(), 0));
        assert_eq!((builder.max_message_size, builder.lease.as_secs()), (4 << 20, 30));
        assert!(builder.tls.is_none() && builder.credentials.is_none());
    }

    #[test]
    fn every_part_of_a_url_is_read_and_no_secret_is_shown() {
        let url = " REDISS://app:s%40cret@[::1]:7000/3?Prefix=shop&lease=5&max_message_size=100\n";
        let builder = Builder::from_url(url).unwrap();
        assert_eq!((builder.server.to_string(), builder.database), ("[::1]:7000".into(), 3));
        assert_eq!((builder.max_message_size, builder.lease.as_secs()), (100, 5));
        assert_eq!(builder.prefix.as_str(), "shop.");
        assert_eq!(builder.credentials.as_ref().unwrap().password(), "s@cret");
        assert!(builder.tls.is_some());
        assert!(!format!("{builder:?}").contains("cret"));
    }

    #[test]
    fn a_bad_url_is_refused_by_its_fault() {
        for (url, fault) in [
            ("nats://host", "scheme"),
            ("redis://host/orders", "database number"),
            ("redis://host?prefx=a", "prefx"),
            ("redis://host?lease=0", "lease"),
            ("redis://host?lease=18446744073709551615", "lease"),
            ("redis://host?max_message_size=0", "max_message_size"),
            ("redis://host?ca=ca.pem", "needs TLS"),
            ("redis://one,two", "one server"),
        ] {
            let error = Builder::from_url(url).unwrap_err().to_string();
            assert!(error.contains(fault), "{url}: {error}");
        }
    }
}
