//! The requests of one connection: what goes out next, and whose answer each acknowledgement is.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use rumqttc::v5::mqttbytes::{
    QoS,
    v5::{Packet, Publish, Subscribe, Unsubscribe},
};
use tidewire_core::{Error, ErrorKind};
use tokio::{sync::oneshot, time::Instant};

use crate::error::Reason;

/// Packets that go out in order, and are answered together with the outcome of each.
pub(crate) struct Call {
    packets: Vec<Packet>,
    /// One for each packet that went out, filled in by its answer.
    outcomes: Vec<Option<Result<(), Error>>>,
    answered: usize,
    /// Without one, every packet goes out even if the caller leaves.
    deadline: Option<Instant>,
    reply: oneshot::Sender<Outcomes>,
}

pub(crate) type Outcomes = Vec<Result<(), Error>>;

impl Call {
    pub(crate) fn new(
        packets: Vec<Packet>,
        deadline: Option<Instant>,
    ) -> (Self, oneshot::Receiver<Outcomes>) {
        let (reply, answer) = oneshot::channel();
        let outcomes = Vec::with_capacity(packets.len());
        (Self { packets, outcomes, answered: 0, deadline, reply }, answer)
    }

    /// Answers with what is known. `cause` is why the rest never will be.
    pub(crate) fn abort(self, cause: &Error) {
        let unconfirmed = Error::caused(
            ErrorKind::OutcomeUnknown,
            "the message was sent and never confirmed",
            cause.clone(),
        );
        let mut sent = self.outcomes.into_iter();
        let outcomes = self.packets.iter().map(|packet| match (sent.next(), packet) {
            (Some(Some(outcome)), _) => outcome,
            (Some(None), Packet::Publish(_)) => Err(unconfirmed.clone()),
            _ => Err(cause.clone()),
        });
        let _ = self.reply.send(outcomes.collect());
    }
}

/// One packet of one call.
#[derive(Clone, Copy)]
struct Ticket {
    call: u64,
    position: usize,
}

#[derive(Default)]
pub(crate) struct Outbox {
    calls: BTreeMap<u64, Call>,
    last_call: u64,
    /// How many packets may await an acknowledgement: never more than there are identifiers.
    window: u16,
    last_id: u16,
    /// An entry outlives a call that is given up, since the broker still counts it.
    unacknowledged: HashMap<u16, Ticket>,
    pings: VecDeque<Option<Ticket>>,
    unflushed: Vec<Ticket>,
}

impl Outbox {
    pub(crate) fn new(window: u16) -> Self {
        Self { window, ..Self::default() }
    }

    pub(crate) fn push(&mut self, call: Call) {
        self.calls.retain(|_, call| call.deadline.is_none() || !call.reply.is_closed());
        if call.packets.is_empty() {
            let _ = call.reply.send(Vec::new());
            return;
        }
        self.last_call += 1;
        self.calls.insert(self.last_call, call);
    }

    /// The next packet to write, if the window has room for it. From here on it counts as sent.
    pub(crate) fn next(&mut self) -> Option<&Packet> {
        let (&number, call) =
            self.calls.iter_mut().find(|(_, call)| call.outcomes.len() < call.packets.len())?;
        let ticket = Ticket { call: number, position: call.outcomes.len() };
        let packet = call.packets.get_mut(ticket.position)?;
        match packet {
            Packet::Publish(Publish { qos: QoS::AtLeastOnce, pkid, .. })
            | Packet::Subscribe(Subscribe { pkid, .. })
            | Packet::Unsubscribe(Unsubscribe { pkid, .. }) => {
                if self.unacknowledged.len() >= self.window.into() {
                    return None;
                }
                self.last_id = (self.last_id..u16::MAX)
                    .chain(0..self.last_id)
                    .map(|before| before + 1)
                    .find(|id| !self.unacknowledged.contains_key(id))?;
                self.unacknowledged.insert(self.last_id, ticket);
                *pkid = self.last_id;
            }
            Packet::PingReq(_) => self.pings.push_back(Some(ticket)),
            _ => self.unflushed.push(ticket),
        }
        call.outcomes.push(None);
        Some(packet)
    }

    /// Notes a ping that belongs to no call, so that its answer is not taken for a later one's.
    pub(crate) fn kept_alive(&mut self) {
        self.pings.push_back(None);
    }

    pub(crate) fn acknowledged(&mut self, id: u16, reason: Reason) {
        if let Some(ticket) = self.unacknowledged.remove(&id) {
            self.settle(ticket, reason);
        }
    }

    pub(crate) fn ponged(&mut self) {
        if let Some(Some(ticket)) = self.pings.pop_front() {
            self.settle(ticket, Reason::SUCCESS);
        }
    }

    pub(crate) fn flushed(&mut self) {
        while let Some(ticket) = self.unflushed.pop() {
            self.settle(ticket, Reason::SUCCESS);
        }
    }

