//! From an [`Item`] to a [`StoredItem`] and back. All that callers and backends have sent passes through here on its way
//! to or from the store, so this is the one place for checksums.
//!
//! The head and the progress are MessagePack. The body is stored as it came.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use serde::{Deserialize, Serialize};

use super::item::{Facts, Item, Progress};
use crate::model::{Caller, ItemId, Lane, Message, Request, Spelling, Target, headers_as_pairs, is_credential};
use crate::store::{Error, State, StoredItem};

/// The error of an item that fails its checksum.
const ALTERED: &str = "the stored request fails its checksum, so it is not sent";

#[derive(Serialize, Deserialize)]
struct Head<'a> {
    method: &'a str,
    path: &'a str,
    query: Option<&'a str>,
    params: Cow<'a, BTreeMap<String, String>>,
    operation: Option<&'a str>,
    #[serde(serialize_with = "headers_as_pairs::serialize", deserialize_with = "owned_headers")]
    headers: Cow<'a, HeaderMap>,
    caller: Cow<'a, Option<Caller>>,
    facts: Cow<'a, Facts>,
    #[serde(default)]
    spelling: Spelling,
    #[serde(default)]
    properties: Option<Arc<Bytes>>,
    /// The queue and the target, which are in the item's state too. With these it can be salvaged if that is lost.
    #[serde(default)]
    lane: Option<(&'a str, &'a str)>,
}

fn owned_headers<'de, 'a, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Cow<'a, HeaderMap>, D::Error> {
    headers_as_pairs::deserialize(deserializer).map(Cow::Owned)
}

pub(super) fn encode(value: &impl Serialize) -> Bytes {
    encode_after(&[], value).into()
}

fn encode_after(start: &[u8], value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(384);
    bytes.extend(start);
    rmp_serde::encode::write(&mut bytes, value).expect("these types have no value that MessagePack cannot hold");
    bytes
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Damaged(format!("the stored item cannot be read: {cause}"))
}

impl Progress {
    /// No MessagePack value starts with this byte. A CRC-32 of the value follows it.
    const CHECKED: u8 = 0xc1;

    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let value = match bytes {
            [] => return Ok(Self::default()),
            [Self::CHECKED, a, b, c, d, value @ ..] if crc32fast::hash(value).to_be_bytes() == [*a, *b, *c, *d] => {
                value
            }
            [Self::CHECKED, ..] => return Err(damaged("its history fails its checksum")),
            from_format_1 => from_format_1,
        };
        rmp_serde::from_slice(value).map_err(damaged)
    }

    /// Returns nothing at all for an item to which nothing has happened, which is most of a backlog.
    pub fn encode(&self) -> Bytes {
        let Self { history, result: None, journal: None, forgiven: 0, edition: 0, credentials, quiet: false, .. } =
            self
        else {
            return self.encode_checked();
        };
        if history.is_empty() && credentials.is_empty() { Bytes::new() } else { self.encode_checked() }
    }

    fn encode_checked(&self) -> Bytes {
        let mut bytes = encode_after(&[Self::CHECKED, 0, 0, 0, 0], self);
        let checksum = crc32fast::hash(&bytes[5..]);
        bytes[1..5].copy_from_slice(&checksum.to_be_bytes());
        bytes.into()
    }

    /// Returns an empty progress if the state's was not read.
    pub fn of(state: &State) -> Result<Self, Error> {
        Self::decode(state.progress.as_deref().unwrap_or_default())
    }
}

impl Item {
    /// It does not test the checksum, so that an operator can still see an altered item. See [`require_intact`].
    pub fn decode(stored: StoredItem) -> Result<Self, Error> {
        let head: Head<'_> = rmp_serde::from_slice(&stored.head).map_err(damaged)?;
        let progress = Progress::of(&stored.state)?;
        let mut headers = head.headers.into_owned();
        headers.extend(progress.credentials.clone());
        let mut message = Message::new(headers, stored.body.unwrap_or_default());
        (message.spelling, message.properties) = (head.spelling, head.properties);
        let request = Request {
            method: head.method.parse().map_err(damaged)?,
            path: head.path.to_owned(),
            query: head.query.map(str::to_owned),
            params: head.params.into_owned(),
            operation: head.operation.map(str::to_owned),
            message,
            caller: head.caller.into_owned(),
            connection: None,
        };
        let state = State { progress: None, ..stored.state };
        Ok(Self { header: stored.header, state, request, facts: head.facts.into_owned(), progress })
    }

    pub fn encode(&mut self) -> StoredItem {
        self.note_credentials();
        let (request, lane) = (&self.request, &self.state.lane);
        let head = encode(&Head {
            method: request.method.as_str(),
            path: &request.path,
            query: request.query.as_deref(),
            params: Cow::Borrowed(&request.params),
            operation: request.operation.as_deref(),
            headers: match self.progress.credentials.is_empty() {
                true => Cow::Borrowed(&request.message.headers),
                false => {
                    let rest = request.message.headers.iter().filter(|(name, _)| !is_credential(name));
                    Cow::Owned(rest.map(|(name, value)| (name.clone(), value.clone())).collect())
                }
            },
            caller: Cow::Borrowed(&request.caller),
            facts: Cow::Borrowed(&self.facts),
            spelling: request.message.spelling.clone(),
            properties: request.message.properties.clone(),
            lane: Some((&lane.queue, &lane.target.0)),
        });
        let (state, body) = (self.encode_state(), request.message.body.bytes().clone());
        let (checksum, size) = (Some(checksum(&self.header.id, &head, &body)), body.len() + state.progress_bytes());
        StoredItem { header: self.header.clone(), state, head, body: Some(body), checksum, size, blocked_by: None }
    }

    pub fn encode_state(&self) -> State {
        State { progress: Some(self.progress.encode()), ..self.state.clone() }
    }
}

/// Its halves are apart, so that an edit of the body does not vouch for the rest.
fn checksum(id: &ItemId, head: &[u8], body: &[u8]) -> i64 {
    let mut high = crc32fast::Hasher::new();
    [&id.secret[..], head].into_iter().for_each(|part| high.update(part));
    (i64::from(high.finalize()) << 32) | i64::from(crc32fast::hash(body))
}

/// Returns an edited body as it is stored, with its half of the checksum.
pub fn encode_body(body: &Bytes) -> (Bytes, u32) {
    (body.clone(), crc32fast::hash(body))
}

/// For an item that was read with its body. An item from format 1 has no checksum, or only its body's after an edit.
pub fn require_intact(stored: &StoredItem) -> Result<(), &'static str> {
    let Some((expected, body)) = stored.checksum.zip(stored.body.as_ref()) else { return Ok(()) };
    let found = checksum(&stored.header.id, &stored.head, body);
    if [found, found & i64::from(u32::MAX)].contains(&expected) { Ok(()) } else { Err(ALTERED) }
}

/// Returns the lane that an item was stored in, or `None` if it is from format 1.
pub(super) fn lane_in(head: &[u8]) -> Option<Lane> {
    let (queue, target) = rmp_serde::from_slice::<Head<'_>>(head).ok()?.lane?;
    Some(Lane::new(queue.into(), Target(target.into())))
}
