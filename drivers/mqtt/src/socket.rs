//! A TCP or TLS stream that reads and writes at once, each through one buffer.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use bytes::BytesMut;
use rumqttc::v5::mqttbytes::v5::Packet;
use tidewire_core::{Error, ErrorKind};
use tokio::{io::AsyncWrite, net::TcpStream};
use tokio_rustls::{client::TlsStream, rustls::pki_types::ServerName};
use tokio_util::{
    either::Either,
    io::{poll_read_buf, poll_write_buf},
};

use crate::{
    config::Config,
    error::{protocol, transport},
    frame::{Decoder, Frame},
};

/// About how much is read or written at a time.
const CHUNK: usize = 64 << 10;

pub(crate) struct Socket {
    stream: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    decoder: Decoder,
    input: BytesMut,
    output: BytesMut,
    flushed: bool,
    write_error: Option<io::Error>,
}

/// What a call of [`Socket::transfer`] achieved.
pub(crate) enum Progress {
    /// All that was queued has been written.
    Flushed,
    /// Something was read.
    Read,
}

impl Socket {
    pub(crate) async fn open(config: &Config) -> Result<Self, Error> {
        let server = &config.server;
        let failed = |cause| transport(format_args!("cannot connect to {server}"), cause);
        let tcp = TcpStream::connect((&*server.host, server.port)).await.map_err(failed)?;
        tcp.set_nodelay(true).map_err(failed)?;
        let stream = match &config.tls {
            None => Either::Left(tcp),
            Some(tls) => {
                let name = ServerName::try_from(server.host.clone()).map_err(|cause| {
                    Error::caused(ErrorKind::InvalidConfig, "invalid host for TLS", cause)
                })?;
                Either::Right(Box::new(tls.connect(name, tcp).await.map_err(failed)?))
            }
        };
        Ok(Self {
            stream,
            decoder: Decoder::new(config.max_message_size),
            input: BytesMut::new(),
            output: BytesMut::new(),
            flushed: true,
            write_error: None,
        })
    }

    /// Adds a packet to the next write.
    pub(crate) fn queue(&mut self, packet: &Packet) -> Result<(), Error> {
        self.flushed = false;
        packet.write(&mut self.output, None).map(drop).map_err(protocol)
    }

    pub(crate) fn has_room(&self) -> bool {
        self.output.len() < CHUNK
    }

    /// The next packet among those that were read.
    pub(crate) fn frame(&mut self) -> Result<Option<Frame>, Error> {
        self.decoder.next(&mut self.input)
    }

    /// Writes and reads until either has come to something. Safe to cancel.
    pub(crate) async fn transfer(&mut self) -> Result<Progress, Error> {
        let transferred = poll_fn(|context| self.poll_transfer(context)).await;
        transferred.map_err(|cause| transport("the connection to the broker failed", cause))
    }

    fn poll_transfer(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Progress>> {
        if !self.flushed && self.write_error.is_none() {
            match self.poll_flush(context) {
                Poll::Ready(Ok(())) => return Poll::Ready(Ok(Progress::Flushed)),
                Poll::Ready(Err(error)) => self.write_error = Some(error),
                Poll::Pending => {}
            }
        }
        if self.input.capacity() - self.input.len() < CHUNK / 16 {
            self.input.reserve(CHUNK);
        }
        // After a failed write, the broker's last acknowledgements and its reason may still be unread.
        match poll_read_buf(Pin::new(&mut self.stream), context, &mut self.input)? {
            Poll::Ready(0) => Poll::Ready(Err(io::Error::other("the broker closed it"))),
            Poll::Ready(_) => Poll::Ready(Ok(Progress::Read)),
            Poll::Pending => self.write_error.take().map_or(Poll::Pending, |e| Poll::Ready(Err(e))),
        }
    }

    fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            if ready!(poll_write_buf(Pin::new(&mut self.stream), context, &mut self.output))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
        }
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        self.flushed = true;
        Poll::Ready(Ok(()))
    }

    /// Has TCP acknowledge what was read now, unless a write is about to. Mosquitto leaves Nagle's
    /// algorithm on by default, and would hold its next answers back for 40 ms.
    pub(crate) fn prompt(&self) {
        #[cfg(target_os = "linux")]
        if self.flushed {
            let tcp = match &self.stream {
                Either::Left(tcp) => tcp,
                Either::Right(tls) => tls.get_ref().0,
            };
            // A failure costs only time, and the next read reports a broken socket.
            let _ = tcp.set_quickack(true);
        }
    }

    /// Closes the stream after `last`, as far as that takes no waiting.
    pub(crate) fn close(mut self, last: &Packet) {
        let context = &mut Context::from_waker(Waker::noop());
        if self.flushed && self.queue(last).is_ok() && self.poll_flush(context).is_ready() {
            let _ = Pin::new(&mut self.stream).poll_shutdown(context);
        }
    }
}
