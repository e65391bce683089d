//! Ports for servers that are told their address before they start.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use tokio::net::TcpSocket;

/// Below the range from which the kernel gives ports to outgoing connections and to servers that ask for port 0.
const RANGE: std::ops::Range<u16> = 12_000..32_000;

/// A TCP port that no other test, in any process, is given until this is dropped.
///
/// The UDP port of the same number is the lock, so the reservation holds while its server is down.
#[derive(Debug)]
pub struct Port(UdpSocket);

impl Port {
    pub fn reserve() -> Self {
        let mut candidates = (0..1000).map(|_| SocketAddr::from((Ipv4Addr::LOCALHOST, rand::random_range(RANGE))));
        candidates.find_map(|address| Self::take(address).ok()).expect("a free port")
    }

    fn take(address: SocketAddr) -> std::io::Result<Self> {
        let lock = UdpSocket::bind(address)?;
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(address)?;
        Ok(Self(lock))
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub fn number(&self) -> u16 {
        self.address().port()
    }
}

/// A port that stays reserved until this process ends. Nothing listens on it.
pub fn free_port() -> u16 {
    Box::leak(Box::new(Port::reserve())).number()
}
