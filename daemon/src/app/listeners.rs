//! The TCP sockets that the daemon listens on: those that systemd holds open across restarts, or else its own.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, ensure};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

use super::systemd;
use crate::config::{Address, Config};

/// A caller who takes none of a reply for this long is dropped, and the reply's memory with them. The kernel keeps
/// the time, so it costs a request nothing.
const STALLED_READER: Duration = Duration::from_secs(60);

pub struct Listeners {
    pub http: TcpListener,
    pub https: Option<TcpListener>,
    pub control: Option<TcpListener>,
    pub metrics: Option<TcpListener>,
    /// systemd holds those that callers use open across a restart.
    pub outlive_daemon: bool,
}

/// The start of the name under which the daemon asks systemd to keep a socket. Any other is from a socket unit.
const KEPT: &str = "raincheckd-";

struct Passed {
    name: String,
    address: SocketAddr,
    socket: std::net::TcpListener,
}

pub struct Inherited(Vec<Passed>);

impl Inherited {
    /// It changes the environment, so call it before there are threads.
    pub fn take() -> anyhow::Result<Self> {
        let names = std::env::var("LISTEN_FDNAMES").unwrap_or_default();
        let (mut passed, mut sockets) = (listenfd::ListenFd::from_env(), Vec::new());
        for index in 0..passed.len() {
            if let Some(socket) = passed.take_tcp_listener(index).context("systemd passed a socket that is not TCP")? {
                socket.set_nonblocking(true)?;
                let name = names.split(':').nth(index).unwrap_or_default().to_owned();
                sockets.push(Passed { name, address: socket.local_addr()?, socket });
            }
        }
        Ok(Self(sockets))
    }

    pub fn listen(mut self, config: &Config) -> anyhow::Result<Listeners> {
        let daemon = &config.daemon;
        let optional = [daemon.tls.as_ref().and_then(|tls| tls.listen), config.control.listen, daemon.metrics];
        let wanted = || optional.iter().flatten().chain([&daemon.listen]);
        // Their callers would wait for ever.
        for stray in self.0.extract_if(.., |passed| !wanted().any(|own| same(own.0, passed.address))) {
            ensure!(
                stray.name.starts_with(KEPT),
                "systemd listens on {}, which the configuration does not name; make the socket unit match it",
                stray.address
            );
            // This frees its port at once, though systemd has yet to close its own copy.
            SockRef::from(&stray.socket).shutdown(Shutdown::Both)?;
            systemd::forget(&stray.name);
        }
        let mut outlive_daemon = true;
        let mut open = |Address(address), is_for_callers: bool| {
            let opened = self.open(address).with_context(|| format!("cannot listen on {address}"))?;
            outlive_daemon &= opened.is_kept || !is_for_callers;
            anyhow::Ok(opened.listener)
        };
        let [https, control, metrics] = optional;
        Ok(Listeners {
            http: open(daemon.listen, true)?,
            https: https.map(|address| open(address, true)).transpose()?,
            control: control.map(|address| open(address, false)).transpose()?,
            metrics: metrics.map(|address| open(address, false)).transpose()?,
            outlive_daemon,
        })
    }

    fn open(&mut self, address: SocketAddr) -> io::Result<Opened> {
        let opened = match self.0.iter().position(|passed| same(address, passed.address)) {
            Some(index) => Opened { listener: TcpListener::from_std(self.0.swap_remove(index).socket)?, is_kept: true },
            None => {
                let listener = bind(address)?;
                // A name cannot hold a colon.
                let is_kept = systemd::keep(&format!("{KEPT}{address}").replace(':', "_"), listener.as_fd());
                Opened { listener, is_kept }
            }
        };
        SockRef::from(&opened.listener).set_tcp_user_timeout(Some(STALLED_READER))?;
        Ok(opened)
    }
}

struct Opened {
    listener: TcpListener,
    /// systemd holds it open too.
    is_kept: bool,
}

/// systemd makes a bare port `[::]`, which takes IPv4 too.
fn same(a: SocketAddr, b: SocketAddr) -> bool {
    a.port() == b.port() && (a.ip() == b.ip() || (a.ip().is_unspecified() && b.ip().is_unspecified()))
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}
