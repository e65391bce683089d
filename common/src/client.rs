//! Connecting to a daemon.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use rustls::pki_types::ServerName;
use tarpc::client::{Channel, RpcError};
use tarpc::tokio_serde::formats::Json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_util::codec::LengthDelimitedCodec;

use crate::api::{
    Answer, ControlClient, ControlRequest, ControlResponse, Login, MAX_FRAME, PROTOCOL, Refusal, Welcome,
};
use crate::tls;

/// A daemon that is stopped, or a link that drops packets, must not hang a script.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub enum Address {
    Socket(PathBuf),
    /// `server` is `host:port`. Without `ca`, the system's roots are trusted.
    Tls {
        server: String,
        ca: Option<PathBuf>,
        login: Login,
    },
}

impl Address {
    /// The socket of a daemon run in this folder, else that of the system's service.
    pub fn usual() -> Self {
        let here = Path::new("raincheck.sock");
        Self::Socket(if here.exists() { here } else { Path::new("/run/raincheck/raincheck.sock") }.to_owned())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket(path) => path.display().fmt(f),
            Self::Tls { server, .. } => server.fmt(f),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no daemon answers at {address}: {cause}{}", advice(.cause))]
    NoDaemon { address: String, cause: io::Error },
    #[error("the daemon did not answer: {0}")]
    Lost(#[from] RpcError),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => {
            "; use sudo, or have [control] in the daemon's configuration give you a role"
        }
        _ => "",
    }
}

type Wire = Channel<ControlRequest, ControlResponse>;

/// A connection on which versions have been exchanged. Clones share it.
#[derive(Clone, Debug)]
pub struct Client {
    pub rpc: ControlClient,
    pub welcome: Welcome,
    wire: Wire,
}

impl Client {
    pub async fn connect(address: &Address) -> Result<Self, Error> {
        let opened = tokio::time::timeout(CONNECT_TIMEOUT, open(address)).await.unwrap_or_else(|late| Err(late.into()));
        let absent = |cause| Error::NoDaemon { address: address.to_string(), cause };
        let (wire, login) = opened.map_err(absent)?;
        let rpc = ControlClient::from(wire.clone());
        let hello = rpc.hello(within(CONNECT_TIMEOUT), PROTOCOL, login).await;
        let welcome = hello.map_err(|cause| absent(io::Error::other(cause)))??;
        Ok(Self { rpc, welcome, wire })
    }

    /// Calls a method that is chosen at run time.
    pub async fn send(&self, limit: Duration, request: ControlRequest) -> Result<ControlResponse, Error> {
        Ok(self.wire.call(within(limit), request).await?)
    }
}

/// The context for a call that may take this long.
pub fn within(limit: Duration) -> tarpc::context::Context {
    let mut context = tarpc::context::current();
    context.deadline = Instant::now() + limit;
    context
}

/// Folds a call's two ways of failing into one.
pub fn answer<T>(reply: Result<Answer<T>, RpcError>) -> Result<T, Error> {
    Ok(reply??)
}

async fn open(address: &Address) -> io::Result<(Wire, Option<Login>)> {
    match address {
        Address::Socket(path) => Ok((speak(UnixStream::connect(path).await?), None)),
        Address::Tls { server, ca, login } => {
            let host = server.rsplit_once(':').map_or(server.as_str(), |(host, _)| host).trim_matches(['[', ']']);
            let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
            let tls = tls::client_builder(ca.as_deref())?.with_no_client_auth();
            let stream = TcpStream::connect(server).await?;
            stream.set_nodelay(true)?;
            let stream =
                tokio_rustls::TlsConnector::from(Arc::new(tls)).connect(name, stream).await.map_err(tls::explained)?;
            Ok((speak(stream), Some(login.clone())))
        }
    }
}

fn speak(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Wire {
    let frames = LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME).new_framed(stream);
    tarpc::client::new(tarpc::client::Config::default(), tarpc::serde_transport::new(frames, Json::default())).spawn()
}
