//! One HTTP/1.1 connection. It has no task of its own: whoever is using it drives it, which saves two hand-overs a call.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderValue, Method};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use super::strip_hop_by_hop;
use crate::limits::{Overload, REPLIES, threads};
use crate::model::{Message, Reply};

pub type Request = http::Request<Full<Bytes>>;

/// A reply that waits this long for memory is worth a warning.
const LONG_WAIT: Duration = Duration::from_secs(2);

pub struct Connection {
    /// The one that made it.
    pub thread: usize,
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once the connection has ended.
    driver: Option<Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>>,
}

pub enum Broken {
    /// The connection ended before any of the request was written.
    Unsent(Box<Request>, hyper::Error),
    Sent(hyper::Error),
}

impl Connection {
    pub async fn over(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> hyper::Result<Self> {
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
        Ok(Self { thread: threads::current(), sender, driver: Some(Box::pin(driver)) })
    }

    /// Whether it can take another request. This is also when an idle connection notices that it was closed.
    pub fn is_ready(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.sender.is_ready()
    }

    pub async fn exchange(&mut self, request: Request, max_body: usize) -> Result<Reply, Broken> {
        let is_head = request.method() == Method::HEAD;
        let response = self.sender.try_send_request(request);
        let response = self.driving(response).await.map_err(|mut error| match error.take_message() {
            Some(request) => Broken::Unsent(Box::new(request), error.into_error()),
            None => Broken::Sent(error.into_error()),
        })?;
        let (http::response::Parts { status, mut headers, .. }, body) = response.into_parts();
        let length = if is_head { headers.remove(CONTENT_LENGTH) } else { None };
        strip_hop_by_hop(&mut headers);
        headers.extend(length.map(|length| (CONTENT_LENGTH, length)));
        detach(&mut headers);
        let (body, cut) = self.driving(read_up_to(body, max_body)).await.map_err(Broken::Sent)?;
        if cut {
            self.driver = None;
        }
        Ok(Reply { status, message: Message::new(headers, body), cut })
    }

    fn drive(&mut self, context: &mut Context<'_>) {
        // Its error, if any, reaches the request or the body that it broke.
        self.driver.take_if(|driver| driver.as_mut().poll(context).is_ready());
    }

    async fn driving<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            // A short body has come with its head, and needs no more of the connection.
            if let done @ Poll::Ready(_) = work.as_mut().poll(context) {
                return done;
            }
            self.drive(context);
            work.as_mut().poll(context)
        })
        .await
    }
}

/// The body or, with `true`, its start.
async fn read_up_to(mut body: Incoming, limit: usize) -> hyper::Result<(Bytes, bool)> {
    let stated = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let mut bytes = REPLIES.buffer(stated.min(limit));
    while !body.is_end_stream()
        && let Some(frame) = body.frame().await
    {
        let Ok(data) = frame?.into_data() else { continue };
        let room = limit - bytes.filled();
        // The backend has done its work, so its reply is waited for until the call's own time is up.
        while bytes.push(&data[..data.len().min(room)], LONG_WAIT).await.is_err() {
            Overload::ReplyMemory.note();
        }
        if data.len() > room {
            return Ok((bytes.finish(), true));
        }
    }
    Ok((bytes.finish(), false))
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
