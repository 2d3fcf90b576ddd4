//! Cuts the bytes from the broker into packets.
//!
//! rumqttc writes every packet, but reads only CONNACK's properties. Its reader lets property bytes
//! spill into the payload after several subscription identifiers, cannot pass over a large packet,
//! and fails on a DISCONNECT without properties and on reason codes that brokers do send.

use bytes::{Buf, Bytes, BytesMut, TryGetError};
use rumqttc::v5::mqttbytes::v5::ConnAckProperties;
use tidewire_core::Error;

use crate::error::{Reason, protocol};

/// Room beside the largest message for a topic and properties, whoever wrote them.
const HEADROOM: usize = 128 << 10;

/// A packet from the broker.
#[derive(Debug, PartialEq)]
pub(crate) enum Frame {
    ConnAck(Reason, Option<Box<ConnAckProperties>>),
    Publish(Delivery),
    /// A PUBACK, or the SUBACK or UNSUBACK of one filter, with its packet identifier.
    Ack(u16, Reason),
    Pong,
    Disconnect(Reason),
}

/// A PUBLISH packet, read only as far as acknowledging it takes.
#[derive(Debug, PartialEq)]
pub(crate) struct Delivery {
    /// The packet identifier, at QoS 1.
    pub(crate) id: Option<u16>,
    pub(crate) topic: Bytes,
    /// The properties and the payload.
    pub(crate) body: Bytes,
    /// How many bytes of an oversized body were thrown away.
    pub(crate) cut: usize,
}

/// Bytes that end too soon, or break the grammar.
#[derive(Debug, PartialEq)]
pub(crate) struct Garbled;

impl From<TryGetError> for Garbled {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

/// Holds no more than one packet of the largest message, however large a packet arrives.
pub(crate) struct Decoder {
    limit: usize,
    skip: usize,
}

impl Decoder {
    pub(crate) fn new(max_message_size: usize) -> Self {
        Self { limit: max_message_size.saturating_add(HEADROOM), skip: 0 }
    }

    /// Takes the next packet out of `input`, if it has arrived.
    pub(crate) fn next(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, Error> {
        let skipped = self.skip.min(input.len());
        input.advance(skipped);
        self.skip -= skipped;

        let Some((&first, mut rest)) = input.split_first() else { return Ok(None) };
        let unexpected = || protocol(format!("unexpected or garbled packet {first:#04x}"));
        let Some(parse) = parser(first) else { return Err(unexpected()) };
        let len = match varint(&mut rest) {
            Ok(len) => len,
            Err(Garbled) if input.len() < 5 => return Ok(None),
            Err(Garbled) => return Err(unexpected()),
        };
        let (header, kept) = (input.len() - rest.len(), len.min(self.limit));
        if rest.len() < kept {
            input.reserve(header + kept - input.len());
            return Ok(None);
        }
        input.advance(header);
        self.skip = len - kept;
        parse(input.split_to(kept).freeze(), self.skip).map(Some).map_err(|Garbled| unexpected())
    }
}

/// Reads a packet from what was kept of it, and the number of bytes that were not.
type Parser = fn(Bytes, usize) -> Result<Frame, Garbled>;

/// The parser for a packet's first byte, if a client like ours can be sent that packet.
fn parser(first: u8) -> Option<Parser> {
    Some(match first {
        0x20 => |body, _| connack(body),
        0x30 | 0x31 => |mut body, cut| {
            Ok(Frame::Publish(Delivery { topic: binary(&mut body)?, id: None, body, cut }))
        },
        0x32 | 0x33 | 0x3A | 0x3B => |mut body, cut| {
            let (topic, id) = (binary(&mut body)?, Some(body.try_get_u16()?));
            Ok(Frame::Publish(Delivery { topic, id, body, cut }))
        },
        0x40 => |mut body, _| Ok(Frame::Ack(body.try_get_u16()?, optional_reason(&body))),
        0x90 | 0xB0 => |mut body, _| {
            let id = body.try_get_u16()?;
            properties(&mut body)?;
            Ok(Frame::Ack(id, Reason(body.try_get_u8()?)))
        },
        0xD0 => |_, _| Ok(Frame::Pong),
        0xE0 => |body, _| Ok(Frame::Disconnect(optional_reason(&body))),
        _ => return None,
    })
}

fn connack(mut body: Bytes) -> Result<Frame, Garbled> {
    let [_flags, code] = body.try_get_u16()?.to_be_bytes();
    Ok(match Reason(code) {
        Reason::SUCCESS => {
            let offered = ConnAckProperties::read(&mut body).map_err(|_| Garbled)?;
            Frame::ConnAck(Reason::SUCCESS, offered.map(Box::new))
        }
        // The refusals of MQTT 3.1.1 have codes of their own.
        Reason(..0x80) => Frame::ConnAck(Reason::UNSUPPORTED_VERSION, None),
        refusal => Frame::ConnAck(refusal, None),
    })
}

fn optional_reason(body: &[u8]) -> Reason {
    body.first().copied().map_or(Reason::SUCCESS, Reason)
}

/// Takes a variable byte integer.
pub(crate) fn varint(input: &mut impl Buf) -> Result<usize, Garbled> {
    let mut value = 0;
    for shift in [0, 7, 14, 21] {
        let byte = input.try_get_u8()?;
        value |= usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Garbled)
}

/// Takes a string or binary data.
pub(crate) fn binary(input: &mut Bytes) -> Result<Bytes, Garbled> {
    let len = input.try_get_u16()?;
    take(input, len.into())
}

/// Takes a packet's properties, unread.
pub(crate) fn properties(input: &mut Bytes) -> Result<Bytes, Garbled> {
    let len = varint(input)?;
    take(input, len)
}

/// Takes `len` bytes.
pub(crate) fn take(input: &mut Bytes, len: usize) -> Result<Bytes, Garbled> {
    if len <= input.len() { Ok(input.split_to(len)) } else { Err(Garbled) }
}

#[cfg(test)]
mod tests {
    use rumqttc::v5::mqttbytes::{QoS, v5::Publish};

