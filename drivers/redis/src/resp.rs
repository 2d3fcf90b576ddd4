//! Just enough RESP2 for the paths that run once per message, with no allocation.
//!
//! The `redis` crate builds a command object for each request and a tree of values for each reply,
//! which costs more than the server spends on a `PUBLISH`.

use std::{io, ops::Range};

use bytes::{BufMut, BytesMut};

/// Appends a command, given as its name and arguments.
pub(crate) fn command(out: &mut BytesMut, parts: &[&[u8]]) {
    header(out, b'*', parts.len());
    for part in parts {
        header(out, b'$', part.len());
        out.put_slice(part);
        out.put_slice(b"\r\n");
    }
}

fn header(out: &mut BytesMut, marker: u8, mut number: usize) {
    let mut line = [0; 24];
    let mut at = line.len() - 2;
    line[at..].copy_from_slice(b"\r\n");
    loop {
        at -= 1;
        line[at] = b'0' + (number % 10) as u8;
        number /= 10;
        if number == 0 {
            break;
        }
    }
    line[at - 1] = marker;
    out.put_slice(&line[at - 1..]);
}

/// Where the parts of one reply are.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Frame {
    /// Its length on the wire.
    pub(crate) len: usize,
    /// Whether it is an error, whose text is the first item.
    pub(crate) is_error: bool,
    /// Its first strings and numbers, in order. A pushed message has at most four.
    pub(crate) items: [Range<usize>; 4],
}

impl Frame {
    /// The items, given the input that this was scanned from. Missing ones are empty.
    pub(crate) fn read<'a>(&self, input: &'a [u8]) -> [&'a [u8]; 4] {
        self.items.clone().map(|item| input.get(item).unwrap_or_default())
    }
}

/// What the start of the input holds.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Scan {
    Whole(Frame),
    /// A reply that has at least `len` bytes, or with `exact`, just so many.
    Partial {
        len: usize,
        exact: bool,
    },
}

/// Far longer than any status or error. It stops a peer that is not Redis from filling memory.
const LONGEST_LINE: usize = 64 << 10;

/// Finds the first reply in `input`.
pub(crate) fn scan(input: &[u8]) -> io::Result<Scan> {
    let mut frame = Frame { is_error: input.starts_with(b"-"), ..Frame::default() };
    let mut items = frame.items.iter_mut();
    let (mut at, mut expected) = (0, 1_usize);
    while expected > 0 {
        expected -= 1;
        let rest = input.get(at..).unwrap_or_default();
        let Some(end) = rest.iter().position(|&byte| byte == b'\n') else {
            let partial = Scan::Partial { len: input.len() + 1, exact: false };
            return if rest.len() < LONGEST_LINE { Ok(partial) } else { Err(not_resp()) };
        };
        let [marker, text @ .., b'\r'] = &rest[..end] else { return Err(not_resp()) };
        let mut item = at + 1..at + end - 1;
        at += end + 1;
        match (marker, text) {
            (b'+' | b'-' | b':', _) => {}
            (b'$' | b'*', b"-1") => item = at..at,
            (b'*', count) => {
                expected = expected.saturating_add(number(count)?);
                continue;
            }
            (b'$', len) => {
                item = at..at + number(len)?;
                at = item.end + 2;
                match input.get(item.end..at) {
                    Some(b"\r\n") => {}
                    Some(_) => return Err(not_resp()),
                    None => return Ok(Scan::Partial { len: at, exact: expected == 0 }),
                }
            }
            _ => return Err(not_resp()),
        }
        if let Some(slot) = items.next() {
            *slot = item;
        }
    }
    frame.len = at;
    Ok(Scan::Whole(frame))
}

/// Nine digits hold the longest string that Redis takes, and cannot overflow.
fn number(digits: &[u8]) -> io::Result<usize> {
    if !(1..=9).contains(&digits.len()) || !digits.iter().all(u8::is_ascii_digit) {
        return Err(not_resp());
    }
    Ok(digits.iter().fold(0, |number, digit| number * 10 + usize::from(digit - b'0')))
}

pub(crate) fn not_resp() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the server does not speak the Redis protocol")
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn whole(input: &[u8]) -> Frame {
        match scan(input).unwrap() {
            Scan::Whole(frame) => frame,
            partial => panic!("{partial:?}"),
        }
    }

    #[test]
    fn each_kind_of_reply_ends_where_the_next_begins() {
        for (reply, first, is_error) in [
            (":12\r\n", "12", false),
            ("+PONG\r\n", "PONG", false),
            ("-ERR no\r\n", "ERR no", true),
            ("$-1\r\n", "", false),
            ("*0\r\n", "", false),
            ("*3\r\n$11\r\nunsubscribe\r\n$-1\r\n:0\r\n", "unsubscribe", false),
            ("*2\r\n*2\r\n:1\r\n*0\r\n$2\r\n\r\n\r\n", "1", false),
        ] {
            let input = format!("{reply}:7\r\n");
            let frame = whole(input.as_bytes());
            assert_eq!((frame.len, frame.is_error), (reply.len(), is_error), "{reply:?}");
            assert_eq!(frame.read(input.as_bytes())[0], first.as_bytes(), "{reply:?}");
        }
    }

    #[test]
    fn another_protocol_is_an_error() {
        let endless = "+".repeat(LONGEST_LINE);
        for input in ["HTTP/1.1 400\r\n", "\n", "$\r\n", "$1\r\nabc", "$99999999999\r\n", &endless]
        {
            assert!(scan(input.as_bytes()).is_err(), "{input:.20?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_command_matches_the_redis_crate_and_scans_back_however_it_is_cut(
            parts in vec(vec(prop::sample::select(&b"\r\n$*1a\xff"[..]), 0..120), 1..=4),
        ) {
            let parts: Vec<&[u8]> = parts.iter().map(Vec::as_slice).collect();
            let mut packed = BytesMut::new();
            command(&mut packed, &parts);
            let theirs: Vec<_> = parts.iter().map(|part| part.to_vec()).collect();
            prop_assert_eq!(&packed, &redis::pack_command(&theirs));
            prop_assert_eq!(&whole(&packed).read(&packed)[..parts.len()], parts);
            for cut in 0..packed.len() {
                let Scan::Partial { len, exact } = scan(&packed[..cut])? else { panic!("{cut}") };
                prop_assert!(cut < len && len <= packed.len() && (!exact || len == packed.len()));
            }
        }
    }
}
