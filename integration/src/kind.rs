//! The brokers, and how each is configured and launched inside its container.

use crate::builder::{Builder, Security};

/// A broker in the test image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Redis with its default settings, so no append-only file.
    Redis,
    /// NATS with JetStream on, stored in files.
    Nats,
    /// RabbitMQ, with the login `guest:guest` unless another is given, and with the short
    /// `dead_letter_worker_publisher_confirm_timeout` that its page recommends.
    RabbitMq,
    /// Mosquitto with `set_tcp_nodelay true` and `max_queued_messages 1000000`.
    Mqtt,
    /// moto, the emulator of SNS and SQS. It keeps nothing across a restart.
    Aws,
}

/// What a container needs to run one broker.
#[derive(Debug, Default)]
pub(crate) struct Launch {
    /// The contents of `/etc/broker/broker.conf`.
    pub(crate) config: Vec<String>,
    /// A shell command that ends by becoming the broker.
    pub(crate) command: String,
    pub(crate) environment: Vec<(&'static str, String)>,
}

const CA: &str = "/etc/broker/ca.pem";
const CERTIFICATE: &str = "/etc/broker/server.pem";
const KEY: &str = "/etc/broker/server.key";

impl Kind {
    /// The port on which clients inside the container find the broker.
    ///
    /// Redis, RabbitMQ and Mosquitto serve it without TLS even when the published port has TLS.
    pub fn port(self) -> u16 {
        match self {
            Self::Redis => 6379,
            Self::Nats => 4222,
            Self::RabbitMq => 5672,
            Self::Mqtt => 1883,
            Self::Aws => 5000,
        }
    }

    /// The URL scheme, and the container's port to publish.
    pub(crate) fn listener(self, security: Security) -> (&'static str, u16) {
        let (plain, secure, secure_port) = match self {
            Self::Redis => ("redis", "rediss", 6380),
            Self::Nats => ("nats", "tls", self.port()),
            Self::RabbitMq => ("amqp", "amqps", 5671),
            Self::Mqtt => ("mqtt", "mqtts", 8883),
            Self::Aws => ("http", "https", self.port()),
        };
        if security == Security::Plain { (plain, self.port()) } else { (secure, secure_port) }
    }

    pub(crate) fn url_variable(self) -> &'static str {
        match self {
            Self::Redis => "TIDEWIRE_TEST_REDIS_URL",
            Self::Nats => "TIDEWIRE_TEST_NATS_URL",
            Self::RabbitMq => "TIDEWIRE_TEST_RABBITMQ_URL",
            Self::Mqtt => "TIDEWIRE_TEST_MQTT_URL",
            Self::Aws => "TIDEWIRE_TEST_AWS_URL",
        }
    }
}

impl Launch {
    pub(crate) fn of(options: &Builder) -> Self {
        let mut launch = Self::default();
        match options.kind {
            Kind::Redis => launch.redis(options),
            Kind::Nats => launch.nats(options),
            Kind::RabbitMq => launch.rabbitmq(options),
            Kind::Mqtt => launch.mosquitto(options),
            Kind::Aws => launch.moto(options),
        }
        launch.config.extend(options.config.iter().cloned());
        launch
    }

    fn set(&mut self, lines: impl Into<String>) {
        self.config.push(lines.into());
    }

    fn redis(&mut self, options: &Builder) {
        self.command = "exec redis-server /etc/broker/broker.conf".into();
        self.set("protected-mode no\ndir /data");
        match &options.login {
            Some((user, password)) if user == "default" => {
                self.set(format!("requirepass {password:?}"))
            }
            Some((user, password)) => {
                self.set(format!(
                    "user default off\nuser {user} on {:?} ~* &* +@all",
                    format!(">{password}")
                ));
            }
            None => {}
        }
        if let Some(mutual) = options.security.client_certificates() {
            self.set(format!("tls-port 6380\ntls-ca-cert-file {CA}\ntls-cert-file {CERTIFICATE}\ntls-key-file {KEY}"));
            self.set(if mutual { "tls-auth-clients yes" } else { "tls-auth-clients no" });
        }
    }

