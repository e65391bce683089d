//! One HTTP/1.1 connection. It has no task of its own: whoever is using it drives it, which saves two hand-overs a call.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::Instant;

use super::case::{Names, Watched};
use super::tolerant::{State, Tolerant};
use crate::limits::threads;
use crate::model::Body;

pub type Request = http::Request<Body>;

/// In a reply.
const MAX_HEADERS: usize = 1000;

pub struct Connection {
    /// The one that made it.
    pub thread: usize,
    pub opened_at: Instant,
    pub user: User,
    pub is_used: bool,
    pub names: Names,
    state: Arc<State>,
    sender: http1::SendRequest<Body>,
    /// `None` once the connection has ended.
    driver: Option<Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>>,
}

/// Who may use a connection again. Once it has been logged in, whoever uses it acts as that user.
#[derive(Clone, Copy, PartialEq)]
pub enum User {
    Anyone,
    /// Only requests that come over this connection to the daemon.
    Caller(u64),
    Nobody,
}

pub enum Broken {
    /// The connection ended before any of the request was written.
    Unsent(Box<Request>, hyper::Error),
    Sent(hyper::Error),
}

impl Connection {
    pub async fn over(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> hyper::Result<Self> {
        let (names, state) = (Names::default(), Arc::<State>::default());
        let io = TokioIo::new(Watched { io: Tolerant::new(stream, state.clone()), names: names.clone() });
        let mut builder = http1::Builder::new();
        builder.allow_obsolete_multiline_headers_in_responses(true).allow_spaces_after_header_name_in_responses(true);
        builder.ignore_invalid_headers_in_responses(true).max_headers(MAX_HEADERS).title_case_headers(true);
        let (sender, driver) = builder.handshake(io).await?;
        Ok(Self {
            thread: threads::current(),
            opened_at: Instant::now(),
            user: User::Anyone,
            is_used: false,
            names,
            state,
            sender,
            driver: Some(Box::pin(driver)),
        })
    }

    /// Whether it can take another request. This is also when an idle connection notices that it was closed.
    pub fn is_ready(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.sender.is_ready() && self.state.is_reusable()
    }

    /// Sends a request, and waits for the head of its reply.
    pub async fn ask(&mut self, request: Request) -> Result<http::Response<Incoming>, Broken> {
        threads::group_writes().await;
        self.is_used = true;
        self.names.expect_head();
        self.state.expect_head();
        let mut response = pin!(self.sender.try_send_request(request));
        let response = poll_fn(|context| self.poll_with(context, |context| response.as_mut().poll(context))).await;
        response.map_err(|mut error| match error.take_message() {
            Some(request) => Broken::Unsent(Box::new(request), error.into_error()),
            None => Broken::Sent(error.into_error()),
        })
    }

    /// Polls something that waits for this connection.
    pub fn poll_with<T>(
        &mut self,
        context: &mut Context<'_>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        // A short body has come with its head, and needs no more of the connection.
        if let done @ Poll::Ready(_) = poll(context) {
            return done;
        }
        self.drive(context);
        poll(context)
    }

    fn drive(&mut self, context: &mut Context<'_>) {
        // Its error, if any, reaches the request or the body that it broke.
        self.driver.take_if(|driver| driver.as_mut().poll(context).is_ready());
    }
}
