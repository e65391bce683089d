//! A body on its way out: what is in memory, and then what is still arriving.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};

use crate::model::Frames;

/// A body that could stream is still read whole if it is no longer than this, which is quicker.
pub const SHORT_BODY: usize = 64 << 10;
/// A body of unknown length that pauses for this long is not waited for any more, and streams.
pub const SHORT_PAUSE: Duration = Duration::from_millis(50);

pub struct Body {
    pub start: Bytes,
    pub rest: Option<Frames>,
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if !self.start.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.start)))));
        }
        self.rest.as_mut().map_or(Poll::Ready(None), |rest| Pin::new(rest).poll_frame(context))
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_empty() && self.rest.as_ref().is_none_or(Frames::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map_or(Some(0), |rest| rest.size_hint().exact());
        rest.map_or_else(SizeHint::new, |rest| SizeHint::with_exact(self.start.len() as u64 + rest))
    }
}
