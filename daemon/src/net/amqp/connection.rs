//! Connecting to a broker, and putting what goes wrong into words.

use std::fmt::Debug;
use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fe2o3_amqp::connection::{ConnectionHandle, ConnectionStopReason, OpenError};
use fe2o3_amqp::link::delivery::DeliveryInfo;
use fe2o3_amqp::link::{
    LinkStateError, ReceiverAttachError, RecvError, SendError, SenderAttachError, SessionStopReason,
};
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::{Session, SessionHandle};
use fe2o3_amqp::transport::Transport;
use fe2o3_amqp::transport::protocol_header::ProtocolHeaderCodec;
use fe2o3_amqp::types::definitions;
use percent_encoding::percent_decode_str;
use raincheck_common::tls::explained;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_util::codec::{FramedRead, FramedWrite};
use tokio_util::io::StreamReader;

use super::tap::{Tap, Tapped};
use crate::config::Broker;
use crate::net::dial;
use crate::net::tls::client_tls;

/// A broker that has sent nothing for so long is taken to be gone. It is asked for a heartbeat twice as often.
const SILENCE: Duration = Duration::from_secs(30);
pub const LOST: &str = "the connection to the broker was lost";

/// For a connection or a link.
pub fn unique_name() -> String {
    format!("raincheck-{:016x}", rand::random::<u64>())
}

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
        self.dial().await.map_err(|error| error.explain())
    }

    fn host(&self) -> &str {
        self.broker.url.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    async fn dial(&self) -> Result<Connection, OpenError> {
        let stream = dial(&self.broker.url, if self.tls.is_some() { 5671 } else { 5672 }).await?;
        let socket = Socket(stream.as_fd().try_clone_to_owned()?.into());
        let (tap, messages) = Tap::new();
        let handle = match &self.tls {
            Some(tls) => {
                let name = ServerName::try_from(self.host().to_owned()).map_err(io::Error::other)?;
                self.open(tls.connect(name, stream).await.map_err(explained)?, tap).await?
            }
            None => self.open(stream, tap).await?,
        };
        Ok(Connection { handle, messages, _socket: socket })
    }

    /// TLS and SASL are steps of their own, because the tap has to sit above them.
    async fn open<Io>(&self, stream: Io, tap: Tap) -> Result<ConnectionHandle<()>, OpenError>
    where
        Io: AsyncRead + AsyncWrite + Debug + Send + Unpin + 'static,
    {
        let mut builder = fe2o3_amqp::Connection::builder()
            .container_id(unique_name())
            .hostname(self.broker.hostname.as_deref().unwrap_or(self.host()))
            .idle_time_out(SILENCE.as_millis() as u32);
        let (reader, writer) = tokio::io::split(stream);
        let writer = FramedWrite::new(writer, ProtocolHeaderCodec::new());
        let reader = FramedRead::new(reader, ProtocolHeaderCodec::new());
        let mut sasl = Transport::negotiate_sasl_header(writer, reader).await?;
        builder.negotiate_sasl(&mut sasl, self.credentials()).await?;
        let (writer, reader) = sasl.into_framed_codec();
        let tapped = StreamReader::new(reader.map_decoder(|_| tap));
        builder.open_with_stream(tokio::io::join(tapped, writer.into_inner())).await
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
    messages: Tapped,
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

    /// The bytes of the message that the connection's one receiver has just been given, empty.
    pub fn message(&mut self, delivery: &DeliveryInfo) -> Result<Bytes, String> {
        self.messages.take(delivery.delivery_id()).ok_or_else(|| "the broker sent a message out of turn".into())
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
            Self::Io(cause) => format!("cannot connect to the broker: {}", crate::net::explain::describe(cause)),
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
