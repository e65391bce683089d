//! A backend that does next to nothing, and notes which requests have reached it.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::wire::{Wire, thread};

/// How it answers.
#[derive(Clone)]
pub struct Manner {
    pub delay: Duration,
    /// Whether it answers every second call with 503.
    pub fails_half: bool,
    pub content_type: &'static str,
    pub body: String,
}

impl Default for Manner {
    fn default() -> Self {
        let body = r#"{"state":"accepted"}"#.into();
        Self { delay: Duration::ZERO, fails_half: false, content_type: "application/json", body }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Arrivals {
    /// Different numbers that have ended the target of a successful call.
    pub numbered: u64,
    /// Successful calls with a number that had arrived already.
    pub repeated: u64,
    pub unnumbered: u64,
    pub refused: u64,
}

#[derive(Default)]
struct Ledger {
    arrivals: Arrivals,
    seen: Vec<bool>,
    calls: u64,
    lenient: bool,
}

struct Shared {
    manner: Manner,
    ledger: Mutex<Ledger>,
    success: String,
    unavailable: String,
    refusal: String,
}

/// It refuses any target that starts with `/refused` until it is told to relent.
pub struct Sink {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<Result<()>>,
}

impl Sink {
    pub fn start(manner: Manner, tls: Option<TlsAcceptor>) -> Result<Self> {
        let reply = |status, content_type, body: &str| {
            format!("HTTP/1.1 {status}\r\ncontent-type: {content_type}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
        };
        let shared = Arc::new(Shared {
            success: reply("200 OK", manner.content_type, &manner.body),
            unavailable: reply("503 Service Unavailable", "text/plain", "try later"),
            refusal: reply("422 Unprocessable Content", "text/plain", "no such account"),
            ledger: Mutex::default(),
            manner,
        });
        let _within = thread().enter();
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let address = socket.local_addr()?;
        let server = tokio::spawn(accept(socket.listen(4096)?, tls, shared.clone()));
        Ok(Self { address, shared, _server: AbortOnDropHandle::new(server) })
    }

    pub fn arrivals(&self) -> Arrivals {
        self.shared.ledger.lock().arrivals
    }

    pub fn relent(&self) {
        self.shared.ledger.lock().lenient = true;
    }
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, shared: Arc<Shared>) -> Result<()> {
    let mut connections = JoinSet::new();
    loop {
        connections.spawn(converse(listener.accept().await?.0, tls.clone(), shared.clone()));
    }
}

async fn converse(stream: TcpStream, tls: Option<TlsAcceptor>, shared: Arc<Shared>) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut wire = match tls {
        Some(tls) => Wire::new(tls.accept(stream).await?),
        None => Wire::new(stream),
    };
    loop {
        let look = |target: &str| {
            let number = target.rsplit(|letter: char| !letter.is_ascii_digit()).next().and_then(|end| end.parse().ok());
            (number, target.starts_with("/refused"))
        };
        let (number, is_unwelcome) = wire.read_request(look).await?;
        if !shared.manner.delay.is_zero() {
            tokio::time::sleep(shared.manner.delay).await;
        }
        wire.send(shared.answer(number, is_unwelcome).as_bytes()).await?;
    }
}

impl Shared {
    fn answer(&self, number: Option<usize>, is_unwelcome: bool) -> &str {
        let Ledger { arrivals, seen, calls, lenient } = &mut *self.ledger.lock();
        *calls += 1;
        if is_unwelcome && !*lenient {
            arrivals.refused += 1;
            return &self.refusal;
        }
        if self.manner.fails_half && *calls % 2 == 1 {
            return &self.unavailable;
        }
        let tally = match number {
            Some(number) => {
                seen.resize(seen.len().max(number + 1), false);
                if std::mem::replace(&mut seen[number], true) { &mut arrivals.repeated } else { &mut arrivals.numbered }
            }
            None => &mut arrivals.unnumbered,
        };
        *tally += 1;
        &self.success
    }
}
