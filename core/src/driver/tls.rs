use std::{fmt, fs, io, path::PathBuf, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::Url;
use crate::{BoxError, Error, ErrorKind};

/// Whom a TLS connection trusts, and who it says it is. By default: the system's roots, and nobody.
#[derive(Clone, Default)]
pub struct Tls {
    ca: Option<Vec<u8>>,
    identity: Option<(Vec<u8>, Vec<u8>)>,
}

fn invalid(what: impl fmt::Display, cause: impl Into<BoxError>) -> Error {
    Error::caused(ErrorKind::InvalidConfig, what, cause)
}

impl Tls {
    /// Trusts the certificates in this PEM text instead of the system's roots.
    pub fn ca(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.ca = Some(pem.into());
        self
    }

    /// Presents a client certificate: its chain and its private key, as PEM text.
    pub fn identity(mut self, chain: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.identity = Some((chain.into(), key.into()));
        self
    }

    /// The PEM text given to [`ca`](Self::ca), for a client that builds its own configuration.
    pub fn ca_pem(&self) -> Option<&[u8]> {
        self.ca.as_deref()
    }

    /// Whether there is a client certificate, for a driver that must refuse one.
    pub fn has_identity(&self) -> bool {
        self.identity.is_some()
    }

    /// Takes the options `ca`, `cert` and `key`, which name PEM files. `secure` says whether the
    /// scheme asks for TLS; if not, the result is `None`, and giving any of them is an error.
    pub fn from_url(url: &mut Url, secure: bool) -> Result<Option<Self>, Error> {
        let mut read = |option| {
            let Some(path) = url.option::<PathBuf>(option)? else { return Ok(None) };
            if !secure {
                let text = format!(
                    "the option `{option}` needs TLS, which `{}://` does not use",
                    url.scheme()
                );
                return Err(Error::new(ErrorKind::InvalidConfig, text));
            }
            fs::read(path)
                .map(Some)
                .map_err(|cause| invalid(format_args!("cannot read the `{option}` file"), cause))
        };
        let ca = read("ca")?;
        let identity = match (read("cert")?, read("key")?) {
            (Some(chain), Some(key)) => Some((chain, key)),
            (None, None) => None,
            _ => {
                return Err(Error::new(
                    ErrorKind::InvalidConfig,
                    "the options `cert` and `key` go together",
                ));
            }
        };
        Ok(secure.then_some(Self { ca, identity }))
    }

    /// A rustls configuration that names its crypto provider, so that it works whichever others the
    /// application links or installs.
    pub fn client_config(&self) -> Result<ClientConfig, Error> {
        let mut roots = RootCertStore::empty();
        match &self.ca {
            Some(pem) => certificates(pem)
                .and_then(|all| all.into_iter().try_for_each(|one| Ok(roots.add(one)?)))
                .map_err(|cause| invalid("invalid CA certificate", cause))?,
            None => drop(
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
            ),
        }
        let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(|cause| invalid("cannot set up TLS", cause))?
            .with_root_certificates(roots);
        let Some((chain, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let chain =
            certificates(chain).map_err(|cause| invalid("invalid client certificate", cause))?;
        // The parser's own error can quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| invalid("invalid client key", "no PEM private key found"))?;
        builder
            .with_client_auth_cert(chain, key)
            .map_err(|cause| invalid("invalid client certificate or key", cause))
    }

    /// What the failure of a socket means, with or without TLS. A certificate that either side
    /// refuses is `Unauthorized`, a peer that speaks no TLS of ours is `InvalidConfig`, and all else
    /// is `Unavailable`.
    pub fn classify(failure: &io::Error) -> ErrorKind {
        use rustls::{AlertDescription as Alert, Error as Cause, InvalidMessage};
        match failure.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(
                Cause::InvalidCertificate(_)
                | Cause::AlertReceived(
                    Alert::AccessDenied
                    | Alert::BadCertificate
                    | Alert::CertificateExpired
                    | Alert::CertificateRequired
                    | Alert::CertificateRevoked
                    | Alert::CertificateUnknown
                    | Alert::HandshakeFailure
                    | Alert::UnknownCA
                    | Alert::UnsupportedCertificate,
                ),
            ) => ErrorKind::Unauthorized,
            Some(
                Cause::PeerIncompatible(_)
                | Cause::AlertReceived(Alert::ProtocolVersion)
                | Cause::InvalidMessage(InvalidMessage::InvalidContentType),
            ) => ErrorKind::InvalidConfig,
            _ => ErrorKind::Unavailable,
        }
    }
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, BoxError> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?;
    if found.is_empty() { Err("no PEM certificate found".into()) } else { Ok(found) }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls")
            .field("ca", &self.ca.is_some())
            .field("identity", &self.identity.is_some())
            .finish()
    }
}
