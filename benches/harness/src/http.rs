//! Plays signed requests to a webhook receiver, in process or over HTTP.

use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::{Router, body::Bytes, http::Request, serve::ListenerExt};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use crate::{Load, Measured, arrivals, drive};

pub const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

/// A request for each message of a load, signed before the clock starts.
pub type Requests = Arc<[Request<Bytes>]>;

/// The whole work of a webhook handler.
#[inline]
pub fn accepted<T>(payload: &T) {
    arrivals::count(payload);
}

/// Times `receive` on each request.
pub async fn in_process<F>(
    load: &Load,
    requests: Requests,
    receive: impl Fn(Request<Bytes>) -> F + Clone + Send + 'static,
) -> Result<Measured>
where
    F: Future<Output = Result<()>> + Send,
{
    let trial = drive(load, |mut feed| {
        let (requests, receive) = (requests.clone(), receive.clone());
        async move {
            while let Some(order) = feed.order().await {
                receive(requests[order.mark() as usize].clone()).await?;
            }
            Ok(())
        }
    });
    trial.await?.end()
}

/// Serves `app` on loopback, and times the requests over one kept-alive connection per publisher.
pub async fn over_http(load: &Load, requests: Requests, app: Router) -> Result<Measured> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let listener = listener.tap_io(|socket| _ = socket.set_nodelay(true));
    tokio::spawn(axum::serve(listener, app).into_future());
    let trial = drive(load, |mut feed| {
        let requests = requests.clone();
        async move {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let (mut socket, mut buffer) = (BufReader::new(socket), Vec::new());
            while let Some(order) = feed.order().await {
                write(&requests[order.mark() as usize], &mut buffer);
                socket.write_all(&buffer).await?;
                buffer.clear();
                while !buffer.ends_with(b"\r\n\r\n") {
                    ensure!(socket.read_until(b'\n', &mut buffer).await? > 0, "the server hung up");
                }
                ensure!(buffer.starts_with(b"HTTP/1.1 200"), "{}", buffer.escape_ascii());
                buffer.clear();
            }
            Ok(())
        }
    });
    trial.await?.end()
}

fn write(request: &Request<Bytes>, out: &mut Vec<u8>) {
    let length = request.body().len();
    out.extend(format!("POST / HTTP/1.1\r\nhost: bench\r\ncontent-length: {length}\r\n").bytes());
    for (name, value) in request.headers() {
        for part in [name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"] {
            out.extend_from_slice(part);
        }
    }
    out.extend_from_slice(b"\r\n");
    out.extend_from_slice(request.body());
}
