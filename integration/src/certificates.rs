//! A private certificate authority, with a certificate for a broker and one for its clients.

use std::fs;
use std::path::PathBuf;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
};
use tempfile::TempDir;

use crate::{reaper, unique_prefix};

const FILES: [&str; 5] = ["ca.pem", "server.pem", "server.key", "client.pem", "client.key"];

/// PEM files on this host, removed with this value. A broker's are also in its container, under `/etc/broker/`.
///
/// The server's certificate is valid for `localhost` and `127.0.0.1`. The client's common name is `client`.
#[derive(Debug)]
pub struct Certificates {
    directory: TempDir,
}

impl Certificates {
    /// A new authority that nothing trusts yet, which makes it the untrusted one in a test of refusal.
    pub fn generate() -> Self {
        Self::issue().expect("cannot generate certificates")
    }

    fn issue() -> anyhow::Result<Self> {
        let directory = TempDir::new_in(reaper::directory())?;
        let write = |name: &str, pem: String| fs::write(directory.path().join(name), pem);

        let mut authority = CertificateParams::default();
        authority
            .distinguished_name
            .push(DnType::CommonName, format!("Tidewire test CA {}", unique_prefix()));
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority_key = KeyPair::generate()?;
        write("ca.pem", authority.self_signed(&authority_key)?.pem())?;
        let issuer = Issuer::new(authority, authority_key);

        for (name, usage) in [
            ("server", ExtendedKeyUsagePurpose::ServerAuth),
            ("client", ExtendedKeyUsagePurpose::ClientAuth),
        ] {
            let mut leaf =
                CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()])?;
            leaf.distinguished_name.push(DnType::CommonName, name);
            leaf.extended_key_usages.push(usage);
            let key = KeyPair::generate()?;
            write(&format!("{name}.pem"), leaf.signed_by(&key, &issuer)?.pem())?;
            write(&format!("{name}.key"), key.serialize_pem())?;
        }
        Ok(Self { directory })
    }

    /// The authority's certificate, `ca.pem`.
    pub fn ca(&self) -> PathBuf {
        self.directory.path().join("ca.pem")
    }

    /// The client's certificate, `client.pem`.
    pub fn client_certificate(&self) -> PathBuf {
        self.directory.path().join("client.pem")
    }

    /// The client's private key in PKCS #8, `client.key`.
    pub fn client_key(&self) -> PathBuf {
        self.directory.path().join("client.key")
    }

    pub(crate) fn files(&self) -> [(String, Vec<u8>); 5] {
        FILES.map(|name| {
            (name.into(), fs::read(self.directory.path().join(name)).expect("a PEM file has gone"))
        })
    }
}
