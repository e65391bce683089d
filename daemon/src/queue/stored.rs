//! The two MessagePack values that the store keeps for an item.
//!
//! Structs are written as arrays. So a field is only ever added, at the end, with `#[serde(default)]`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use raincheck_common::item::Verdict;
use serde::{Deserialize, Serialize};

use crate::model::{
    Caller, Checkpoint, Clipboard, Digest, Lane, Message, Millis, Name, Reply, Request, Spelling, Target,
    headers_as_pairs, is_credential,
};
use crate::store::{Error, Item};

/// What was settled about a request when it came in.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Facts {
    /// Whose authentication a look-up needs.
    pub package: Option<Name>,
    /// Who may look it up; anyone with its ID if `None`.
    pub owner: Option<Digest>,
    /// Of the request, if a repeat of its idempotency key must be the same request.
    pub fingerprint: Option<Digest>,
    /// The clipboard that its activity starts with.
    #[serde(with = "crate::model::clipboard")]
    pub clipboard: Clipboard,
    /// Its `on_unknown` was `break`, for a node that must settle its attempt without knowing its service.
    pub break_on_unknown: bool,
    /// Its caller is waiting for the result, so it is kept for a moment even if nothing is to be kept.
    pub awaited: bool,
    /// Its first try is made for a waiting caller, and it is deleted if that try's failure is handed back.
    pub provisional: bool,
    /// If it came with an idempotency key: what its calls' keys are made from. Otherwise they are made from its ID.
    #[serde(default)]
    pub caller_key: Option<CallerKey>,
    /// Of the headers that tell its sender from others, if it has a key and the daemon does not check who sent it.
    #[serde(default)]
    pub sender: Option<Digest>,
    /// The try that is ending was its only one, whatever its processor allows. A later attempt does not see this.
    #[serde(skip)]
    pub last_try: bool,
}

/// It is settled once, so that a change to the configuration does not change the keys of an item that is under way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallerKey {
    pub seed: Digest,
    /// The connectors to which `forward` passes the caller's own header.
    pub passed_to: Vec<Name>,
}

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

/// What has happened to an item so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub history: Vec<Entry>,
    /// Of the latest attempt.
    pub result: Option<Reply>,
    pub checkpoint: Option<Checkpoint>,
    /// The attempts made before its latest requeue, which no longer count against it.
    pub forgiven: u32,
    /// Raised by an edit and by starting over, which makes its outbound idempotency keys new.
    pub edition: u32,
    /// The request's credential headers. They are here, not in the head, so that success erases them.
    #[serde(with = "headers_as_pairs")]
    pub credentials: HeaderMap,
    /// It is a notification, so its own end is not notified.
    pub quiet: bool,
    /// Where the result first repeats each credential, so that it can be masked after they have been erased.
    #[serde(default)]
    pub echoes: Vec<Range<usize>>,
    /// How many of its latest attempts in a row were cut off by a crash.
    #[serde(default)]
    pub crashes: u32,
    /// The fence of the latest attempt that is known to have begun while it was a suspect.
    #[serde(default)]
    pub begun_alone: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub attempt: u32,
    pub node: String,
    pub started_at: Millis,
    pub duration_ms: u64,
    pub verdict: Verdict,
    pub error: Option<String>,
    /// The body that an edit replaced.
    pub body: Option<Bytes>,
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
    /// The history keeps its first entry, its edits, and this many of the latest attempts.
    const ATTEMPTS_KEPT: usize = 100;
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

    /// Nothing at all for an item to which nothing has happened, which is most of a backlog.
    pub fn encode(&self) -> Bytes {
        let Self {
            history, result: None, checkpoint: None, forgiven: 0, edition: 0, credentials, quiet: false, ..
        } = self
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

    pub fn record(&mut self, entry: Entry) {
        self.history.push(entry);
        let mut attempts = self.history.iter().enumerate().skip(1).filter(|(_, entry)| entry.body.is_none());
        if let Some((oldest, _)) = attempts.nth_back(Self::ATTEMPTS_KEPT) {
            self.history.remove(oldest);
        }
    }
}

/// The lane that an item was stored in. `None` if it is from format 1.
pub(super) fn lane_in(head: &[u8]) -> Option<Lane> {
    let (queue, target) = rmp_serde::from_slice::<Head<'_>>(head).ok()?.lane?;
    Some(Lane { queue: queue.into(), target: Target(target.into()) })
}

/// An item's request and progress, out of their stored form.
#[derive(Clone, Debug, Default)]
pub struct Unpacked {
    pub request: Request,
    pub facts: Facts,
    pub progress: Progress,
}

impl Unpacked {
    pub fn of(item: &Item) -> Result<Self, Error> {
        let head: Head<'_> = rmp_serde::from_slice(&item.head).map_err(damaged)?;
        let progress = Progress::decode(&item.state.progress)?;
        let mut headers = head.headers.into_owned();
        headers.extend(progress.credentials.clone());
        let mut message = Message::new(headers, item.body.clone());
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
        Ok(Self { request, facts: head.facts.into_owned(), progress })
    }

    /// Copies the request's credentials to the progress, which is where they are stored.
    pub fn note_credentials(&mut self) {
        let credentials = self.request.message.headers.iter().filter(|(name, _)| is_credential(name));
        self.progress.credentials = credentials.map(|(name, value)| (name.clone(), value.clone())).collect();
    }

    /// The request but for its body and credentials.
    pub fn pack_head(&mut self, lane: &Lane) -> Bytes {
        self.note_credentials();
        let request = &self.request;
        encode(&Head {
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
        })
    }
}
