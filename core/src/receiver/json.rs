//! Reading parts of a JSON body without building the rest.
//!
//! A path is the names of nested members, outermost first. Of two members with one name the first
//! counts. A leading byte order mark is ignored.

use std::{borrow::Cow, fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};
use serde_json::value::RawValue;

fn document(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

/// Whether `body` starts as a JSON object does.
pub fn is_object(body: &[u8]) -> bool {
    document(body).trim_ascii_start().starts_with(b"{")
}

/// Decodes the value at `path`, in one pass that also checks the syntax of the whole body.
pub fn decode<T: DeserializeOwned>(body: &[u8], path: &[&str]) -> serde_json::Result<T> {
    // Checking the text once is quicker than letting the parser check each string.
    let text = str::from_utf8(document(body)).map_err(de::Error::custom)?;
    let mut deserializer = serde_json::Deserializer::from_str(text);
    let value = At { path, value: PhantomData }.deserialize(&mut deserializer)?;
    deserializer.end().map(|()| value)
}

/// The strings at `paths` of a JSON object: `None` where there is nothing, or something else.
///
/// Reading stops at the last of them, so what follows is neither paid for nor checked.
pub fn peek<const N: usize>(
    body: &[u8],
    paths: [&[&str]; N],
) -> serde_json::Result<[Option<String>; N]> {
    let mut search = Search { wanted: paths.map(Some), found: [const { None }; N] };
    let mut deserializer = serde_json::Deserializer::from_slice(document(body));
    match deserializer.deserialize_map(&mut search) {
        // The parser complains of the members that were left unread.
        Err(_) if search.is_done() => {}
        result => result.and_then(|()| deserializer.end())?,
    }
    Ok(search.found)
}

/// A member's name, borrowed unless it has escapes.
#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

struct Search<'p, const N: usize> {
    wanted: [Option<&'p [&'p str]>; N],
    found: [Option<String>; N],
}

impl<const N: usize> Search<'_, N> {
    fn is_done(&self) -> bool {
        self.wanted.iter().all(Option::is_none)
    }
}

impl<'de, const N: usize> Visitor<'de> for &mut Search<'_, N> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while !self.is_done()
            && let Some(Name(name)) = members.next_key()?
        {
            let mut value: Option<&RawValue> = None;
            for (wanted, found) in self.wanted.iter_mut().zip(&mut self.found) {
                let Some([first, rest @ ..]) = *wanted else { continue };
                if *first == name {
                    let raw = value.map_or_else(|| members.next_value(), Ok)?;
                    (value, *wanted) = (Some(raw), None);
                    *found = decode(raw.get().as_bytes(), rest).ok();
                }
            }
            if value.is_none() {
                members.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}

struct At<'p, T> {
    path: &'p [&'p str],
    value: PhantomData<T>,
}

impl<'de, T: Deserialize<'de>> DeserializeSeed<'de> for At<'_, T> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
        match self.path {
            [] => T::deserialize(deserializer),
            [name, rest @ ..] => {
                deserializer.deserialize_map(Member(name, At { path: rest, value: PhantomData }))
            }
        }
    }
}

struct Member<'p, T>(&'p str, At<'p, T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Member<'_, T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an object with the member `{}`", self.0)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<T, A::Error> {
        while let Some(Name(name)) = members.next_key()? {
            if name == self.0 {
                let value = members.next_value_seed(self.1)?;
                while members.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {}
                return Ok(value);
            }
            members.next_value::<IgnoredAny>()?;
        }
        Err(de::Error::custom(format_args!("missing field `{}`", self.0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peeking_finds_members_at_their_own_depth_only() {
        let body = br#"{"data":{"type":"inner"},"n":7,"t\u0079pe":"a\nb","type":"second"}"#;
        let found = peek(body, [&["type"], &["data", "type"], &["data", "id"], &["n"], &["id"]]);
        assert_eq!(found.unwrap(), [Some("a\nb".into()), Some("inner".into()), None, None, None]);
    }

    #[test]
    fn peeking_reads_no_further_than_the_last_member_wanted() {
        let body = br#"{"type":"a","data":{"#;
        assert_eq!(peek(body, [&["type"]]).unwrap(), [Some("a".into())]);
        assert!(peek(body, [&["type"], &["id"]]).is_err());
        assert!(peek(br#"{"type":"a"#, [&["type"]]).is_err());
        assert!(peek(b"[]", [&["type"]]).is_err());
    }

    #[test]
    fn decoding_follows_the_path_and_checks_the_whole_body() {
        let body = "\u{feff} {\"a\":0,\"data\":{\"object\":7,\"z\":[]},\"z\":1}\r\n";
        assert!(is_object(body.as_bytes()));
        assert_eq!(decode::<u8>(body.as_bytes(), &["data", "object"]).unwrap(), 7);
        assert!(decode::<u8>(br#"{"data":7,"z":"#, &["data"]).is_err());
        assert!(decode::<u8>(br#"{"data":7} x"#, &["data"]).is_err());
        let missing = decode::<u8>(b"{}", &["data"]).unwrap_err();
        assert!(missing.to_string().contains("missing field `data`"));
    }
}
