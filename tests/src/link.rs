//! A TCP proxy that stands for a bad network.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::wait::{block_on, runtime};

/// Leads from one loopback port to another.
pub struct Link {
    port: u16,
    state: Arc<Mutex<State>>,
    _server: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    target: u16,
    cut: bool,
    delay: Duration,
    connections: Vec<(Arc<Connection>, AbortOnDropHandle<io::Result<()>>)>,
}

#[derive(Default)]
struct Connection {
    silent: AtomicBool,
    /// Its client has sent PostgreSQL's `LISTEN`.
    listens: AtomicBool,
}

impl Link {
    pub fn to(target: u16) -> Self {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = Arc::new(Mutex::new(State { target, ..State::default() }));
        let shared = state.clone();
        let server = runtime().spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let mut state = shared.lock();
                state.connections.retain(|(_, task)| !task.is_finished());
                if !state.cut {
                    let connection = Arc::<Connection>::default();
                    let task = tokio::spawn(carry(client, state.target, connection.clone(), shared.clone()));
                    state.connections.push((connection, AbortOnDropHandle::new(task)));
                }
            }
        });
        Self { port, state, _server: AbortOnDropHandle::new(server) }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Closes every connection, and each new one until it is mended.
    pub fn cut(&self) {
        let mut state = self.state.lock();
        state.cut = true;
        // An abort does not stop a task that is running just now, which could carry one more request.
        state.connections.drain(..).for_each(|(connection, _)| connection.silent.store(true, Relaxed));
    }

    pub fn mend(&self) {
        self.state.lock().cut = false;
    }

    /// Leads new connections to another port, as a name does that has moved.
    pub fn lead_to(&self, target: u16) {
        self.state.lock().target = target;
    }

    /// The same, and closes the connections that are open.
    pub fn move_to(&self, target: u16) {
        self.cut();
        self.lead_to(target);
        self.mend();
    }

    /// Holds each piece of data for so long.
    pub fn slow(&self, delay: Duration) {
        self.state.lock().delay = delay;
    }

    /// From now on, the connections that are open lose all they carry, and do not close. New ones work.
    pub fn silence(&self) {
        self.state.lock().connections.iter().for_each(|(connection, _)| connection.silent.store(true, Relaxed));
    }

    /// [`silence`](Self::silence), for the connections that have sent `LISTEN` only.
    pub fn silence_listeners(&self) {
        self.heard().iter().for_each(|connection| connection.silent.store(true, Relaxed));
    }

    /// How many connections have sent `LISTEN` and still work.
    pub fn listeners(&self) -> usize {
        self.heard().len()
    }

    fn heard(&self) -> Vec<Arc<Connection>> {
        let state = self.state.lock();
        let open = state.connections.iter().filter(|(_, task)| !task.is_finished()).map(|(connection, _)| connection);
        open.filter(|connection| connection.listens.load(Relaxed) && !connection.silent.load(Relaxed))
            .cloned()
            .collect()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.cut();
    }
}

async fn carry(
    mut client: TcpStream,
    target: u16,
    connection: Arc<Connection>,
    link: Arc<Mutex<State>>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let ended = tokio::select! {
        ended = pump(from_client, to_server, &connection, &link) => ended,
        ended = pump(from_server, to_client, &connection, &link) => ended,
    };
    if connection.silent.load(Relaxed) {
        std::future::pending::<()>().await;
    }
    ended
}

async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    connection: &Connection,
    link: &Mutex<State>,
) -> io::Result<()> {
    let mut piece = Vec::with_capacity(64 << 10);
    while from.read_buf(&mut piece).await? > 0 {
        if piece.starts_with(b"Q") && piece.get(5..11) == Some(b"LISTEN") {
            connection.listens.store(true, Relaxed);
        }
        let delay = link.lock().delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        if !connection.silent.load(Relaxed) {
            to.write_all(&piece).await?;
        }
        piece.clear();
    }
    Ok(())
}
