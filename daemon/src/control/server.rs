//! Control connections, on the Unix socket and over TLS.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::StreamExt;
use nix::unistd::{Gid, Group, Uid, User, getgrouplist};
use raincheck_common::api::Control;
use tarpc::server::{BaseChannel, Channel};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::time::{sleep, timeout};
use tokio_util::codec::Framed;

use super::Controller;
use super::session::{Person, Session};
use super::wire::Frames;
use crate::config;
use crate::limits::{Overload, Seat, Seats};

/// How long someone who has no role may stay connected: enough to log in, or to be told why not.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
const CALLS_AT_ONCE: usize = 32;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Apart, so that strangers on the network cannot keep out those on the machine.
static LOCAL: Seats = Seats::new(256);
static REMOTE: Seats = Seats::new(256);

fn take_seat(seats: &'static Seats) -> Option<Seat> {
    let seat = seats.take();
    if seat.is_none() {
        Overload::ControlConnections.note();
    }
    seat
}

/// The socket's file is removed when this is dropped.
pub struct Socket {
    listener: UnixListener,
    path: PathBuf,
}

impl Socket {
    pub fn bind(path: &Path, control: &config::Control) -> anyhow::Result<Self> {
        if let Ok(existing) = fs::symlink_metadata(path) {
            ensure!(existing.file_type().is_socket(), "{} is in the way of the control socket", path.display());
            let stale = std::os::unix::net::UnixStream::connect(path)
                .is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused);
            ensure!(stale, "another raincheckd is already using the socket {}", path.display());
            fs::remove_file(path).with_context(|| format!("cannot remove the stale socket {}", path.display()))?;
        }
        let listener = UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))?;
        Self::set_access(path, control)?;
        Ok(Self { listener, path: path.to_owned() })
    }

    /// Roles are checked on every call. But while nobody else has one, nobody else need even connect.
    pub(super) fn set_access(path: &Path, control: &config::Control) -> std::io::Result<()> {
        let private = control.administrators.is_empty() && control.observers.is_empty();
        fs::set_permissions(path, Permissions::from_mode(if private { 0o600 } else { 0o666 }))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

pub async fn serve_socket(controller: Arc<Controller>, socket: Socket) {
    loop {
        let Ok((stream, _)) = socket.listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let Ok(peer) = stream.peer_cred() else { continue };
        let (seat, controller) = (take_seat(&LOCAL), controller.clone());
        if seat.is_none() && !is_owner(peer.uid().into()) {
            continue;
        }
        tokio::spawn(async move {
            let _seat = seat;
            // The user database may be across a network.
            let Ok(person) = tokio::task::spawn_blocking(move || unix_user(peer.uid().into(), peer.gid().into())).await
            else {
                return;
            };
            converse(Session::new(controller, Some(person), None), stream).await;
        });
    }
}

fn is_owner(uid: Uid) -> bool {
    uid.is_root() || uid == Uid::effective()
}

fn unix_user(uid: Uid, gid: Gid) -> Person {
    let name = User::from_uid(uid).ok().flatten().map(|user| user.name);
    let gids = name
        .clone()
        .and_then(|name| getgrouplist(&std::ffi::CString::new(name).ok()?, gid).ok())
        .unwrap_or_else(|| vec![gid]);
    Person::Unix {
        name: name.unwrap_or_else(|| format!("uid {uid}")),
        is_owner: is_owner(uid),
        groups: gids.into_iter().filter_map(|gid| Some(Group::from_gid(gid).ok()??.name)).collect(),
    }
}

pub async fn serve_tls(controller: Arc<Controller>, listener: TcpListener) {
    loop {
        let (accepted, tls) = (listener.accept().await, controller.engine.runtime.load().tls.clone());
        let (Ok((stream, from)), Some(tls)) = (accepted, tls) else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let (Some(seat), controller) = (take_seat(&REMOTE), controller.clone()) else { continue };
        tokio::spawn(async move {
            let _seat = seat;
            _ = stream.set_nodelay(true);
            if let Ok(Ok(stream)) = timeout(LOGIN_TIMEOUT, tokio_rustls::TlsAcceptor::from(tls).accept(stream)).await {
                converse(Session::new(controller, None, Some(from.ip().to_canonical())), stream).await;
            }
        });
    }
}

async fn converse(session: Session, stream: impl AsyncRead + AsyncWrite + Send + 'static) {
    let channel = BaseChannel::with_defaults(Framed::new(stream, Frames::new(session.trusted())));
    let calls =
        channel.max_concurrent_requests(CALLS_AT_ONCE).execute(session.clone().serve()).for_each(|call| async {
            tokio::spawn(call);
        });
    let unwelcome = async {
        sleep(LOGIN_TIMEOUT).await;
        while session.role().is_ok() {
            sleep(LOGIN_TIMEOUT).await;
        }
    };
    tokio::select! {
        () = calls => {}
        () = unwelcome => {}
    }
}
