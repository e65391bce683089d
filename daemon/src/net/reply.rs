//! Reading a backend's reply: into memory, or as a stream for a caller who is waiting.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue};
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use tokio::time::{Instant, Sleep, sleep, timeout_at};

use super::connection::Connection;
use super::explain::describe;
use super::idle::Idle;
use super::{Deadline, strip_hop_by_hop};
use crate::limits::{Overload, REPLIES};
use crate::model::coding::Coding;
use crate::model::soap::Fault;
use crate::model::{Body, Failure, Frames, Message, Reply};

/// A body that could stream is still read whole if it is no longer than this, which is quicker.
pub const SHORT_BODY: usize = 64 << 10;
/// A body of unknown length that pauses for this long is not waited for any more, and streams.
pub const SHORT_PAUSE: Duration = Duration::from_millis(50);
/// A reply that waits this long for memory is worth a warning.
const LONG_WAIT: Duration = Duration::from_secs(2);

/// What becomes of a body that is long or slow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    /// Nobody could take a stream. It is read up to the limit, and the rest is dropped.
    Cut,
    /// Something reads or stores it. It is read up to the limit, and the rest is a stream.
    Hold,
    /// It streams, unless it is short or its verdict depends on it.
    Pass,
}

/// A reply whose head has come.
pub struct Arriving<'a> {
    pub connection: Connection,
    pub idle: &'a Arc<Idle>,
    /// It answers a `HEAD`.
    pub is_head: bool,
    pub reading: Reading,
    pub max_body: usize,
    pub deadline: Deadline,
}

impl Arriving<'_> {
    pub async fn read(mut self, response: http::Response<Incoming>) -> Result<Reply, Failure> {
        let (http::response::Parts { status, mut headers, .. }, mut body) = response.into_parts();
        if status.is_informational() {
            return Err(Failure::Unknown("the backend switched to another protocol".into()));
        }
        let length = if self.is_head { headers.remove(CONTENT_LENGTH) } else { None };
        // hyper undoes only the chunks. A body that is still compressed must go on saying so.
        let codings = headers.get(TRANSFER_ENCODING).and_then(|list| list.to_str().ok()).unwrap_or_default();
        let compression = codings.split(',').find(|name| Coding::named(name).is_some_and(|it| it != Coding::Identity));
        if let Some(Ok(compression)) = compression.map(|name| HeaderValue::from_str(name.trim())) {
            headers.append(CONTENT_ENCODING, compression);
        }
        strip_hop_by_hop(&mut headers);
        headers.extend(length.map(|length| (CONTENT_LENGTH, length)));
        detach(&mut headers);
        let mut reply = Reply::new(status, Message::new(headers, Bytes::new()));
        reply.message.spelling = self.connection.names.take();
        let Some(beyond) = self.read_start(&mut body, &mut reply).await? else {
            self.idle.keep(self.connection);
            return Ok(reply);
        };
        if self.reading == Reading::Cut {
            reply.message.body.cut_off();
        } else {
            let (idle, patience) = (self.idle.clone(), self.deadline.span);
            let download = Download { body, connection: Some(self.connection), idle, patience, silence: None };
            let rest = Frames::new(Body::streaming(beyond, Frames::new(download)));
            reply.message.body = Body::streaming(reply.message.body.bytes().clone(), rest);
        }
        Ok(reply)
    }

    /// Gives `reply` as much of its body as is to be held. If that is not all of it, returns what was read beyond.
    async fn read_start(&mut self, body: &mut Incoming, reply: &mut Reply) -> Result<Option<Bytes>, Failure> {
        if body.is_end_stream() {
            return Ok(None);
        }
        let stated = body.size_hint().exact().map(|size| size.try_into().unwrap_or(usize::MAX));
        let is_short = stated.is_some_and(|size| size <= SHORT_BODY.min(self.max_body));
        let may_stream = !is_short && self.reading != Reading::Cut && reply.status.is_success();
        if may_stream && reply.message.is_labelled("event-stream") {
            return Ok(Some(Bytes::new()));
        }
        if !may_stream || self.reading == Reading::Hold {
            return self.read_up_to(self.max_body, self.deadline.at, body, reply).await?.ended(self.deadline);
        }
        // XML may be a SOAP fault whatever its status, so enough of it is waited for to tell.
        let until = match reply.message.is_labelled("xml") {
            true => self.deadline.at,
            false => self.deadline.at.min(Instant::now() + SHORT_PAUSE),
        };
        match self.read_up_to(SHORT_BODY.min(self.max_body), until, body, reply).await? {
            Read::Whole => Ok(None),
            Read::Late if until == self.deadline.at => Err(Failure::TimedOut(self.deadline.span)),
            Read::Late if !may_be_a_fault(&reply.message) => Ok(Some(Bytes::new())),
            Read::Full(beyond) if !may_be_a_fault(&reply.message) => Ok(Some(beyond)),
            read => {
                let beyond = if let Read::Full(beyond) = read { beyond } else { Bytes::new() };
                reply.message.body = [&reply.message.body[..], &beyond].concat().into();
                let limit = self.max_body.max(reply.message.body.len());
                self.read_up_to(limit, self.deadline.at, body, reply).await?.ended(self.deadline)
            }
        }
    }

    /// Adds to the body that `reply` has, until that has `limit` bytes or the time is up.
    async fn read_up_to(
        &mut self,
        limit: usize,
        until: Instant,
        body: &mut Incoming,
        reply: &mut Reply,
    ) -> Result<Read, Failure> {
        let mut data = std::mem::take(&mut reply.message.body).bytes().clone();
        let stated = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX).saturating_add(data.len());
        let mut held = REPLIES.buffer(stated.min(limit));
        let read = loop {
            let room = data.len().min(limit - held.filled());
            // The backend has done its work, so its reply waits for memory until the call's own time is up.
            while held.push(&data[..room], LONG_WAIT.min(self.deadline.span)).await.is_err() {
                Overload::ReplyMemory.note();
                if Instant::now() >= self.deadline.at {
                    return Err(Failure::TimedOut(self.deadline.span));
                }
            }
            if room < data.len() {
                break Read::Full(data.slice(room..));
            } else if body.is_end_stream() {
                break Read::Whole;
            }
            let frame = poll_fn(|context| {
                self.connection.poll_with(context, |context| Pin::new(&mut *body).poll_frame(context))
            });
            match timeout_at(until, frame).await {
                Ok(Some(frame)) => {
                    data = frame.map_err(|cause| Failure::Unknown(describe(&cause)))?.into_data().unwrap_or_default()
                }
                Ok(None) => break Read::Whole,
                Err(_) => break Read::Late,
            }
        };
        reply.message.body = held.finish().into();
        Ok(read)
    }
}

