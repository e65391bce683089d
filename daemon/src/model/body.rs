//! The body of a request or a reply, whether it is all in memory, is still arriving, or has lost its end.

use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, io};

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub type Frames = UnsyncBoxBody<Bytes, io::Error>;

/// It dereferences to the bytes that are in memory, and only those are stored.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Body {
    start: Bytes,
    #[serde(skip)]
    rest: Rest,
}

#[derive(Clone, Default)]
enum Rest {
    #[default]
    Nothing,
    /// Clones share the stream, so only one of them may be sent.
    Arriving(Arc<Mutex<Frames>>),
    Lost,
}

impl Body {
    pub fn streaming(start: Bytes, rest: Frames) -> Self {
        Self { start, rest: Rest::Arriving(Arc::new(Mutex::new(rest))) }
    }

    /// Marks it as only the start of a body whose end is gone for good.
    pub fn cut_off(&mut self) {
        self.rest = Rest::Lost;
    }

    pub fn bytes(&self) -> &Bytes {
        &self.start
    }

    /// Whether all of it is in memory.
    pub fn is_whole(&self) -> bool {
        matches!(self.rest, Rest::Nothing)
    }

    pub fn is_streaming(&self) -> bool {
        matches!(self.rest, Rest::Arriving(_))
    }
}

impl<T: Into<Bytes>> From<T> for Body {
    fn from(whole: T) -> Self {
        Self { start: whole.into(), rest: Rest::Nothing }
    }
}

impl Deref for Body {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.start
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}{}", self.start, if self.is_whole() { "" } else { "…" })
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if !self.start.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.start)))));
        }
        match &self.rest {
            Rest::Nothing => Poll::Ready(None),
            Rest::Arriving(frames) => Pin::new(&mut *frames.lock()).poll_frame(context),
            // A part is never sent as if it were the whole.
            Rest::Lost => Poll::Ready(Some(Err(io::ErrorKind::UnexpectedEof.into()))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_empty()
            && if let Rest::Arriving(frames) = &self.rest { frames.lock().is_end_stream() } else { self.is_whole() }
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Rest::Nothing => Some(0),
            Rest::Arriving(frames) => frames.lock().size_hint().exact(),
            Rest::Lost => None,
        };
        rest.map_or_else(SizeHint::new, |rest| SizeHint::with_exact(self.start.len() as u64 + rest))
    }
}
