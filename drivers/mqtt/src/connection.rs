//! One clean session: the handshake, and the task that owns the socket afterwards.

use std::{iter, pin::pin, time::Duration};

use rumqttc::v5::mqttbytes::{
    QoS,
    v5::{
        ConnAckProperties, Connect, ConnectProperties, Disconnect, DisconnectReasonCode, Packet,
        PingReq, PubAck,
    },
};
use tidewire_core::{Error, ErrorKind, driver};
use tokio::{
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval_at, sleep_until},
};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::{
    config::Config,
    error::{Reason, protocol},
    frame::Frame,
    outbox::{Call, Outbox, Outcomes},
    socket::{Progress, Socket},
    subscription::Intake,
};

/// What we ask for, in seconds. It is long, so that a stalled process is not thrown out.
const KEEP_ALIVE: u16 = 60;
/// How often we ping, unless the broker's keep-alive needs more.
const PING_PERIOD: Duration = Duration::from_secs(4);
/// How long pings may go unanswered, with nothing else arriving either.
const SILENCE: Duration = Duration::from_secs(8);
/// The protocol's own limit.
const MAX_PACKET_SIZE: u32 = 268_435_455;

/// What a broker's CONNACK holds us to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) max_packet_size: usize,
    pub(crate) subscription_ids: bool,
    receive_maximum: u16,
    ping_period: Duration,
}

impl Limits {
    fn read(offered: Option<&ConnAckProperties>, qos: QoS) -> Result<Self, Error> {
        if qos == QoS::AtLeastOnce && offered.is_some_and(|offered| offered.max_qos == Some(0)) {
            let text =
                "the broker's maximum QoS is 0, so it confirms no publish; `?qos=0` accepts that";
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        let packet = offered.and_then(|offered| offered.max_packet_size);
        let keep_alive = offered.and_then(|offered| offered.server_keep_alive);
        let keep_alive = keep_alive.filter(|seconds| *seconds > 0).unwrap_or(KEEP_ALIVE);
        Ok(Self {
            max_packet_size: packet.unwrap_or(u32::MAX).min(MAX_PACKET_SIZE) as usize,
            subscription_ids: offered
                .is_none_or(|offered| offered.subscription_identifiers_available != Some(0)),
            receive_maximum: offered.and_then(|offered| offered.receive_max).unwrap_or(u16::MAX),
            ping_period: PING_PERIOD.min(Duration::from_secs(keep_alive.into()) / 2),
        })
    }
}

/// The handle of a session, which ends when this is dropped.
#[derive(Debug)]
pub(crate) struct Connection {
    pub(crate) limits: Limits,
    calls: mpsc::UnboundedSender<Call>,
    closing: CancellationToken,
}

impl Connection {
    /// Connects, to receive into `intake` or else to publish. The session ends with `closing`.
    pub(crate) async fn open(
        config: &Config,
        closing: CancellationToken,
        intake: Option<Intake>,
    ) -> Result<Self, Error> {
        let mut socket = Socket::open(config).await?;
        let limits = handshake(&mut socket, config).await?;
        // The broker's Receive Maximum counts publishes alone.
        let window = if intake.is_some() { u16::MAX } else { limits.receive_maximum };
        let (calls, incoming) = mpsc::unbounded_channel();
        let session = Session { socket, outbox: Outbox::new(window), intake, incoming };
        tokio::spawn(session.run(limits.ping_period, closing.clone()));
        Ok(Self { limits, calls, closing })
    }

    /// Sends `packets` behind those of earlier calls, and returns the outcome of each.
    pub(crate) async fn call(&self, packets: Vec<Packet>, deadline: Option<Instant>) -> Outcomes {
        let len = packets.len();
        let (call, answer) = Call::new(packets, deadline);
        if let Err(refused) = self.calls.send(call) {
            refused.0.abort(&if self.closing.is_cancelled() { Error::closed() } else { lost() });
        }
        answer.await.unwrap_or_else(|_| {
            vec![Err(Error::new(ErrorKind::OutcomeUnknown, "the connection's task has gone")); len]
        })
    }

