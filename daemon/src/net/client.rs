//! An HTTP client for one URL, which keeps its connections for the next call.
//!
//! A request is written at most once. It moves to another connection only if none of it was written, so
//! [`Failure::NotSent`] is certain, and everything else that goes wrong is unknown. Redirects are not followed.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HOST};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsConnector;
use tower_service::Service;
use url::{Host, Position, Url};

use super::connection::{Broken, Connection, Request};
use super::idle::Idle;
use super::{basic_credentials, tls};
use crate::config::ClientTls;
use crate::model::{Failure, Reply};

/// For an identity provider's documents.
const MAX_DOCUMENT: usize = 1 << 20;

/// When a call must be over, and how long it was given.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub at: Instant,
    pub span: Duration,
}

impl Deadline {
    pub fn after(span: Duration) -> Self {
        Self { at: Instant::now() + span, span }
    }

    pub fn missed(self, what: &str) -> String {
        format!("no {what} within {}", humantime::format_duration(self.span))
    }
}

pub struct Client {
    url: Url,
    origin: Uri,
    host: HeaderValue,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    idle: Idle,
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
        Ok(Self {
            url: url.clone(),
            origin: Uri::builder().scheme(url.scheme()).authority(authority).path_and_query("/").build()?,
            host: authority.parse()?,
            tls,
            idle: Idle::default(),
        })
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

    pub fn request(&self, method: Method, target: Uri, mut headers: HeaderMap, body: Bytes) -> Request {
        headers.entry(HOST).or_insert_with(|| self.host.clone());
        // hyper states no length for an empty body, which some servers answer with 411.
        if body.is_empty() && matches!(method, Method::POST | Method::PUT | Method::PATCH) {
            headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        let mut request = Request::new(body.into());
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, target, headers);
        request
    }

    pub async fn send(&self, mut request: Request, max_body: usize, deadline: Deadline) -> Result<Reply, Failure> {
        loop {
            let (mut connection, is_new) = match self.idle.take() {
                Some(connection) => (connection, false),
                // Boxed, or every call would carry the room that a TLS handshake needs.
                None => match timeout_at(deadline.at, Box::pin(self.connect())).await {
                    Ok(connected) => (connected.map_err(|cause| Failure::NotSent(describe(&*cause)))?, true),
                    Err(_) => return Err(Failure::NotSent(deadline.missed("connection"))),
                },
            };
            let exchanged = timeout_at(deadline.at, connection.exchange(request, max_body)).await;
            return match exchanged.map_err(|_| Failure::TimedOut(deadline.span))? {
                Ok(reply) if reply.status.is_informational() => {
                    Err(Failure::Unknown("the backend switched to another protocol".into()))
                }
                Ok(reply) => {
                    self.idle.keep(connection);
                    Ok(reply)
                }
                Err(Broken::Unsent(unsent, _)) if !is_new => {
                    request = *unsent;
                    continue;
                }
                Err(Broken::Unsent(_, cause)) => Err(Failure::NotSent(describe(&cause))),
                Err(Broken::Sent(cause)) if refused_our_certificate(&cause) => Err(Failure::NotSent(describe(&cause))),
                Err(Broken::Sent(cause)) => Err(Failure::Unknown(describe(&cause))),
            };
        }
    }

    /// Gets the JSON at the exact URL or, given a form, posts that for it.
    pub async fn json<T: DeserializeOwned>(
        &self,
        form: Option<String>,
        credentials: Option<HeaderValue>,
        deadline: Deadline,
    ) -> anyhow::Result<T> {
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
        headers.extend(credentials.or_else(|| self.url_credentials()).map(|value| (AUTHORIZATION, value)));
        let method = if form.is_some() { Method::POST } else { Method::GET };
        if form.is_some() {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        }
        let request = self.request(method, self.target("", None)?, headers, form.unwrap_or_default().into());
        let reply = self.send(request, MAX_DOCUMENT, deadline).await?;
        anyhow::ensure!(reply.status.is_success(), "HTTP {}", reply.status);
        // The parser's own error could quote a token.
        serde_json::from_str(&reply.message.text()?).ok().context("the reply is not the JSON that was expected")
    }

    async fn connect(&self) -> Result<Connection, Box<dyn Error + Send + Sync>> {
        let mut dialler = HttpConnector::new();
        dialler.enforce_http(false);
        dialler.set_nodelay(true);
        let stream = dialler.call(self.origin.clone()).await?.into_inner();
        Ok(match &self.tls {
            Some((tls, name)) => Connection::over(tls.connect(name.clone(), stream).await?).await?,
            None => Connection::over(stream).await?,
        })
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // An I/O error's `source` skips the error that it wraps.
    std::iter::successors(Some(error), |error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => (*error).source(),
    })
}

/// In TLS 1.3 the server's verdict on a client's certificate comes after the client has started to write.
fn refused_our_certificate(error: &hyper::Error) -> bool {
    use rustls::AlertDescription::{BadCertificate, CertificateExpired, CertificateRequired, UnknownCA};
    causes(error).filter_map(|cause| cause.downcast_ref()).any(|cause| {
        matches!(
            cause,
            rustls::Error::AlertReceived(BadCertificate | CertificateExpired | CertificateRequired | UnknownCA)
        )
    })
}

fn describe(error: &(dyn Error + 'static)) -> String {
    let root = causes(error).last().unwrap_or(error);
    if let Some(error) = root.downcast_ref::<rustls::Error>() {
        return format!("TLS: {error}");
    }
    match (root.downcast_ref::<io::Error>(), root.downcast_ref::<hyper::Error>()) {
        (Some(error), _) if error.raw_os_error().is_some() => {
            error.to_string().split(" (os error").next().unwrap_or_default().to_lowercase()
        }
        (_, Some(error)) if error.is_parse() => format!("the reply is not HTTP: {error}"),
        (_, Some(error)) if error.is_incomplete_message() => "connection closed with no reply".into(),
        _ if causes(error).filter_map(|cause| cause.downcast_ref()).any(is_early_end) => {
            "connection closed before the reply was complete".into()
        }
        _ => root.to_string(),
    }
}

fn is_early_end(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::UnexpectedEof
}
