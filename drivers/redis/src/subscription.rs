//! A consumer's own connection, and the task that moves what it receives into the inbox.

use std::{io, sync::Arc};

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use tidewire_core::{
    Error, Message, async_trait,
    consumer::{Inbox, Notice},
    driver::{Interest, Subscription},
};
use tokio::{
    io::{AsyncReadExt, ReadHalf, WriteHalf},
    sync::mpsc,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    connection::{Stream, receive, send},
    error,
    resp::{self, Frame, Scan},
    routes::Routes,
    wire,
};

/// How much is read at once. Payloads are slices of the read buffer, and keep it alive.
const READ_SIZE: usize = 64 << 10;

pub(crate) struct Subscriber {
    routes: Arc<Mutex<Routes>>,
    requests: tokio::sync::Mutex<Requests>,
    _reader: AbortOnDropHandle<()>,
}

struct Requests {
    stream: WriteHalf<Stream>,
    output: BytesMut,
    /// Each pong and each error, in order.
    replies: mpsc::UnboundedReceiver<Result<(), Error>>,
    /// More than one only after a call was dropped.
    pongs_owed: usize,
}

impl Subscriber {
    /// Starts reading `stream`. A message of over `longest` bytes is counted as dropped.
    pub(crate) fn start(
        stream: Stream,
        routes: Routes,
        inbox: Arc<dyn Inbox>,
        longest: usize,
        closing: CancellationToken,
    ) -> Self {
        let (incoming, stream) = tokio::io::split(stream);
        let (reply, replies) = mpsc::unbounded_channel();
        let routes = Arc::new(Mutex::new(routes));
        let mut reader = Reader {
            routes: routes.clone(),
            inbox,
            reply,
            input: BytesMut::new(),
            batch: Vec::new(),
        };
        let task = tokio::spawn(async move {
            let error = match closing.run_until_cancelled(reader.run(incoming, longest)).await {
                Some(Err(cause)) => error::disconnected(cause),
                None => Error::closed(),
            };
            reader.inbox.lost(error.clone());
            reader.answer(Err(error));
        });
        let requests = Requests { stream, output: BytesMut::new(), replies, pongs_owed: 0 };
        Self { routes, requests: requests.into(), _reader: AbortOnDropHandle::new(task) }
    }

    /// Sends commands and a `PING` behind them. The server answers in order, so the pong proves that
    /// it has run them, and that all it sent before is in the inbox.
    async fn confirm(&self, commands: impl FnOnce(&mut BytesMut)) -> Result<(), Error> {
        let Requests { stream, output, replies, pongs_owed } = &mut *self.requests.lock().await;
        commands(output);
        resp::command(output, &[b"PING"]);
        *pongs_owed += 1;
        send(stream, output).await.map_err(error::disconnected)?;
        while *pongs_owed > 0 {
            let gone = || error::disconnected(io::ErrorKind::NotConnected.into());
            replies.recv().await.ok_or_else(gone)??;
            *pongs_owed -= 1;
        }
        Ok(())
    }
}

#[async_trait]
impl Subscription for Subscriber {
    async fn update(&self, interest: &Interest) -> Result<(), Error> {
        self.confirm(|out| self.routes.lock().update(interest, out)).await
    }

    async fn ping(&self) -> Result<(), Error> {
        self.confirm(|_| ()).await
    }

    async fn stop(&self) -> Result<(), Error> {
        // The routes stay as they are, for the messages that are on their way.
        self.confirm(|out| {
            resp::command(out, &[b"UNSUBSCRIBE"]);
            resp::command(out, &[b"PUNSUBSCRIBE"]);
        })
        .await
    }
}

struct Reader {
    routes: Arc<Mutex<Routes>>,
    inbox: Arc<dyn Inbox>,
    reply: mpsc::UnboundedSender<Result<(), Error>>,
    input: BytesMut,
    batch: Vec<Message>,
}

impl Reader {
    async fn run(
        &mut self,
        mut stream: ReadHalf<Stream>,
        longest: usize,
    ) -> io::Result<std::convert::Infallible> {
        loop {
            let (len, exact) = match resp::scan(&self.input)? {
                Scan::Whole(frame) => {
                    self.take(&frame);
                    continue;
                }
                Scan::Partial { len, exact } => (len, exact),
            };
            self.flush();
            let missing = len - self.input.len();
            if len <= longest {
                let room =
                    if self.input.capacity() < len.max(READ_SIZE / 4) { READ_SIZE } else { 0 };
                receive(&mut stream, &mut self.input, missing.max(room)).await?;
                // Unless it is behind, this lets the process's publishers go first, so that the
                // server works on their next batch while these messages are handled.
                if self.input.len() < self.input.capacity() {
                    tokio::task::yield_now().await;
                }
            } else if exact {
                self.inbox.report(Notice::Dropped(1));
                self.input.clear();
                tokio::io::copy(&mut (&mut stream).take(missing as u64), &mut tokio::io::sink())
                    .await?;
            } else {
                return Err(io::Error::other("a channel's name is too long to read"));
            }
        }
    }

    /// Takes one reply or message out of the input.
    fn take(&mut self, frame: &Frame) {
        let (route, channel, body) = match frame.read(&self.input) {
            [b"message", channel, ..] => (channel, channel, &frame.items[2]),
            [b"pmessage", glob, channel, _] => (glob, channel, &frame.items[3]),
            [text, ..] => {
                if frame.is_error {
                    self.answer(Err(error::refusal(text)));
                } else if text.eq_ignore_ascii_case(b"pong") {
                    self.answer(Ok(()));
                }
                return self.input.advance(frame.len);
            }
        };
        let name = self.routes.lock().keep(route, channel);
        let mut bytes = self.input.split_to(frame.len);
        if frame.len > READ_SIZE {
            // The buffer grew for this one, and must not live on behind small messages.
            self.input = BytesMut::from(&self.input[..]);
        }
        let Some(name) = name else { return };
        bytes.truncate(body.end);
        bytes.advance(body.start);
        match wire::message(name, bytes.freeze()) {
            Ok(message) => self.batch.push(message),
            Err(error) => self.inbox.report(Notice::Malformed(error)),
        }
    }

    fn answer(&mut self, reply: Result<(), Error>) {
        self.flush();
        // This fails only once the subscription is dropped, which ends this task too.
        let _ = self.reply.send(reply);
    }

    fn flush(&mut self) {
        if !self.batch.is_empty() {
            self.inbox.offer(&self.batch);
            self.batch.clear();
        }
    }
}
