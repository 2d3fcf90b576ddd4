//! What to connect to, and how.

use std::{sync::Arc, time::Duration};

use aws_config::SdkConfig;
use tidewire_core::{
    Error, ErrorKind,
    driver::{Credentials, Driver, Prefix, QueueDriver, Tls, Url},
};

use crate::{
    connection::{Access, Connection},
    error::invalid,
    publish::Broadcast,
    queue::Jobs,
    receipt::VISIBILITY_CEILING,
    resource::Resource,
    sqs, wire,
};

const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Connects to SNS and SQS.
///
/// The region and credentials come from the ordinary AWS configuration (the environment, profiles,
/// container and instance roles), or from the application's own [`SdkConfig`].
///
/// ```no_run
/// # async fn connect(config: tidewire_aws::SdkConfig) -> Result<(), tidewire_core::Error> {
/// use tidewire_aws::Builder;
///
/// let events = Builder::from_url("sns://orders?queue=billing")?.connect().await?;
/// let jobs = Builder::sqs("shop")?.sdk_config(&config).provision(true).connect_queue().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    target: Target,
    access: Access,
    settings: Settings,
}

#[derive(Clone, Debug)]
pub(crate) enum Target {
    Topic { topic: Resource, queue: Option<Resource> },
    Queue(Resource),
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) prefix: Prefix,
    pub(crate) provision: bool,
    pub(crate) max_message_size: Option<usize>,
    pub(crate) lease: Duration,
    pub(crate) wait: Duration,
}

impl Builder {
    /// Publishes to the SNS topic with this name or ARN. To consume, add a [`queue`](Self::queue).
    pub fn sns(topic: &str) -> Result<Self, Error> {
        Ok(Self::new(Target::Topic { topic: Resource::topic(topic)?, queue: None }))
    }

    /// Publishes to, and consumes from, the SQS queue with this name or ARN.
    pub fn sqs(queue: &str) -> Result<Self, Error> {
        Ok(Self::new(Target::Queue(Resource::queue(queue)?)))
    }

    fn new(target: Target) -> Self {
        let settings = Settings {
            prefix: Prefix::default(),
            provision: false,
            max_message_size: None,
            lease: Duration::from_secs(30),
            wait: Duration::from_secs(5),
        };
        Self { target, access: Access::default(), settings }
    }

    /// Reads `sns://TOPIC?queue=QUEUE` or `sqs://QUEUE`. The options have the names of the setters,
    /// with `ca` for a PEM file, and `KEY:SECRET@` before the name gives static credentials.
    pub fn from_url(url: &str) -> Result<Self, Error> {
        let mut url = Url::parse(url)?;
        if !url.path().is_empty() {
            return Err(invalid(
                "invalid URL: it takes no path; name the topic or queue straight after `://`, \
                 and give a server as `?endpoint=`",
            ));
        }
        let mut builder = match url.scheme() {
            "sqs" => Self::sqs(url.authority())?,
            "sns" => {
                let builder = Self::sns(url.authority())?;
                match url.option::<String>("queue")? {
                    Some(queue) => builder.queue(&queue)?,
                    None => builder,
                }
            }
            _ => return Err(invalid("invalid URL: the scheme must be `sns://` or `sqs://`")),
        };
        let Self { access, settings, .. } = &mut builder;
        access.credentials = url.credentials().cloned();
        access.region = url.option("region")?;
        access.endpoint = url.option("endpoint")?;
        access.tls = Tls::from_url(&mut url, true)?.unwrap_or_default();
        settings.prefix = url.option("prefix")?.unwrap_or_default();
        settings.provision = url.flag("provision")?.unwrap_or(false);
        settings.max_message_size = url.bytes("max_message_size")?;
        settings.lease = url.seconds("lease")?.unwrap_or(settings.lease);
        settings.wait = url.seconds("wait")?.unwrap_or(settings.wait);
        url.finish()?;
        Ok(builder)
    }

    /// The name or ARN of the queue to consume from. Each service subscribes its own to the topic,
    /// and its instances share it. Without a topic, this replaces the queue.
    pub fn queue(mut self, queue: &str) -> Result<Self, Error> {
        let given = Resource::queue(queue)?;
        match &mut self.target {
            Target::Topic { queue, .. } => *queue = Some(given),
            Target::Queue(queue) => *queue = given,
        }
        Ok(self)
    }

    /// Uses the application's own configuration, and loads none. The other setters override it.
    pub fn sdk_config(mut self, config: &SdkConfig) -> Self {
        self.access.config = Some(config.clone());
        self
    }