    fn nats(&mut self, options: &Builder) {
        self.command = "exec nats-server -c /etc/broker/broker.conf".into();
        if options.jetstream {
            // The default limit follows the disk's free space, which would make tests depend on the host.
            self.set("jetstream { store_dir: /data, max_file_store: 64GB }");
        }
        if let Some((user, password)) = &options.login {
            self.set(format!(
                "authorization {{ user: {user:?}, password: {password:?}, timeout: 10 }}"
            ));
        }
        if let Some(mutual) = options.security.client_certificates() {
            self.set(format!(
                "tls {{ ca_file: {CA:?}, cert_file: {CERTIFICATE:?}, key_file: {KEY:?}, verify: {mutual}, timeout: 10 }}"
            ));
        }
    }

    fn rabbitmq(&mut self, options: &Builder) {
        self.command = "exec rabbitmq-server".into();
        // Erlang's schedulers spin while idle by default, which starves the tests on a small machine.
        let erlang = "+S 2:2 +sbwt none +sbwtdcpu none +sbwtdio none";
        // After a restart, delayed jobs may wait for this retry, which by default takes three minutes.
        let server = format!("{erlang} -rabbit dead_letter_worker_publisher_confirm_timeout 5000");
        let environment = [
            // Debian's wrappers in /usr/sbin change user and hide the log.
            ("PATH", "/usr/lib/rabbitmq/bin:/opt/venv/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
            ("RABBITMQ_CONFIG_FILE", "/etc/broker/broker.conf"),
            ("RABBITMQ_MNESIA_BASE", "/data"),
            ("RABBITMQ_NODENAME", "rabbit@localhost"),
            ("RABBITMQ_LOGS", "-"),
            ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", &server),
            ("RABBITMQ_CTL_ERL_ARGS", erlang),
            ("ERL_MAX_PORTS", "65536"),
        ];
        self.environment.extend(environment.map(|(name, value)| (name, value.to_owned())));
        self.set("loopback_users = none\nlisteners.tcp.default = 5672");
        if let Some((user, password)) = &options.login {
            self.set(format!("default_user = {user}\ndefault_pass = {password}"));
        }
        if let Some(mutual) = options.security.client_certificates() {
            self.set(format!("listeners.ssl.default = 5671\nssl_options.cacertfile = {CA}"));
            self.set(format!("ssl_options.certfile = {CERTIFICATE}\nssl_options.keyfile = {KEY}"));
            self.set(format!(
                "ssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = {mutual}"
            ));
        }
    }

    fn mosquitto(&mut self, options: &Builder) {
        self.command = "exec mosquitto -c /etc/broker/broker.conf".into();
        self.set("user root\npersistence_location /data/\nset_tcp_nodelay true\nmax_queued_messages 1000000");
        self.set(format!("allow_anonymous {}\nlistener 1883", options.login.is_none()));
        if let Some((user, password)) = &options.login {
            self.environment.extend([("LOGIN", user.clone()), ("PASSWORD", password.clone())]);
            self.command.insert_str(
                0,
                r#"mosquitto_passwd -b -c /etc/broker/passwords "$LOGIN" "$PASSWORD" && "#,
            );
            self.set("password_file /etc/broker/passwords");
        }
        if let Some(mutual) = options.security.client_certificates() {
            self.set(format!("listener 8883\ncafile {CA}\ncertfile {CERTIFICATE}\nkeyfile {KEY}"));
            self.set(format!("require_certificate {mutual}"));
        }
    }

    fn moto(&mut self, options: &Builder) {
        assert!(
            options.login.is_none()
                && options.config.is_empty()
                && options.security != Security::MutualTls,
            "moto has no logins, configuration file or client certificates"
        );
        self.set(include_str!("moto.py"));
        self.command = "exec python /etc/broker/broker.conf -H 0.0.0.0 -p 5000".into();
        if options.security == Security::Tls {
            self.command += &format!(" --ssl-cert {CERTIFICATE} --ssl-key {KEY}");
        }
        // boto3 inside the container then reaches the emulator with no arguments.
        let (scheme, port) = Kind::Aws.listener(options.security);
        self.environment.push(("AWS_ENDPOINT_URL", format!("{scheme}://127.0.0.1:{port}")));
    }
}
