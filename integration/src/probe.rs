//! Asks a broker, in its own protocol, whether it is ready. An open port proves nothing: Docker opens it first.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use crate::{Builder, Certificates, Kind, aws};

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

type Connection = BufReader<Box<dyn Stream>>;

/// Succeeds if the broker serves clients. A refusal of the login counts, since a test may have configured one.
pub(crate) async fn check(
    address: SocketAddr,
    options: &Builder,
    certificates: Option<&Certificates>,
) -> Result<()> {
    let exchange = async {
        match options.kind {
            Kind::Redis => {
                redis(connect(address, certificates).await?, options.login.as_ref()).await
            }
            // NATS greets before the TLS handshake.
            Kind::Nats => nats(connect(address, None).await?).await,
            Kind::RabbitMq => amqp(connect(address, certificates).await?).await,
            Kind::Mqtt => mqtt(connect(address, certificates).await?).await,
            // moto loads a service on its first request, which takes longer than a client's deadline may allow.
            Kind::Aws => {
                moto(connect(address, certificates).await?, address, "sqs", "ListQueues").await?;
                moto(connect(address, certificates).await?, address, "sns", "ListTopics").await
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(60), exchange).await.context("no answer")?
}

async fn connect(address: SocketAddr, certificates: Option<&Certificates>) -> Result<Connection> {
    let socket = TcpStream::connect(address).await?;
    let Some(certificates) = certificates else { return Ok(BufReader::new(Box::new(socket))) };

    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(certificates.ca())?)?;
    let config =
        ClientConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(
                vec![CertificateDer::from_pem_file(certificates.client_certificate())?],
                PrivateKeyDer::from_pem_file(certificates.client_key())?,
            )?;
    let stream = TlsConnector::from(Arc::new(config)).connect(address.ip().into(), socket).await?;
    Ok(BufReader::new(Box::new(stream)))
}

async fn ask(connection: &mut Connection, request: &str) -> Result<String> {
    connection.write_all(request.as_bytes()).await?;
    let mut line = String::new();
    ensure!(connection.read_line(&mut line).await? > 0, "the connection was closed");
    Ok(line)
}

async fn redis(mut connection: Connection, login: Option<&(String, String)>) -> Result<()> {
    if let Some((user, password)) = login {
        ask(&mut connection, &format!("AUTH {user:?} {password:?}\r\n")).await?;
    }
    let reply = ask(&mut connection, "PING\r\n").await?;
    ensure!(
        ["+PONG", "-NOAUTH", "-NOPERM"].iter().any(|ready| reply.starts_with(ready)),
        "PING got {reply:?}"
    );
    Ok(())
}

async fn nats(mut connection: Connection) -> Result<()> {
    let greeting = ask(&mut connection, "").await?;
    ensure!(greeting.starts_with("INFO "), "the greeting was {greeting:?}");
    Ok(())
}

async fn amqp(mut connection: Connection) -> Result<()> {
    const CONNECTION_START: [u8; 4] = [0, 10, 0, 10];
    connection.write_all(b"AMQP\0\0\x09\x01").await?;
    let mut frame = [0; 11];
    connection.read_exact(&mut frame).await?;
    ensure!(frame.ends_with(&CONNECTION_START), "the first frame began with {frame:?}");
    Ok(())
}

async fn mqtt(mut connection: Connection) -> Result<()> {
    const CONNECT: &[u8] = b"\x10\x11\0\x04MQTT\x04\x02\0\x3c\0\x05probe";
    const CONNACK: u8 = 0x20;
    connection.write_all(CONNECT).await?;
    let packet = connection.read_u8().await?;
    ensure!(packet == CONNACK, "CONNECT got packet type {packet:#x}");
    Ok(())
}

async fn moto(
    mut connection: Connection,
    host: SocketAddr,
    service: &str,
    action: &str,
) -> Result<()> {
    // moto picks the service from the credential's scope, and checks no signature.
    let scope = format!("{}/20200101/{}/{service}/aws4_request", aws::ACCESS_KEY_ID, aws::REGION);
    let body = format!("Action={action}");
    let request = format!(
        "POST / HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\
         Authorization: AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0\r\n\
         Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let status = ask(&mut connection, &request).await?;
    ensure!(status.contains(" 200 "), "{action} got {status:?}");
    Ok(())
}