    /// The AWS region. By default it is that of an ARN, or else the configured one.
    pub fn region(mut self, region: impl Into<String>) -> Self {
        self.access.region = Some(region.into());
        self
    }

    /// An `http://` or `https://` address that serves in place of AWS, such as an emulator.
    pub fn endpoint(mut self, endpoint: impl Into<String>) -> Self {
        self.access.endpoint = Some(endpoint.into());
        self
    }

    /// A static access key: its id as the user name, and its secret as the password.
    pub fn credentials(mut self, credentials: Credentials) -> Self {
        self.access.credentials = Some(credentials);
        self
    }

    /// Trusts a private CA, through an HTTP client of the driver's own. AWS takes no client
    /// certificate, so one is refused.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.access.tls = tls;
        self
    }

    /// Separates applications that share a topic or queue. There is none by default.
    pub fn prefix(mut self, prefix: Prefix) -> Self {
        self.settings.prefix = prefix;
        self
    }

    /// Creates the topic, queues, queue policy and subscription where they are missing. What exists
    /// keeps its attributes, and a policy only gains a statement. Off by default.
    pub fn provision(mut self, provision: bool) -> Self {
        self.settings.provision = provision;
        self
    }

    /// The largest message or job, in bytes: by default, what the topic or queue takes. Above
    /// 254 KiB, a topic needs a larger `MaximumMessageSize` of its own.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.settings.max_message_size = Some(bytes);
        self
    }

    /// The visibility timeout that is asked for and renewed, rounded up to whole seconds: how soon
    /// a message comes again after a failure or a crash. 30 s by default, and 12 h at most.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// How long one poll waits for messages, and so how long an idle consumer takes to stop. From 1
    /// to 10 s, and 5 s by default.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.settings.wait = wait;
        self
    }

    /// Connects for broadcast, and checks that the topic, queue and subscription exist.
    pub async fn connect(self) -> Result<Arc<dyn Driver>, Error> {
        let connection = self.open().await?;
        Ok(Arc::new(Broadcast::connect(connection, self.target, self.settings).await?))
    }

    /// Connects for jobs, whose SQS queues are named after the one given. A topic is refused.
    pub async fn connect_queue(self) -> Result<Arc<dyn QueueDriver>, Error> {
        let Target::Queue(base) = &self.target else {
            let text = "SNS stores no jobs: use `sqs://NAME` for a job queue";
            return Err(Error::new(ErrorKind::Unsupported, text));
        };
        let jobs = Jobs::new(self.open().await?, base.clone(), self.settings);
        jobs.ping().await?;
        Ok(Arc::new(jobs))
    }

    async fn open(&self) -> Result<Arc<Connection>, Error> {
        self.settings.check()?;
        let resources = match &self.target {
            Target::Topic { topic, queue: Some(queue) } if queue.is_fifo() && !topic.is_fifo() => {
                return Err(invalid("a FIFO queue needs a FIFO topic, whose name ends in `.fifo`"));
            }
            Target::Topic { topic, queue } => [Some(topic), queue.as_ref()],
            Target::Queue(queue) => [Some(queue), None],
        };
        let mut access = self.access.clone();
        for home in resources.into_iter().flatten().filter_map(|resource| resource.home.as_ref()) {
            let region = access.region.get_or_insert_with(|| home.region.clone());
            if !region.trim().eq_ignore_ascii_case(&home.region) {
                return Err(invalid("the topic, the queue and `region` must name one region"));
            }
        }
        Connection::open(access).await.map(Arc::new)
    }
}

impl Settings {
    fn check(&self) -> Result<(), Error> {
        let second = Duration::from_secs(1);
        if !(second..=VISIBILITY_CEILING).contains(&self.lease) {
            return Err(invalid("`lease` must be from 1 second to 12 hours"));
        }
        if !(second..=LONGEST_WAIT).contains(&self.wait) {
            return Err(invalid("`wait` must be from 1 to 10 seconds"));
        }
        let largest = sqs::MAX_SIZE - wire::FRAMING;
        if self.max_message_size.is_some_and(|size| !(1..=largest).contains(&size)) {
            return Err(invalid(format!("`max_message_size` must be from 1 to {largest} bytes")));
        }
        Ok(())
    }

    /// The size limit to declare where the broker leaves `available` bytes.
    pub(crate) fn size_limit(&self, available: usize) -> usize {
        self.max_message_size.map_or(available, |size| size.min(available))
    }
}

#[cfg(test)]
mod tests;
