use std::{str::FromStr, sync::Arc};

use rumqttc::v5::mqttbytes::{QoS, v5::Login};
use tidewire_core::{
    Error, ErrorKind,
    driver::{Credentials, Driver, Guarantees, Prefix, Server, Tls, Url},
};
use tokio_rustls::TlsConnector;

use crate::publish::Mqtt;

/// The settings of an MQTT 5 driver.
///
/// ```no_run
/// use tidewire_mqtt::{Builder, Qos};
///
/// # async fn example() -> Result<(), tidewire_core::Error> {
/// let driver = Builder::from_url("mqtts://broker.example.com?prefix=shop")?
///     .qos(Qos::AtMostOnce)
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    server: Server,
    credentials: Option<Credentials>,
    tls: Option<Tls>,
    prefix: Prefix,
    qos: Qos,
    client_id_prefix: String,
    max_message_size: usize,
}

/// The quality of service of publishes and subscriptions. In a URL it is `1` or `0`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Qos {
    /// QoS 0: a publish succeeds once it is written to the socket, and a refusal goes unseen.
    AtMostOnce,
    /// QoS 1: a publish succeeds once the broker has acknowledged it.
    #[default]
    AtLeastOnce,
}

/// A [`Builder`] that has been checked, in the form that connections use.
pub(crate) struct Config {
    pub(crate) server: Server,
    pub(crate) login: Option<Login>,
    pub(crate) tls: Option<TlsConnector>,
    pub(crate) prefix: Prefix,
    pub(crate) qos: QoS,
    pub(crate) client_id_prefix: String,
    pub(crate) max_message_size: usize,
}

fn invalid(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidConfig, text)
}

impl Builder {
    /// Reads `mqtt://user:password@host:1883` or `mqtts://user:password@host:8883`, with the options
    /// `prefix`, `qos`, `client_id_prefix`, `max_message_size`, `ca`, `cert` and `key`.
    pub fn from_url(url: &str) -> Result<Self, Error> {
        let mut url = Url::parse(url)?;
        let (secure, port) = match url.scheme() {
            "mqtt" => (false, 1883),
            "mqtts" => (true, 8883),
            _ => return Err(invalid("invalid URL: the scheme must be `mqtt://` or `mqtts://`")),
        };
        if !url.path().is_empty() {
            return Err(invalid(
                "invalid URL: MQTT takes no path; for a topic prefix use `?prefix=`",
            ));
        }
        let builder = Self {
            server: url.server(port)?,
            credentials: url.credentials().cloned(),
            prefix: url.option("prefix")?.unwrap_or_default(),
            qos: url.option("qos")?.unwrap_or_default(),
            client_id_prefix: url.option("client_id_prefix")?.unwrap_or_else(|| "tidewire".into()),
            max_message_size: url
                .bytes("max_message_size")?
                .unwrap_or(Guarantees::BROADCAST.max_message_size),
            tls: Tls::from_url(&mut url, secure)?,
        };
        url.finish()?;
        Ok(builder)
    }

    /// Logs in with these, in place of any in the URL.
    pub fn credentials(mut self, credentials: Credentials) -> Self {
        self.credentials = Some(credentials);
        self
    }

    /// Connects over TLS with these certificates, whatever the URL's scheme. The port stays.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// Puts these levels before every topic. There are none by default.
    pub fn prefix(mut self, prefix: Prefix) -> Self {
        self.prefix = prefix;
        self
    }

    /// Sets the quality of service, which is QoS 1 by default.
    pub fn qos(mut self, qos: Qos) -> Self {
        self.qos = qos;
        self
    }

