//! An HTTP client for one URL, which keeps its connections for the next call.
//!
//! A request is written at most once. It moves to another connection only if none of it was written, so
//! [`Failure::NotSent`] is certain, and everything else that goes wrong is unknown. Redirects are not followed.

use std::error::Error;
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING, USER_AGENT};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method, Uri};
use hyper::body::Body as _;
use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use tokio::time::timeout_at;
use tokio_rustls::TlsConnector;
use url::{Host, Position, Url};

use super::connection::{Broken, Connection, Request, User};
use super::explain::{describe, refused_our_certificate};
use super::idle::Idle;
use super::reply::Arriving;
use super::upload::Upload;
use super::{Deadline, Reading, basic_credentials, case, dial, tls};
use crate::config::ClientTls;
use crate::model::{Failure, Message, Reply};

/// A request, and how its reply is to be read.
pub struct Exchange {
    pub method: Method,
    pub target: Uri,
    pub message: Message,
    /// Names the connection of the caller whose request this passes on, if that caller is waiting on it.
    pub connection: Option<u64>,
    pub reading: Reading,
    pub max_body: usize,
}

pub struct Client {
    url: Url,
    host: HeaderValue,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    idle: Arc<Idle>,
}

impl Client {
    pub fn new(url: &Url, tls: &ClientTls) -> anyhow::Result<Self> {
        let tls = match (url.scheme(), url.host().context("the URL has no host")?) {
            ("https", host) => {
                let name = match host {
                    Host::Domain(name) => name.to_owned().try_into().context("the URL's host is not a valid name")?,
                    Host::Ipv4(address) => address.into(),
                    Host::Ipv6(address) => address.into(),
                };
                Some((TlsConnector::from(Arc::new(tls::client_tls(tls)?)), name))
            }
            _ => None,
        };
        let authority = &url[Position::BeforeHost..Position::AfterPort];
        Ok(Self { url: url.clone(), host: authority.parse()?, tls, idle: Arc::default() })
    }

    /// The user and password in the URL, as an `Authorization` header.
    pub fn url_credentials(&self) -> Option<HeaderValue> {
        let decoded = |part| percent_decode_str(part).collect::<Vec<_>>();
        let (user, password) = (self.url.username(), self.url.password());
        (!user.is_empty() || password.is_some())
            .then(|| basic_credentials(&decoded(user), &decoded(password.unwrap_or_default())))
    }

    /// `path` follows the URL's own, and `query` the URL's own. With neither, it is the exact URL.
    pub fn target(&self, path: &str, query: Option<&str>) -> Result<Uri, Failure> {
        let own = if path.is_empty() { self.url.path() } else { self.url.path().trim_end_matches('/') };
        let slash = if path.is_empty() || path.starts_with('/') { "" } else { "/" };
        let target = match (self.url.query(), query) {
            (None, None) => [own, slash, path].concat(),
            (Some(query), None) | (None, Some(query)) => [own, slash, path, "?", query].concat(),
            (Some(first), Some(second)) => [own, slash, path, "?", first, "&", second].concat(),
        };
        let target = PathAndQuery::from_maybe_shared(Bytes::from(target));
        target.map(Uri::from).map_err(|cause| Failure::NotSent(format!("the path cannot be sent: {cause}")))
    }

    /// `deadline` is for the whole exchange, but a body that streams only has to keep moving.
    pub async fn send(&self, exchange: Exchange, deadline: Deadline) -> Result<Reply, Failure> {
        let (caller, reading, max_body) = (exchange.connection, exchange.reading, exchange.max_body);
        let logs_in = logs_the_connection_in(&exchange.message.headers);
        let (mut request, upload) = self.request(exchange);
        loop {
            let mut connection = self.connection(caller, deadline).await?;
            if logs_in {
                connection.user = caller.map_or(User::Nobody, User::Caller);
            }
            let (is_head, was_kept) = (request.method() == Method::HEAD, connection.is_used);
            let (answered, deadline) = match &upload {
                None => (timeout_at(deadline.at, connection.ask(request)).await.ok(), deadline),
                Some(upload) => {
                    (Box::pin(upload.follow(connection.ask(request), deadline)).await?, Deadline::after(deadline.span))
                }
            };
            return match answered.ok_or(Failure::TimedOut(deadline.span))? {
                Ok(response) => {
                    let arriving = Arriving { connection, idle: &self.idle, is_head, reading, max_body, deadline };
                    arriving.read(response).await
                }
                Err(Broken::Unsent(unsent, _)) if was_kept => {
                    request = *unsent;
                    continue;
                }
                Err(Broken::Unsent(_, cause)) => Err(Failure::NotSent(describe(&cause))),
                Err(Broken::Sent(cause)) if refused_our_certificate(&cause) => Err(Failure::NotSent(describe(&cause))),
                Err(Broken::Sent(cause)) => Err(Failure::Unknown(describe(&cause))),
            };
        }
    }

    fn request(&self, Exchange { method, target, message, .. }: Exchange) -> (Request, Option<Upload>) {
        let Message { mut headers, mut body, spelling, .. } = message;
        headers.entry(HOST).or_insert_with(|| self.host.clone());
        // Some firewalls refuse a request that has none.
        headers
            .entry(USER_AGENT)
            .or_insert(const { HeaderValue::from_static(concat!("raincheck/", env!("CARGO_PKG_VERSION"))) });
        let upload = body.is_streaming().then(|| Upload::of(&mut body));
        // hyper states no length for an empty body, which some servers answer with 411, and drops a GET's chunks.
        match body.size_hint().exact() {
            Some(0) if matches!(method, Method::POST | Method::PUT | Method::PATCH) => {
                headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
            }
            Some(_) => {}
            None => drop(headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"))),
        }
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, target, headers);
        *request.extensions_mut() = case::extensions(&spelling);
        (request, upload)
    }

    /// A connection that was kept, or else a new one.
    async fn connection(&self, owner: Option<u64>, deadline: Deadline) -> Result<Connection, Failure> {
        if let Some(connection) = self.idle.take(owner) {
            return Ok(connection);
        }
        // Boxed, or every call would carry the room that a TLS handshake needs.
        match timeout_at(deadline.at, Box::pin(self.connect())).await {
            Ok(connected) => connected.map_err(|cause| Failure::NotSent(describe(&*cause))),
            Err(_) => Err(Failure::NotSent(deadline.missed("connection"))),
        }
    }

    async fn connect(&self) -> Result<Connection, Box<dyn Error + Send + Sync>> {
        let stream = dial(&self.url, if self.tls.is_some() { 443 } else { 80 }).await?;
        Ok(match &self.tls {
            Some((tls, name)) => Connection::over(tls.connect(name.clone(), stream).await?).await?,
            None => Connection::over(stream).await?,
        })
    }
}

/// NTLM and Negotiate log a connection in, so that later requests on it need no credentials.
fn logs_the_connection_in(headers: &HeaderMap) -> bool {
    let scheme = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split(|byte| *byte == b' ').next());
    scheme.is_some_and(|scheme| {
        [&b"ntlm"[..], b"negotiate", b"kerberos"].iter().any(|it| scheme.eq_ignore_ascii_case(it))
    })
}