enum Read {
    Whole,
    /// With what came beyond the limit.
    Full(Bytes),
    Late,
}

impl Read {
    /// For a body that had all of its call's time.
    fn ended(self, deadline: Deadline) -> Result<Option<Bytes>, Failure> {
        match self {
            Self::Whole => Ok(None),
            Self::Full(beyond) => Ok(Some(beyond)),
            Self::Late => Err(Failure::TimedOut(deadline.span)),
        }
    }
}

/// By the start of a body.
fn may_be_a_fault(message: &Message) -> bool {
    /// Room for the tags of a body and a fault, with their namespaces.
    const TAGS: usize = 1024;
    let find = |word: &[u8]| memchr::memmem::find(&message.body, word);
    let is_still_in_header =
        || find(b"Envelope").is_some() && find(b"Body").is_none_or(|at| at + TAGS > message.body.len());
    Fault::may_be_in(message) && (find(b"Fault").is_some() || is_still_in_header())
}

/// The rest of a reply's body. It fails if the backend is silent for too long, so that its reader's connection is
/// broken off, and a part is never taken for the whole.
struct Download {
    body: Incoming,
    /// `None` once it has been given back.
    connection: Option<Connection>,
    idle: Arc<Idle>,
    patience: Duration,
    /// Runs only while the backend is waited for. A slow reader is no fault of the backend's.
    silence: Option<Pin<Box<Sleep>>>,
}

impl hyper::body::Body for Download {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { body, connection, idle, patience, silence } = &mut *self;
        let Some(open) = connection else { return Poll::Ready(None) };
        let Poll::Ready(frame) = open.poll_with(context, |context| Pin::new(&mut *body).poll_frame(context)) else {
            let silence = silence.get_or_insert_with(|| Box::pin(sleep(*patience)));
            return silence.as_mut().poll(context).map(|()| Some(Err(io::ErrorKind::TimedOut.into())));
        };
        *silence = None;
        if let Some(done) =
            connection.take_if(|_| frame.as_ref().is_none_or(|frame| frame.is_ok() && body.is_end_stream()))
        {
            idle.keep(done);
        }
        Poll::Ready(frame.map(|frame| frame.map_err(io::Error::other)))
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Parsed values point into the connection's read buffer, and would keep all of it for as long as the reply is held.
fn detach(headers: &mut HeaderMap) {
    let mut copies = BytesMut::with_capacity(headers.values().map(HeaderValue::len).sum());
    for value in headers.values_mut() {
        copies.extend_from_slice(value.as_bytes());
        if let Ok(copy) = HeaderValue::from_maybe_shared(copies.split().freeze()) {
            *value = copy;
        }
    }
}
