//! Control connections, on the Unix socket and over TLS.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use raincheck_common::api::Control;
use tarpc::server::{BaseChannel, Channel};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::codec::Framed;

use super::access::{Access, Person, is_owner};
use super::session::Session;
use super::wire::Frames;
use super::{Controller, Socket};
use crate::limits::{ConnectionLimit, ConnectionPermit, Overload};

/// How long someone who has no role may stay connected: enough to log in, or to be told why not.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
const CALLS_AT_ONCE: usize = 32;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Apart, so that strangers on the network cannot keep out those on the machine.
static LOCAL: ConnectionLimit = ConnectionLimit::new(256);
static REMOTE: ConnectionLimit = ConnectionLimit::new(256);

fn take_seat(connection_limit: &'static ConnectionLimit) -> Option<ConnectionPermit> {
    let permit = connection_limit.take();
    if permit.is_none() {
        Overload::ControlConnections.note();
    }
    permit
}

pub async fn serve_socket(controller: Arc<Controller>, socket: Socket) {
    loop {
        let Ok((stream, _)) = socket.listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let Ok(peer) = stream.peer_cred() else { continue };
        let (uid, gid) = (peer.uid().into(), peer.gid().into());
        let (permit, controller) = (take_seat(&LOCAL), controller.clone());
        if permit.is_none() && !is_owner(uid) {
            continue;
        }
        tokio::spawn(async move {
            let _permit = permit;
            // The user database may be across a network.
            if let Ok(person) = tokio::task::spawn_blocking(move || Person::unix(uid, gid)).await {
                converse(Access::local(controller.engine.clone(), person), controller, stream).await;
            }
        });
    }
}

pub async fn serve_tls(controller: Arc<Controller>, listener: TcpListener) {
    loop {
        let (accepted, tls) = (listener.accept().await, controller.engine.runtime.load().tls.clone());
        let (Ok((stream, from)), Some(tls)) = (accepted, tls) else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let (Some(permit), controller) = (take_seat(&REMOTE), controller.clone()) else { continue };
        tokio::spawn(async move {
            let _permit = permit;
            _ = stream.set_nodelay(true);
            if let Ok(Ok(stream)) = timeout(LOGIN_TIMEOUT, tokio_rustls::TlsAcceptor::from(tls).accept(stream)).await {
                converse(Access::remote(controller.engine.clone(), from.ip().to_canonical()), controller, stream).await;
            }
        });
    }
}

async fn converse(
    access: Arc<Access>,
    controller: Arc<Controller>,
    stream: impl AsyncRead + AsyncWrite + Send + 'static,
) {
    let channel = BaseChannel::with_defaults(Framed::new(stream, Frames::new(access.clone())));
    let session = Session::new(controller, access.clone());
    let calls = channel.max_concurrent_requests(CALLS_AT_ONCE).execute(session.serve());
    let calls = calls.for_each(async |call| drop(tokio::spawn(call)));
    let unwelcome = async {
        sleep(LOGIN_TIMEOUT).await;
        while access.role().is_ok() {
            sleep(LOGIN_TIMEOUT).await;
        }
    };
    tokio::select! {
        () = calls => {}
        () = unwelcome => {}
    }
}