    fn settle(&mut self, Ticket { call, position }: Ticket, reason: Reason) {
        let Some(call) = self.calls.get_mut(&call) else { return };
        call.outcomes[position] = Some(reason.check(|| match &call.packets[position] {
            Packet::Publish(publish) => {
                format!("the publish to {}", String::from_utf8_lossy(&publish.topic))
            }
            Packet::Subscribe(Subscribe { filters, .. }) => {
                format!("the subscription to {}", filters[0].path)
            }
            _ => "to end a subscription".into(),
        }));
        call.answered += 1;
    }

    /// Replies to the calls that have all their answers.
    pub(crate) fn reply(&mut self) {
        for (_, call) in self.calls.extract_if(.., |_, call| call.answered == call.packets.len()) {
            let _ = call.reply.send(call.outcomes.into_iter().flatten().collect());
        }
    }

    pub(crate) fn awaits_acknowledgement(&self) -> bool {
        !self.unacknowledged.is_empty()
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.calls.values().filter_map(|call| call.deadline).min()
    }

    /// Gives up the calls whose deadline has passed.
    pub(crate) fn expire(&mut self, now: Instant) {
        let is_late = |_: &u64, call: &mut Call| call.deadline.is_some_and(|end| end <= now);
        for (_, call) in self.calls.extract_if(.., is_late) {
            call.abort(&Error::new(ErrorKind::Timeout, "the broker did not answer in time"));
        }
    }

    pub(crate) fn into_calls(self) -> impl Iterator<Item = Call> {
        self.calls.into_values()
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    fn push(outbox: &mut Outbox, len: usize, deadline: Instant) -> oneshot::Receiver<Outcomes> {
        let packet = Packet::Publish(Publish::new("a", QoS::AtLeastOnce, "", None));
        let (call, answer) = Call::new(vec![packet; len], Some(deadline));
        outbox.push(call);
        answer
    }

    fn send(outbox: &mut Outbox) -> Vec<u16> {
        let id = |packet: &Packet| match packet {
            Packet::Publish(publish) => publish.pkid,
            _ => 0,
        };
        iter::from_fn(|| outbox.next().map(id)).collect()
    }

    fn kinds(mut answer: oneshot::Receiver<Outcomes>) -> Vec<Option<ErrorKind>> {
        answer.try_recv().unwrap().iter().map(|one| one.as_ref().err().map(Error::kind)).collect()
    }

    #[test]
    fn the_window_stays_full_across_calls_and_each_answer_finds_its_publish() {
        let (mut outbox, now) = (Outbox::new(3), Instant::now());
        let (first, second) = (push(&mut outbox, 2, now), push(&mut outbox, 2, now));
        assert_eq!(send(&mut outbox), [1, 2, 3]);
        outbox.acknowledged(2, Reason(0x87));
        assert_eq!(send(&mut outbox), [4]);
        for (id, code) in [(4, 0x97), (9, 0x80), (3, 0x10), (1, 0), (1, 0x80)] {
            outbox.acknowledged(id, Reason(code));
        }
        outbox.reply();
        assert_eq!(kinds(first), [None, Some(ErrorKind::Unauthorized)]);
        assert_eq!(kinds(second), [None, Some(ErrorKind::Full)]);
    }

    #[test]
    fn a_deadline_tells_what_was_sent_from_what_was_not() {
        let (mut outbox, now) = (Outbox::new(2), Instant::now());
        let answer = push(&mut outbox, 3, now);
        send(&mut outbox);
        outbox.acknowledged(2, Reason::SUCCESS);
        outbox.expire(now);
        assert_eq!(
            kinds(answer),
            [Some(ErrorKind::OutcomeUnknown), None, Some(ErrorKind::Timeout)]
        );
        assert!(send(&mut outbox).is_empty());
    }

    #[test]
    fn identifiers_wrap_past_zero_and_past_one_that_is_still_in_use() {
        let (mut outbox, now) = (Outbox::new(9), Instant::now());
        let _held = push(&mut outbox, 1, now);
        assert_eq!(send(&mut outbox), [1]);
        outbox.last_id = u16::MAX - 1;
        let _next = push(&mut outbox, 2, now);
        assert_eq!(send(&mut outbox), [u16::MAX, 2]);
    }

    #[test]
    fn cancelled_publishes_do_not_pile_up_behind_a_silent_broker() {
        let (mut outbox, now) = (Outbox::new(20), Instant::now());
        for _ in 0..100_000 {
            drop(push(&mut outbox, 1, now));
            send(&mut outbox);
        }
        assert_eq!((outbox.calls.len(), outbox.unacknowledged.len()), (1, 20));
        outbox.expire(now);
        (1..=20).for_each(|id| outbox.acknowledged(id, Reason::SUCCESS));
        assert!(outbox.calls.is_empty() && !outbox.awaits_acknowledgement());
    }

    #[test]
    fn the_answer_to_a_keep_alive_confirms_no_later_ping() {
        let mut outbox = Outbox::new(1);
        outbox.kept_alive();
        let ping = Packet::PingReq(rumqttc::v5::mqttbytes::v5::PingReq);
        let (call, mut answer) = Call::new(vec![ping], None);
        outbox.push(call);
        send(&mut outbox);
        outbox.ponged();
        outbox.reply();
        assert!(answer.try_recv().is_err());
        outbox.ponged();
        outbox.reply();
        assert_eq!(kinds(answer), [None]);
    }
}