    pub(crate) async fn ping(&self, deadline: Option<Instant>) -> Result<(), Error> {
        self.call(vec![Packet::PingReq(PingReq)], deadline).await.into_iter().collect()
    }
}

impl driver::Connection for Connection {
    fn is_open(&self) -> bool {
        !self.calls.is_closed()
    }
}

fn lost() -> Error {
    Error::new(ErrorKind::Unavailable, "the connection to the broker was lost")
}

async fn handshake(socket: &mut Socket, config: &Config) -> Result<Limits, Error> {
    // With the default prefix this makes 23 letters and digits, which every broker must accept.
    let random = Uuid::now_v7().as_u64_pair().1 & (u64::MAX >> 4);
    let connect = Connect {
        keep_alive: KEEP_ALIVE,
        client_id: format!("{}{random:015x}", config.client_id_prefix),
        clean_start: true,
        // A broker drops, unseen, what does not fit behind a small window or in an announced packet
        // limit. So the window is the largest there is, and we announce no limit.
        properties: Some(ConnectProperties {
            receive_maximum: Some(u16::MAX),
            ..ConnectProperties::new()
        }),
    };
    socket.queue(&Packet::Connect(connect, None, config.login.clone()))?;
    loop {
        socket.transfer().await?;
        return match socket.frame()? {
            None => continue,
            Some(Frame::ConnAck(Reason::SUCCESS, offered)) => {
                Limits::read(offered.as_deref(), config.qos)
            }
            Some(Frame::ConnAck(reason, _) | Frame::Disconnect(reason)) => {
                Err(reason.ended("the broker refused the connection"))
            }
            Some(_) => Err(protocol("the first packet is no CONNACK")),
        };
    }
}

struct Session {
    socket: Socket,
    outbox: Outbox,
    intake: Option<Intake>,
    incoming: mpsc::UnboundedReceiver<Call>,
}

impl Session {
    async fn run(mut self, ping_period: Duration, closing: CancellationToken) {
        let served = closing.run_until_cancelled(self.serve(ping_period)).await;
        let Self { socket, outbox, intake, mut incoming } = self;
        incoming.close();
        socket
            .close(&Packet::Disconnect(Disconnect::new(DisconnectReasonCode::NormalDisconnection)));
        let cause = match (served, &intake) {
            (Some(Ok(())), _) => return,
            (None, _) => Error::closed(),
            (Some(Err(cause)), Some(_)) => cause,
            // What ended a shared connection says nothing against the publishes that still wait.
            (Some(Err(cause)), None) => {
                Error::caused(ErrorKind::Unavailable, "cannot publish", cause)
            }
        };
        if let Some(intake) = intake {
            intake.lost(cause.clone());
        }
        outbox.into_calls().for_each(|call| call.abort(&cause));
        while let Some(call) = incoming.recv().await {
            call.abort(&cause);
        }
    }

    /// Ends without an error when the handle has gone.
    async fn serve(&mut self, ping_period: Duration) -> Result<(), Error> {
        let mut pings = interval_at(Instant::now() + ping_period, ping_period);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // Counted in pings, not by the clock, so that our own stall is not held against the broker.
        let mut silence = Duration::ZERO;
        let mut expiry = pin!(sleep_until(Instant::now()));
        loop {
            let deadline = self.outbox.next_deadline();
            if let Some(deadline) = deadline.filter(|deadline| *deadline != expiry.deadline()) {
                expiry.as_mut().reset(deadline);
            }
            tokio::select! {
                call = self.incoming.recv() => {
                    let Some(call) = call else { return Ok(()) };
                    let waiting = iter::from_fn(|| self.incoming.try_recv().ok());
                    iter::once(call).chain(waiting).for_each(|call| self.outbox.push(call));
                    self.fill()?;
                }
                progress = self.socket.transfer() => match progress? {
                    Progress::Flushed => {
                        self.outbox.flushed();
                        self.outbox.reply();
                        self.fill()?;
                    }
                    Progress::Read => {
                        silence = Duration::ZERO;
                        self.receive()?;
                    }
                },
                () = &mut expiry, if deadline.is_some() => {
                    self.outbox.expire(Instant::now());
                    self.fill()?;
                }
                _ = pings.tick() => {
                    if silence >= SILENCE {
                        return Err(Error::new(ErrorKind::Unavailable, "the broker has gone silent"));
                    }
                    silence += ping_period;
                    self.outbox.kept_alive();
                    self.socket.queue(&Packet::PingReq(PingReq))?;
                }
            }
        }
    }

    fn fill(&mut self) -> Result<(), Error> {
        while self.socket.has_room()
            && let Some(packet) = self.outbox.next()
        {
            self.socket.queue(packet)?;
        }
        Ok(())
    }

    /// Handles all that was read, so that one write carries all that it calls for.
    fn receive(&mut self) -> Result<(), Error> {
        let sorted = self.sort_frames();
        // Before the replies, since an answered ping says that what came before it is in the inbox.
        if let Some(intake) = &mut self.intake {
            intake.offer();
        }
        self.outbox.reply();
        sorted?;
        self.fill()?;
        if self.outbox.awaits_acknowledgement() {
            self.socket.prompt();
        }
        Ok(())
    }

    fn sort_frames(&mut self) -> Result<(), Error> {
        while let Some(frame) = self.socket.frame()? {
            match frame {
                Frame::Publish(delivery) => {
                    if let Some(id) = delivery.id {
                        self.socket.queue(&Packet::PubAck(PubAck::new(id, None)))?;
                    }
                    if let Some(intake) = &mut self.intake {
                        intake.take(delivery);
                    }
                }
                Frame::Ack(id, reason) => self.outbox.acknowledged(id, reason),
                Frame::Pong => self.outbox.ponged(),
                Frame::Disconnect(reason) => {
                    return Err(reason.ended("the broker ended the connection"));
                }
                Frame::ConnAck(..) => return Err(protocol("a second CONNACK")),
            }
        }
        Ok(())
    }
}
