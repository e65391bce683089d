//! Connecting to a broker, and putting what goes wrong into words.

use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use fe2o3_amqp::connection::{ConnectionHandle, ConnectionStopReason, OpenError};
use fe2o3_amqp::link::{
    LinkStateError, ReceiverAttachError, RecvError, SendError, SenderAttachError, SessionStopReason,
};
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::{Session, SessionHandle};
use fe2o3_amqp::types::definitions;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::config::Broker;
use crate::net::tls::client_tls;

/// A broker that has sent nothing for so long is taken to be gone. It is asked for a heartbeat twice as often.
const SILENCE: Duration = Duration::from_secs(30);
const LOST: &str = "the connection to the broker was lost";

pub struct Dialer {
    broker: Arc<Broker>,
    tls: Option<TlsConnector>,
}

impl Dialer {
    pub fn new(broker: &Arc<Broker>) -> anyhow::Result<Self> {
        let tls = (broker.url.scheme() == "amqps").then(|| client_tls(&broker.tls)).transpose()?;
        Ok(Self { broker: broker.clone(), tls: tls.map(|tls| Arc::new(tls).into()) })
    }

    /// It has no time limit of its own.
    pub async fn connect(&self) -> Result<Connection, String> {
        let url = &self.broker.url;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let port = url.port().unwrap_or(if self.tls.is_some() { 5671 } else { 5672 });
        let unreachable = |cause: std::io::Error| format!("cannot connect to the broker: {cause}");
        let stream = TcpStream::connect((host, port)).await.map_err(unreachable)?;
        stream.set_nodelay(true).map_err(unreachable)?;
        let socket = Socket(stream.as_fd().try_clone_to_owned().map_err(unreachable)?.into());
        let builder = fe2o3_amqp::Connection::builder()
            .container_id(format!("raincheck-{:016x}", rand::random::<u64>()))
            .hostname(self.broker.hostname.as_deref().unwrap_or(host))
            .scheme(url.scheme())
            .domain(host)
            .idle_time_out(SILENCE.as_millis() as u32)
            .sasl_profile(self.credentials());
        let opened = match &self.tls {
            // Brokers expect TLS from the first byte, not after an AMQP header that asks for it.
            Some(tls) => {
                builder.rustls_connector(tls.clone()).alt_tls_establishment(true).open_with_stream(stream).await
            }
            None => builder.open_with_stream(stream).await,
        };
        Ok(Connection { handle: opened.map_err(|error| error.explain())?, _socket: socket })
    }

    fn credentials(&self) -> SaslProfile {
        let Broker { url, user, password, tls, .. } = &*self.broker;
        let decoded = |part| percent_decode_str(part).decode_utf8_lossy();
        match user.as_ref().zip(password.as_ref()) {
            Some((user, password)) => (user.expose(), password.expose()).into(),
            None if !url.username().is_empty() => {
                (decoded(url.username()), decoded(url.password().unwrap_or_default())).into()
            }
            None if tls.cert.is_some() => SaslProfile::External,
            None => SaslProfile::Anonymous,
        }
    }
}

pub struct Connection {
    handle: ConnectionHandle<()>,
    _socket: Socket,
}

/// Once its handle is dropped, the library's task waits for the broker's goodbye with no time limit. This ends that wait.
struct Socket(std::net::TcpStream);

impl Drop for Socket {
    fn drop(&mut self) {
        _ = self.0.shutdown(Shutdown::Read);
    }
}

impl Connection {
    pub fn is_closed(&self) -> bool {
        self.handle.is_closed()
    }

    pub async fn session(&mut self) -> Result<SessionHandle<()>, String> {
        Session::begin(&mut self.handle).await.map_err(|cause| format!("the broker gave no session: {cause}"))
    }

    pub async fn close(mut self) {
        _ = self.handle.close().await;
    }
}

/// An error in the broker's own words where it gave any, and not as the library's nested types.
pub trait Explain {
    fn explain(&self) -> String;
}

impl Explain for definitions::Error {
    fn explain(&self) -> String {
        let condition = || serde_json::to_string(&self.condition).unwrap_or_default();
        format!("the broker says: {}", self.description.clone().unwrap_or_else(condition))
    }
}

impl Explain for OpenError {
    fn explain(&self) -> String {
        match self {
            Self::SaslError { .. } => "the broker refused the credentials".into(),
            Self::RemoteClosedWithError(error) => error.explain(),
            Self::Io(cause) => format!("cannot connect to the broker: {cause}"),
            other => format!("cannot speak AMQP 1.0 with the broker: {other}"),
        }
    }
}

impl Explain for SessionStopReason {
    fn explain(&self) -> String {
        match self {
            Self::RemoteEndedWithError(error)
            | Self::ConnectionStopped(ConnectionStopReason::RemoteClosedWithError(error)) => error.explain(),
            _ => LOST.into(),
        }
    }
}

impl Explain for LinkStateError {
    fn explain(&self) -> String {
        match self {
            Self::RemoteDetachedWithError(error) | Self::RemoteClosedWithError(error) => error.explain(),
            Self::SessionStopped(reason) => reason.explain(),
            Self::RemoteDetached | Self::RemoteClosed => "the broker closed the link".into(),
            _ => LOST.into(),
        }
    }
}

impl Explain for SenderAttachError {
    fn explain(&self) -> String {
        match self {
            Self::RemoteClosedWithError(error) => error.explain(),
            Self::SessionStopped(reason) => reason.explain(),
            other => format!("the broker will not take messages for this address: {other}"),
        }
    }
}

impl Explain for ReceiverAttachError {
    fn explain(&self) -> String {
        match self {
            Self::RemoteClosedWithError(error) => error.explain(),
            Self::SessionStopped(reason) => reason.explain(),
            other => format!("the broker will not give messages from this address: {other}"),
        }
    }
}

impl Explain for SendError {
    fn explain(&self) -> String {
        if let Self::LinkStateError(error) = self { error.explain() } else { self.to_string() }
    }
}

impl Explain for RecvError {
    fn explain(&self) -> String {
        if let Self::LinkStateError(error) = self { error.explain() } else { self.to_string() }
    }
}
