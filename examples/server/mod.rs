//! The HTTP server of the webhook examples.

use std::{io, time::Duration};

use anyhow::anyhow;
use axum::{Router, middleware::map_response, response::Response};
use tidewire::webhook::ReceiveError;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

/// How long each part of a service gets to finish its work when it stops.
pub(crate) const GRACE: Duration = Duration::from_secs(10);

pub(crate) async fn listen(address: &str) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address.trim()).await;
    let listener = listener.map_err(|error| anyhow!("cannot listen on {address:?}: {error}"))?;
    eprintln!("listening on {}", listener.local_addr()?);
    Ok(listener)
}

/// Serves `app` until `stop`, and then until its requests end or the grace does.
pub(crate) async fn serve(listener: TcpListener, app: Router, stop: impl Future) -> io::Result<()> {
    let stopping = CancellationToken::new();
    let server = axum::serve(listener, app.layer(map_response(log_cause)))
        .with_graceful_shutdown(stopping.clone().cancelled_owned());
    let out_of_time = async {
        stop.await;
        stopping.cancel();
        tokio::time::sleep(GRACE).await;
    };
    eprintln!("ready");
    tokio::select! {
        result = server => result,
        () = out_of_time => Ok(()),
    }
}

/// The cause is never sent to the provider. It can quote a payload, so mind where your log goes.
async fn log_cause(response: Response) -> Response {
    if let Some(error) = response.extensions().get::<ReceiveError>() {
        eprintln!(
            "{}: {}",
            error.status().as_u16(),
            error.to_string().replace(char::is_control, " ")
        );
    }
    response
}
