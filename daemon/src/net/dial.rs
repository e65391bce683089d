//! Opening a TCP connection to a host that may have several addresses.

use std::io;
use std::time::Duration;

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use tokio::net::TcpStream;
use tower_service::Service;
use url::Url;

use super::explain::describe;

/// How long an address may be silent before the next is tried beside it (RFC 8305, section 8).
const HEAD_START: Duration = Duration::from_millis(250);

/// The name is looked up afresh each time. It has no time limit of its own.
pub async fn dial(url: &Url, usual_port: u16) -> io::Result<TcpStream> {
    let mut dialler = HttpConnector::new();
    dialler.set_nodelay(true);
    dialler.set_connection_attempt_delay(Some(HEAD_START));
    let (host, port) = (url.host_str().unwrap_or_default(), url.port().unwrap_or(usual_port));
    let address: Uri = format!("http://{host}:{port}").parse().map_err(io::Error::other)?;
    Ok(dialler.call(address).await.map_err(|cause| io::Error::other(describe(&cause)))?.into_inner())
}
