//! An HTTP client that keeps its connections.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;

use crate::certificates::trusting;
use crate::message::{Content, Reply};
use crate::wait::{PATIENCE, block_on};

/// Clones share their connections.
#[derive(Clone)]
pub struct Client {
    origin: String,
    pool: legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

impl Client {
    /// `origin` is such as `http://127.0.0.1:8080`.
    pub fn new(origin: impl Into<String>) -> Self {
        Self::tls(origin, trusting(RootCertStore::empty().into()).with_no_client_auth())
    }

    /// For an `https` origin; see [`Authority::client`](crate::Authority::client).
    pub fn tls(origin: impl Into<String>, tls: ClientConfig) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
        let pool = legacy::Client::builder(TokioExecutor::new()).build(connector.wrap_connector(tcp));
        Self { origin: origin.into(), pool }
    }

    pub fn request(&self, method: &str, path: &str) -> Request {
        Request { client: self.clone(), method: method.into(), path: path.into(), content: Content::default() }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.request("GET", path).send()
    }
}

#[derive(Clone)]
#[must_use]
pub struct Request {
    client: Client,
    method: String,
    path: String,
    content: Content,
}

impl Request {
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.content.add_header(name, value.as_ref());
        self
    }

    pub fn basic(self, user: &str, password: &str) -> Self {
        use base64::prelude::{BASE64_STANDARD, Engine};
        self.header("authorization", format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
    }

    pub fn body(mut self, content_type: &str, body: impl AsRef<[u8]>) -> Self {
        self.content.set_body(content_type, body.as_ref());
        self
    }

    pub fn json(self, value: Value) -> Self {
        self.body("application/json", value.to_string())
    }

    #[track_caller]
    pub fn send(&self) -> Reply {
        match self.try_send() {
            Ok(reply) => reply,
            Err(cause) => panic!("{} {}: {cause:#}", self.method, self.path),
        }
    }

    pub fn try_send(&self) -> anyhow::Result<Reply> {
        block_on(self.exchange())
    }

    /// Sends it from another thread, for a reply that will be a while coming.
    pub fn spawn(self) -> std::thread::JoinHandle<Reply> {
        std::thread::spawn(move || self.send())
    }

    pub async fn exchange(&self) -> anyhow::Result<Reply> {
        let head = http::Request::builder().method(&*self.method).uri(format!("{}{}", self.client.origin, self.path));
        let mut request = head.body(Full::new(self.content.body.clone()))?;
        *request.headers_mut() = self.content.headers.clone();
        let whole = async {
            let (head, body) = self.client.pool.request(request).await?.into_parts();
            let content = Content { headers: head.headers, body: body.collect().await?.to_bytes() };
            Ok(Reply { status: head.status.as_u16(), content })
        };
        tokio::time::timeout(PATIENCE, whole).await?
    }
}