    /// Starts each connection's client identifier with this in place of `tidewire`. Fifteen random
    /// characters follow, since a broker lets only one connection have an identifier.
    pub fn client_id_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.client_id_prefix = prefix.into();
        self
    }

    /// Sets the largest message that is sent or received, in bytes: 1 MiB by default. A broker that
    /// announces a smaller packet limit lowers it for sending.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.max_message_size = bytes;
        self
    }

    /// Connects, and fails within five seconds with the cause if the broker cannot be used.
    pub async fn connect(self) -> Result<Arc<dyn Driver>, Error> {
        Ok(Arc::new(Mqtt::connect(self.check()?).await?))
    }

    fn check(self) -> Result<Config, Error> {
        // The codec would cut a longer length down to 16 bits, and send a corrupt packet.
        let fits = |text: &str| text.len() <= 65_000;
        let is_string = |text: &str| fits(text) && !text.contains(char::is_control);
        let login = self.credentials.map(|given| Login::new(given.user(), given.password()));
        if login.as_ref().is_some_and(|login| !is_string(&login.username) || !fits(&login.password))
        {
            return Err(invalid(
                "invalid credentials: a part is over 65,000 bytes, or the user name has a control character",
            ));
        }
        if !is_string(&self.client_id_prefix) {
            return Err(invalid(
                "invalid `client_id_prefix`: it is over 65,000 bytes, or has a control character",
            ));
        }
        if self.max_message_size == 0 {
            return Err(invalid("invalid `max_message_size`: it must be at least 1"));
        }
        let tls = self.tls.as_ref().map(Tls::client_config).transpose()?;
        Ok(Config {
            server: self.server,
            login,
            tls: tls.map(|tls| Arc::new(tls).into()),
            prefix: self.prefix,
            qos: match self.qos {
                Qos::AtMostOnce => QoS::AtMostOnce,
                Qos::AtLeastOnce => QoS::AtLeastOnce,
            },
            client_id_prefix: self.client_id_prefix,
            max_message_size: self.max_message_size,
        })
    }
}

impl FromStr for Qos {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "0" => Ok(Self::AtMostOnce),
            "1" => Ok(Self::AtLeastOnce),
            _ => Err(invalid("the QoS must be 1 or 0")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(url: &str) -> Result<Config, Error> {
        Builder::from_url(url)?.check()
    }

    #[test]
    fn a_bare_url_means_qos_1_on_the_schemes_port() {
        let plain = check("mqtt://broker").unwrap();
        assert_eq!((plain.server.port, plain.qos), (1883, QoS::AtLeastOnce));
        assert!(plain.tls.is_none() && plain.login.is_none());

        let secure = check(" MQTTS://broker/\n").unwrap();
        assert_eq!(secure.server.port, 8883);
        assert!(secure.tls.is_some());
    }

    #[test]
    fn every_option_is_read() {
        let url = "mqtt://app:p%40ss@broker:7?QoS=0&prefix=shop.eu&max_message_size=99&client_id_prefix=till-";
        let config = check(url).unwrap();
        assert_eq!(config.login, Some(Login::new("app", "p@ss")));
        assert_eq!((config.qos, config.max_message_size), (QoS::AtMostOnce, 99));
        assert_eq!((config.prefix.as_str(), &*config.client_id_prefix), ("shop.eu.", "till-"));
    }

    #[test]
    fn a_bad_url_is_refused_with_its_cause_and_no_secret() {
        let long = format!("mqtt://app:hunter2{}@broker", "x".repeat(65_536));
        for (url, cause) in [
            ("mqtt://app:hunter2@broker?qos=2", "1 or 0"),
            ("mqtt://app:hunter2@broker?qso=1", "qso"),
            ("mqtt://app:hunter2@broker/orders", "no path"),
            ("mqtt://app:hunter2@broker?ca=ca.pem", "needs TLS"),
            ("mqtt://app:hunter2@broker?max_message_size=0", "at least 1"),
            ("mqtt://app:hunter2@broker?client_id_prefix=a%00", "control character"),
            ("mqtt://app%0A:hunter2@broker", "control character"),
            ("mqtt://app:hunter2@one,two", "one server"),
            ("ws://app:hunter2@broker", "scheme"),
            (&long, "65,000 bytes"),
        ] {
            let error = check(url).err().unwrap().to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn debug_output_shows_no_credentials() {
        let shown = format!("{:?}", Builder::from_url("mqtt://alice:hunter2@broker").unwrap());
        assert!(!shown.contains("alice") && !shown.contains("hunter2"), "{shown}");
    }
}
