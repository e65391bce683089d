//! A request's body that streams from its caller to a backend. It may take any time, as long as it keeps moving.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::Deadline;
use crate::model::{Body, Failure, Frames};

pub struct Upload(Arc<Mutex<Progress>>);

#[derive(Clone, Copy)]
struct Progress {
    moved_at: Instant,
    held_up_by: Party,
}

#[derive(Clone, Copy)]
enum Party {
    Backend,
    SilentCaller,
    LostCaller,
}

impl Upload {
    /// Changes the body so that it reports its progress.
    pub fn of(body: &mut Body) -> Self {
        let progress = Arc::new(Mutex::new(Progress { moved_at: Instant::now(), held_up_by: Party::Backend }));
        let followed = Followed { frames: std::mem::take(body), progress: progress.clone() };
        *body = Body::streaming(Bytes::new(), Frames::new(followed));
        Self(progress)
    }

    /// Waits for the exchange that sends it. `None` if the backend was silent for all of the deadline's span.
    pub async fn follow<T, E>(
        &self,
        exchange: impl Future<Output = Result<T, E>>,
        deadline: Deadline,
    ) -> Result<Option<Result<T, E>>, Failure> {
        let (mut exchange, mut until) = (pin!(exchange), deadline.at);
        loop {
            let ended = timeout_at(until, exchange.as_mut()).await.ok();
            let Progress { moved_at, held_up_by } = *self.0.lock();
            until = moved_at + deadline.span;
            return match (ended, held_up_by) {
                (Some(Err(_)), Party::LostCaller) => Err(Failure::Upload("the request's body is incomplete".into())),
                (None, _) if until > Instant::now() => continue,
                (None, Party::SilentCaller) => Err(Failure::Upload(deadline.missed("more of the request's body came"))),
                (ended, _) => Ok(ended),
            };
        }
    }
}

struct Followed {
    frames: Body,
    progress: Arc<Mutex<Progress>>,
}

impl hyper::body::Body for Followed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let polled = Pin::new(&mut self.frames).poll_frame(context);
        let mut progress = self.progress.lock();
        match polled {
            Poll::Pending => progress.held_up_by = Party::SilentCaller,
            Poll::Ready(Some(Err(_))) => progress.held_up_by = Party::LostCaller,
            Poll::Ready(_) => *progress = Progress { moved_at: Instant::now(), held_up_by: Party::Backend },
        }
        polled
    }

    fn size_hint(&self) -> SizeHint {
        self.frames.size_hint()
    }
}
