//! The TCP sockets that the daemon listens on: those that systemd holds open across restarts, or else its own.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, bail};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

use crate::config::{Address, Config};

/// A caller who takes none of a reply for this long is dropped, and the reply's memory with them. The kernel keeps
/// the time, so it costs a request nothing.
const STALLED_READER: Duration = Duration::from_secs(60);

pub struct Listeners {
    pub http: TcpListener,
    pub https: Option<TcpListener>,
    pub control: Option<TcpListener>,
    pub metrics: Option<TcpListener>,
}

pub struct Inherited(Vec<(SocketAddr, std::net::TcpListener)>);

impl Inherited {
    /// It changes the environment, so call it before there are threads.
    pub fn take() -> anyhow::Result<Self> {
        let (mut passed, mut sockets) = (listenfd::ListenFd::from_env(), Vec::new());
        for index in 0..passed.len() {
            if let Some(socket) = passed.take_tcp_listener(index).context("systemd passed a socket that is not TCP")? {
                socket.set_nonblocking(true)?;
                sockets.push((socket.local_addr()?, socket));
            }
        }
        Ok(Self(sockets))
    }

    pub fn listen(mut self, config: &Config) -> anyhow::Result<Listeners> {
        let daemon = &config.daemon;
        let optional = [daemon.tls.as_ref().and_then(|tls| tls.listen), config.control.listen, daemon.metrics];
        let is_wanted = |passed| optional.iter().flatten().chain([&daemon.listen]).any(|own| same(own.0, passed));
        // Its callers would wait for ever.
        if let Some((stray, _)) = self.0.iter().find(|(passed, _)| !is_wanted(*passed)) {
            bail!("systemd listens on {stray}, which the configuration does not name; make the socket unit match it");
        }
        let [https, control, metrics] = optional.map(|address| address.map(|address| self.open(address)).transpose());
        Ok(Listeners { http: self.open(daemon.listen)?, https: https?, control: control?, metrics: metrics? })
    }

    fn open(&mut self, Address(address): Address) -> anyhow::Result<TcpListener> {
        let listener = match self.0.iter().position(|(passed, _)| same(address, *passed)) {
            Some(index) => TcpListener::from_std(self.0.swap_remove(index).1),
            None => bind(address),
        };
        let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
        SockRef::from(&listener).set_tcp_user_timeout(Some(STALLED_READER))?;
        Ok(listener)
    }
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
