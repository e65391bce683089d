//! A scripted HTTP or HTTPS backend that records its calls.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::{Condvar, Mutex};
use rustls::ServerConfig;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::message::{Call, Content, Reply};
use crate::wait::{block_on, runtime, until};

/// A bare status is a reply with `{}` for its body, and bare JSON is a 200.
#[derive(Clone, Debug)]
pub enum Answer {
    Reply(Reply),
    /// Closes the connection, having read the call.
    HangUp,
    /// Writes these bytes in place of a reply, and closes the connection.
    Garbage(Vec<u8>),
}

impl From<Reply> for Answer {
    fn from(reply: Reply) -> Self {
        Self::Reply(reply)
    }
}

impl From<u16> for Answer {
    fn from(status: u16) -> Self {
        Reply::new(status).with_json(json!({})).into()
    }
}

impl From<Value> for Answer {
    fn from(value: Value) -> Self {
        Reply::new(200).with_json(value).into()
    }
}

/// Threads wait at it until it is opened. Clones are the same gate.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub fn open(&self) {
        *self.0.0.lock() = true;
        self.0.1.notify_all();
    }

    pub fn wait(&self) {
        self.0.1.wait_while(&mut self.0.0.lock(), |open| !*open);
    }
}

type Rule = Arc<dyn Fn(&Call) -> Answer + Send + Sync>;

struct State {
    calls: Mutex<Vec<Call>>,
    rule: Mutex<Rule>,
}

/// Answers 200 until told otherwise.
pub struct Backend {
    url: String,
    address: SocketAddr,
    state: Arc<State>,
    _server: AbortOnDropHandle<()>,
}

impl Backend {
    pub fn start() -> Self {
        Self::serve(0, None)
    }

    /// On a port from [`free_port`](crate::free_port), for a backend that comes up late.
    pub fn start_on(port: u16) -> Self {
        Self::serve(port, None)
    }

    /// See [`Identity::server`](crate::Identity::server).
    pub fn start_tls(tls: ServerConfig) -> Self {
        Self::serve(0, Some(Arc::new(tls).into()))
    }

    fn serve(port: u16, tls: Option<TlsAcceptor>) -> Self {
        let listener = block_on(TcpListener::bind(("127.0.0.1", port))).unwrap();
        let address = listener.local_addr().unwrap();
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let state = Arc::new(State { calls: Mutex::default(), rule: Mutex::new(Arc::new(|_| 200.into())) });
        let shared = state.clone();
        let server = runtime().spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(converse(stream, tls.clone(), shared.clone()));
            }
        });
        Self { url, address, state, _server: AbortOnDropHandle::new(server) }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Answers by this rule from now on. Each call has a thread of its own, so the rule may sleep or wait.
    pub fn answer<A: Into<Answer>>(&self, rule: impl Fn(&Call) -> A + Send + Sync + 'static) {
        *self.state.rule.lock() = Arc::new(move |call| rule(call).into());
    }

    pub fn always(&self, answer: impl Into<Answer>) {
        self.script([answer]);
    }

    /// Gives these answers in turn, and then repeats the last.
    pub fn script<A: Into<Answer>>(&self, answers: impl IntoIterator<Item = A>) {
        let mut answers: VecDeque<Answer> = answers.into_iter().map(Into::into).collect();
        let last = answers.pop_back().expect("a script has an answer");
        let answers = Mutex::new(answers);
        self.answer(move |_| answers.lock().pop_front().unwrap_or_else(|| last.clone()));
    }

    /// Keeps calls waiting until the gate opens, then answers them as it would have.
    pub fn hold(&self) -> Gate {
        let (gate, rule) = (Gate::default(), self.state.rule.lock().clone());
        let held = gate.clone();
        self.answer(move |call| {
            held.wait();
            rule(call)
        });
        gate
    }

    /// Every call so far, answered or not, in order of arrival.
    pub fn calls(&self) -> Vec<Call> {
        self.state.calls.lock().clone()
    }

    pub fn count(&self) -> usize {
        self.state.calls.lock().len()
    }

    pub fn paths(&self) -> Vec<String> {
        self.state.calls.lock().iter().map(|call| call.path.clone()).collect()
    }

    /// Waits until at least so many calls have come, and gives them all.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Call> {
        until(&format!("{count} calls to the backend"), || self.count() >= count);
        self.calls()
    }
}

async fn converse(stream: TcpStream, tls: Option<TlsAcceptor>, state: Arc<State>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let bare = std::net::TcpStream::from(stream.as_fd().try_clone_to_owned()?);
    let service = service_fn(|request| respond(request, &state, &bare));
    let http = http1::Builder::new();
    match tls {
        Some(tls) => http.serve_connection(TokioIo::new(tls.accept(stream).await?), service).await,
        None => http.serve_connection(TokioIo::new(stream), service).await,
    }
    .map_err(io::Error::other)
}

async fn respond(
    request: http::Request<Incoming>,
    state: &State,
    mut bare: &std::net::TcpStream,
) -> io::Result<http::Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let content = Content { headers: head.headers, body: body.collect().await.map_err(io::Error::other)?.to_bytes() };
    let call = Call { method: head.method.to_string(), path: head.uri.to_string(), content, at: Instant::now() };
    // The rule is chosen first, so a test that has seen the call may change the rule without affecting it.
    let rule = state.rule.lock().clone();
    state.calls.lock().push(call.clone());
    match tokio::task::spawn_blocking(move || rule(&call)).await? {
        Answer::Reply(Reply { status, content }) => {
            let mut response = http::Response::builder().status(status).body(Full::new(content.body)).unwrap();
            *response.headers_mut() = content.headers;
            return Ok(response);
        }
        Answer::Garbage(bytes) => bare.write_all(&bytes)?,
        Answer::HangUp => {}
    }
    Err(io::ErrorKind::ConnectionAborted.into())
}
