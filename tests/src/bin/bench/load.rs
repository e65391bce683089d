//! Callers that each send their next request as soon as the last is answered.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use raincheck_tests::{PATIENCE, block_on};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::request::Stencil;
use crate::wire::{Wire, thread};

pub struct Plan {
    pub address: SocketAddr,
    pub tls: Option<TlsConnector>,
    /// Sent in turn.
    pub requests: Vec<Stencil>,
    /// Any other fails the load.
    pub statuses: &'static [u16],
    pub connections: usize,
    /// Whether each request has a connection of its own.
    pub reconnects: bool,
    /// The number of the first request.
    pub first: u64,
    pub most: u64,
}

struct Shared {
    plan: Plan,
    taken: AtomicU64,
    stopped: AtomicBool,
}

/// Dropping it stops it.
pub struct Load {
    shared: Arc<Shared>,
    callers: JoinSet<Result<Vec<Duration>>>,
}

impl Load {
    pub fn start(plan: Plan) -> Self {
        let shared = Arc::new(Shared { plan, taken: 0.into(), stopped: false.into() });
        let mut callers = JoinSet::new();
        for _ in 0..shared.plan.connections {
            callers.spawn_on(call(shared.clone()), thread());
        }
        Self { shared, callers }
    }

    /// Waits for the replies that are due, and gives the latency of every request.
    pub fn stop(self) -> Vec<Duration> {
        self.shared.stopped.store(true, Relaxed);
        self.finish()
    }

    /// Like [`stop`](Self::stop), but first lets it send all that was planned.
    pub fn finish(mut self) -> Vec<Duration> {
        let (mut latencies, mut taken) = (Vec::new(), 0);
        loop {
            match block_on(async { timeout(PATIENCE, self.callers.join_next()).await }) {
                Ok(Some(ended)) => latencies.extend(ended.expect("a caller ends").expect("every request succeeds")),
                Ok(None) => return latencies,
                Err(_) => {
                    let before = std::mem::replace(&mut taken, self.shared.taken.load(Relaxed));
                    assert!(taken > before, "no reply came for {PATIENCE:?}");
                }
            }
        }
    }
}

async fn call(shared: Arc<Shared>) -> Result<Vec<Duration>> {
    let Shared { plan, taken, stopped } = &*shared;
    let (mut kept, mut request, mut latencies) = (None, Vec::new(), Vec::new());
    while !stopped.load(Relaxed) {
        let turn = taken.fetch_add(1, Relaxed);
        if turn >= plan.most {
            break;
        }
        plan.requests[turn as usize % plan.requests.len()].print(plan.first + turn, &mut request);
        let began = Instant::now();
        let mut wire = match kept {
            Some(wire) => wire,
            None => connect(plan).await.context("connecting")?,
        };
        wire.send(&request).await?;
        if !plan.statuses.contains(&wire.read_reply().await?) {
            bail!("wanted {:?}, but got {:.1000}", plan.statuses, String::from_utf8_lossy(&wire.message));
        }
        latencies.push(began.elapsed());
        kept = (!plan.reconnects).then_some(wire);
    }
    Ok(latencies)
}

async fn connect(plan: &Plan) -> Result<Wire> {
    let stream = TcpStream::connect(plan.address).await?;
    stream.set_nodelay(true)?;
    Ok(match &plan.tls {
        Some(tls) => Wire::new(tls.connect("localhost".try_into()?, stream).await?),
        None => Wire::new(stream),
    })
}
