//! The SDK's clients, and the bounds on every call through them.

use std::{error::Error as StdError, fmt, time::Duration};

use aws_config::{BehaviorVersion, Region, SdkConfig, retry::RetryConfig};
use aws_sdk_sqs::{
    config::{self, SharedCredentialsProvider, SharedHttpClient},
    error::{ProvideErrorMetadata, SdkError},
};
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore, rustls_provider::CryptoMode};
use tidewire_core::{
    Error, ErrorKind,
    driver::{Credentials, Tls},
};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::{
    error::{Fault, invalid},
    resource::is_word,
};

/// How long a call without a deadline of its own may take. The SDK alone would wait for minutes.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// The overrides of the ordinary AWS configuration.
#[derive(Clone, Default)]
pub(crate) struct Access {
    pub(crate) config: Option<SdkConfig>,
    pub(crate) region: Option<String>,
    pub(crate) endpoint: Option<String>,
    pub(crate) credentials: Option<Credentials>,
    pub(crate) tls: Tls,
}

pub(crate) struct Connection {
    // These two try once. The SDK reports only its last attempt, so after a retry "not sent" could
    // hide an earlier attempt that was.
    pub(crate) sqs: aws_sdk_sqs::Client,
    pub(crate) sns: aws_sdk_sns::Client,
    // SNS throttles its control plane tightly, so setting up keeps the SDK's retries.
    pub(crate) sns_setup: aws_sdk_sns::Client,
    pub(crate) sts: aws_sdk_sts::Client,
    pub(crate) region: Region,
    closed: CancellationToken,
}

impl Connection {
    pub(crate) async fn open(access: Access) -> Result<Self, Error> {
        let endpoint = access.endpoint()?;
        let http = access.http_client(endpoint.as_deref())?;
        let config = access.load().await?;
        let region = config.region().cloned().ok_or_else(|| {
            invalid("no AWS region is configured: set AWS_REGION, or add `?region=` to the URL")
        })?;
        if config.credentials_provider().is_none() {
            return Err(invalid("the `SdkConfig` has no credentials provider"));
        }
        // Set on each service, so that they do not redirect the providers of credentials.
        macro_rules! client {
            ($sdk:ident, $config:expr) => {{
                let mut builder = $sdk::config::Builder::from($config);
                if let Some(endpoint) = &endpoint {
                    builder = builder.endpoint_url(endpoint);
                }
                if let Some(http) = &http {
                    builder = builder.http_client(http.clone());
                }
                $sdk::Client::from_conf(builder.build())
            }};
        }
        let once = config.to_builder().retry_config(RetryConfig::disabled()).build();
        Ok(Self {
            sqs: client!(aws_sdk_sqs, &once),
            sns: client!(aws_sdk_sns, &once),
            sns_setup: client!(aws_sdk_sns, &config),
            sts: client!(aws_sdk_sts, &config),
            region,
            closed: CancellationToken::new(),
        })
    }

    /// When a call that starts now, and has no other deadline, gives up.
    pub(crate) fn deadline() -> Instant {
        Instant::now() + CALL_TIMEOUT
    }

    pub(crate) fn call<T, E>(
        &self,
        request: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> impl Future<Output = Result<T, Fault>>
    where
        E: StdError + ProvideErrorMetadata + 'static,
    {
        self.call_by(Self::deadline(), request)
    }

    /// Runs `request` until it ends, `deadline` passes or the driver closes.
    pub(crate) fn call_by<T, E>(
        &self,
        deadline: Instant,
        request: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> impl Future<Output = Result<T, Fault>>
    where
        E: StdError + ProvideErrorMetadata + 'static,
    {
        // The SDK's futures take kilobytes each, which every enclosing future would repeat.
        let request = Box::pin(request);
        async move {
            if !self.closed.is_cancelled() && deadline <= Instant::now() {
                return Err(Fault::Late);
            }
            match self.closed.run_until_cancelled(timeout_at(deadline, request)).await {
                Some(Ok(answer)) => answer.map_err(|error| Fault::of(&error)),
                Some(Err(_)) => Err(Fault::Unanswered("no answer in time".into())),
                None => Err(Fault::Closed),
            }
        }
    }

    pub(crate) fn check_open(&self) -> Result<(), Error> {
        if self.closed.is_cancelled() { Err(Error::closed()) } else { Ok(()) }
    }

    pub(crate) async fn closed(&self) {
        self.closed.cancelled().await;
    }

    pub(crate) fn close(&self) {
        self.closed.cancel();
    }
}

impl Access {
    fn endpoint(&self) -> Result<Option<String>, Error> {
        let Some(endpoint) = &self.endpoint else { return Ok(None) };
        let (scheme, rest) = endpoint.trim().split_once("://").unwrap_or_default();
        let (scheme, rest) = (scheme.to_ascii_lowercase(), rest.trim_end_matches('/'));
        let is_plain = |c: u8| c.is_ascii_alphanumeric() || b"-_.:/[]".contains(&c);
        if !["http", "https"].contains(&&*scheme) || rest.is_empty() || !rest.bytes().all(is_plain)
        {
            return Err(invalid("`endpoint` must be like `https://host:port`, with no login"));
        }
        Ok(Some(format!("{scheme}://{rest}")))
    }

    fn http_client(&self, endpoint: Option<&str>) -> Result<Option<SharedHttpClient>, Error> {
        if self.tls.has_identity() {
            let text = "AWS takes no client certificate: leave out `cert` and `key`";
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        let Some(ca) = self.tls.ca_pem() else { return Ok(None) };
        if endpoint.is_some_and(|endpoint| endpoint.starts_with("http://")) {
            return Err(invalid("`ca` needs TLS, which an `http://` endpoint does not use"));
        }
        // The SDK would panic on a certificate that does not parse.
        self.tls.client_config()?;
        let context = TlsContext::builder()
            .with_trust_store(TrustStore::empty().with_pem_certificate(ca))
            .build()
            .map_err(|cause| Error::caused(ErrorKind::InvalidConfig, "cannot set up TLS", cause))?;
        let client = aws_smithy_http_client::Builder::new()
            .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
            .tls_context(context);
        Ok(Some(client.build_https()))
    }

    async fn load(self) -> Result<SdkConfig, Error> {
        let region = self.region.map(|region| Region::new(region.trim().to_ascii_lowercase()));
        if region.as_ref().is_some_and(|region| !is_word(region.as_ref())) {
            return Err(invalid("`region` must be like `eu-west-1`"));
        }
        let keys = self.credentials.as_ref().map(|keys| {
            config::Credentials::new(keys.user(), keys.password(), None, None, "tidewire")
        });
        let base = match self.config {
            Some(config) => config,
            None => {
                let mut loader = aws_config::defaults(BehaviorVersion::latest());
                // Given one, the loader does not go looking for another.
                if let Some(region) = &region {
                    loader = loader.region(region.clone());
                }
                Box::pin(loader.load()).await
            }
        };
        // The SDK panics without a behaviour version.
        let version = base.behavior_version().unwrap_or_else(BehaviorVersion::latest);
        let mut config = base.into_builder().behavior_version(version);
        if let Some(region) = region {
            config = config.region(region);
        }
        if let Some(keys) = keys {
            config = config.credentials_provider(SharedCredentialsProvider::new(keys));
        }
        Ok(config.build())
    }
}

// The SDK's own output would show the access key id.
impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").field("region", &self.region).finish_non_exhaustive()
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("region", &self.region).finish_non_exhaustive()
    }
}