    use super::*;

    /// Feeds `bytes` in pieces, and also says how much was held at most.
    fn decode(bytes: &[u8], piece: usize) -> Result<(Vec<Frame>, usize), Error> {
        let (mut decoder, mut input) = (Decoder::new(100), BytesMut::new());
        let (mut frames, mut held) = (Vec::new(), 0);
        for piece in bytes.chunks(piece) {
            input.extend_from_slice(piece);
            held = held.max(input.len());
            while let Some(frame) = decoder.next(&mut input)? {
                frames.push(frame);
            }
        }
        Ok((frames, held))
    }

    #[test]
    fn short_and_unlisted_answers_are_read_however_they_are_split() {
        let bytes = b"\x40\x02\0\x01\x40\x03\0\x02\x95\x90\x08\0\x03\x04\x1F\0\x01x\x87\xD0\0\xE0\x01\x8B\xE0\0\x20\x02\0\x01";
        let expected = [
            Frame::Ack(1, Reason::SUCCESS),
            Frame::Ack(2, Reason(0x95)),
            Frame::Ack(3, Reason(0x87)),
            Frame::Pong,
            Frame::Disconnect(Reason(0x8B)),
            Frame::Disconnect(Reason::SUCCESS),
            Frame::ConnAck(Reason::UNSUPPORTED_VERSION, None),
        ];
        for piece in 1..=bytes.len() {
            assert_eq!(decode(bytes, piece).unwrap().0, expected);
        }
    }

    #[test]
    fn an_oversized_packet_is_passed_over_without_being_held() {
        let mut bytes = BytesMut::new();
        let large = Publish::new("a", QoS::AtLeastOnce, vec![0xD0; 4 << 20], None);
        Publish { pkid: 7, ..large }.write(&mut bytes).unwrap();
        bytes.extend_from_slice(b"\xD0\0");

        let (frames, held) = decode(&bytes, 1000).unwrap();
        let [Frame::Publish(delivery), Frame::Pong] = &frames[..] else { panic!("other frames") };
        assert_eq!((delivery.id, delivery.body.len() + delivery.cut), (Some(7), 1 + (4 << 20)));
        assert!(held < HEADROOM + 2000, "{held}");
    }

    #[test]
    fn other_protocols_and_broken_packets_are_errors() {
        let broken: [&[u8]; 5] =
            [b"HTTP/1.1 400", b"-ERR", b"\x30\xFF\xFF\xFF\xFF", b"\x30\x02\0\x09", b"\x40\x01\0"];
        for bytes in broken {
            assert!(decode(bytes, 1).is_err(), "{bytes:?}");
        }
    }
}
