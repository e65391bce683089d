//! HTTP connections.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use http::header::{CONNECTION, COOKIE, ORIGIN};
use http::{HeaderMap, HeaderValue, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use nix::errno::Errno;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::arrival::Arrival;
use super::rest::{Response, problem_reply, respond};
use super::router::route;
use super::{body, cors};
use crate::activity::Engine;
use crate::auth::Peer;
use crate::limits::threads::{Balancer, group_writes};
use crate::limits::{CALLERS, ConnectionPermit, Overload, TURNED_AWAY};
use crate::model::{Reply, Spelling};
use crate::net::case::{Names, Watched};
use crate::runner::ToTheEnd;
use crate::service::Problem;

/// For the TLS handshake, and for a request's head, which includes any idle time before it. It is longer than the
/// minute for which load balancers keep a connection, so they are the ones to close it.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_STREAMS: u32 = 200;
/// When the daemon stops, a request may already be on its way over a connection that looks idle. This is its time to
/// arrive.
const LINGER: Duration = Duration::from_secs(1);
/// When the daemon stops, how long new callers may be kept waiting for those before them: at first, and if steady traffic
/// has made that too short.
const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
/// For a caller past the limit to ask, and be told so.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
/// What an HTTP/2 caller may send ahead of its being read, on one stream. A connection's is four times this.
const WINDOW: u32 = 128 << 10;

/// The sockets that callers connect to.
pub struct Doors {
    pub http: TcpListener,
    pub https: Option<TcpListener>,
    /// systemd holds them open, so a caller who connects after the daemon has stopped accepting waits for the next one.
    pub outlive_daemon: bool,
}

impl Doors {
    /// Also returns whether the connection is for TLS.
    async fn accept(&self) -> ((TcpStream, SocketAddr), bool) {
        let Some(https) = &self.https else { return (accept(&self.http).await, false) };
        tokio::select! {
            accepted = accept(&self.http) => (accepted, false),
            accepted = accept(https) => (accepted, true),
        }
    }
}

/// Serves until the daemon is stopping and no request is slow to finish. Returns the connections that came meanwhile.
///
/// A caller who is not accepted waits for the restart, or is refused. So callers are accepted for as long as earlier ones
/// are being served, and only then is there a short pause in which the latest may finish.
pub async fn serve(engine: Arc<Engine>, doors: Doors, balancer: Balancer) -> TaskTracker {
    let (mut round, latecomers) = (TaskTracker::new(), TaskTracker::new());
    while let Some((accepted, tls)) = engine.stopping.run_until_cancelled(doors.accept()).await {
        welcome(&engine, accepted, tls, &balancer, &[&round]);
    }
    let deadline = engine.stop_by.get().copied().unwrap_or_else(Instant::now);
    round.close();
    let mut pause = PAUSES[0];
    while Instant::now() < deadline && !round.is_empty() {
        let earlier = std::mem::take(&mut round);
        loop {
            tokio::select! {
                _ = timeout_at(deadline, earlier.wait()) => break,
                (accepted, tls) = doors.accept() => welcome(&engine, accepted, tls, &balancer, &[&round, &latecomers]),
            }
        }
        round.close();
        _ = timeout(pause, round.wait()).await;
        pause = (pause * 2).min(PAUSES[1]);
    }
    // Closing a listener would reset the connections that the kernel has already made.
    while !doors.outlive_daemon
        && let Some((accepted, tls)) = doors.accept().now_or_never()
    {
        welcome(&engine, accepted, tls, &balancer, &[&latecomers]);
    }
    latecomers.close();
    latecomers
}

pub(super) async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) if matches!(error.raw_os_error().map(Errno::from_raw), Some(Errno::EMFILE | Errno::ENFILE)) => {
                Overload::Descriptors.note();
            }
            Err(error) => tracing::debug!("cannot accept a connection: {error}"),
        }
        sleep(Duration::from_millis(50)).await;
    }
}

fn welcome(
    engine: &Arc<Engine>,
    (stream, from): (TcpStream, SocketAddr),
    tls: bool,
    balancer: &Balancer,
    groups: &[&TaskTracker],
) {
    drop(stream.set_nodelay(true));
    let (permit, admitted) = CALLERS.take().map_or_else(|| (TURNED_AWAY.take(), false), |permit| (Some(permit), true));
    if !admitted {
        Overload::Connections.note();
    }
    // The socket leaves this thread's poller, to join that of the thread that serves it.
    let (Some(permit), Ok(stream)) = (permit, stream.into_std()) else { return };
    // Its own token, so that connections do not all contend for one lock each time they wake.
    let visit = Visit { engine: engine.clone(), stopping: engine.stopping.child_token(), admitted, _permit: permit };
    let tracked =
        admitted.then(|| groups.iter().chain([&&engine.tasks]).map(|group| group.token()).collect::<Vec<_>>());
    balancer.spawn(async move || {
        let served = visit.serve(stream, from.ip().to_canonical(), tls);
        match tracked {
            Some(_tracked) => served.await,
            None => _ = timeout(REFUSAL_TIMEOUT, Box::pin(served)).await,
        }
    });
}

#[derive(PartialEq)]
enum Closing {
    Usual,
    /// An HTTP/1.0 body has been cut short, and the usual close would say that it is whole.
    Reset,
}

struct Visit {
    engine: Arc<Engine>,
    stopping: CancellationToken,
    /// If not, it is past the limit on connections.
    admitted: bool,
    _permit: ConnectionPermit,
}

impl Visit {
    async fn serve(self, stream: std::net::TcpStream, address: IpAddr, tls: bool) {
        let Ok(mut stream) = TcpStream::from_std(stream) else { return };
        match tls.then(|| self.engine.runtime.load().tls.clone()) {
            None => {
                if self.http1(&mut stream, Peer::plain(address)).await == Closing::Reset {
                    drop(socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO)));
                }
            }
            Some(Some(tls)) => Box::pin(self.tls(stream, address, tls)).await,
            Some(None) => {}
        }
    }

    async fn answer(
        &self,
        peer: &Peer,
        request: http::Request<Incoming>,
        spelling: Spelling,
        admitted: bool,
    ) -> Response {
        let (head, body) = request.into_parts();
        // A daemon that is busy must not be taken for dead.
        if admitted || head.uri.path() == "/_health" {
            return respond(route(&self.engine, Arrival { peer, head, spelling, body }).await);
        }
        let mut reply =
            problem_reply(Problem::unavailable("there are too many connections just now; send the request again"));
        let (runtime, origin) = (self.engine.runtime.load(), head.headers.get(ORIGIN));
        cors::policy(&runtime.config, None, origin)
            .into_iter()
            .for_each(|policy| cors::allow(policy, origin, &mut reply));
        respond(reply)
    }

    async fn tls(self, stream: TcpStream, address: IpAddr, tls: Arc<rustls::ServerConfig>) {
        let stream = tokio::select! {
            made = timeout(HEAD_TIMEOUT, TlsAcceptor::from(tls).accept(stream)) => made.ok().and_then(Result::ok),
            () = self.last_call() => None,
        };
        let Some(stream) = stream else { return };
        let session = stream.get_ref().1;
        let peer = Peer::over_tls(address, session);
        if session.alpn_protocol() == Some(b"h2") {
            Box::pin(self.http2(stream, peer)).await;
        } else {
            Box::pin(self.http1(stream, peer)).await;
        }
    }

    async fn http1(self, stream: impl AsyncRead + AsyncWrite + Unpin, peer: Peer) -> Closing {
        let shared = Arc::new((self, peer.numbered(), Names::default()));
        let ((visit, _, names), is_old) = (&*shared, &AtomicBool::new(false));
        names.expect_request();
        let service = service_fn(|request: http::Request<Incoming>| {
            is_old.store(request.version() == http::Version::HTTP_10, Ordering::Relaxed);
            let shared = shared.clone();
            let answer = async move {
                let (visit, peer, names) = &*shared;
                // A body that streams may still be arriving after its reply has begun.
                let is_read_whole = body::is_short(request.body());
                let mut response = visit.answer(peer, request, names.take(), visit.admitted).await;
                if is_read_whole {
                    names.expect_request()
                } else {
                    names.expect_head()
                }
                if !visit.admitted || visit.stopping.is_cancelled() {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                group_writes().await;
                Ok::<_, Infallible>(response)
            };
            // hyper drops a request when a write to its caller fails, as that of `100 Continue` can.
            ToTheEnd::new(answer, &visit.engine.tasks)
        });
        let mut builder = http1::Builder::new();
        // A caller may close its own side once it has sent its request, and still read the reply.
        builder.half_close(true).max_buf_size(MAX_HEAD_BYTES).title_case_headers(true);
        builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
        let stream = Watched { io: stream, names: names.clone() };
        let connection = builder.serve_connection(TokioIo::new(stream), service);
        match close_after(visit.last_call(), connection, http1::Connection::graceful_shutdown).await {
            Err(error) if error.is_user() && is_old.load(Ordering::Relaxed) => Closing::Reset,
            _ => Closing::Usual,
        }
    }

    async fn http2(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, peer: Peer) {
        let shared = Arc::new((self, peer, AtomicBool::new(false)));
        let (visit, _, asked) = &*shared;
        // A reset frees its stream at once, so the limit on streams alone would let one connection take every permit.
        let running = || Arc::strong_count(&shared) - 1;
        let service = service_fn(|mut request: http::Request<_>| {
            asked.store(true, Ordering::Relaxed);
            join_cookies(request.headers_mut());
            let permit = CALLERS.take().filter(|_| visit.admitted && running() < 2 * MAX_STREAMS as usize);
            let shared = shared.clone();
            if permit.is_none() {
                Overload::Connections.note();
            }
            // A task of its own, so that a reset stream does not cancel its attempt.
            let task = visit.engine.tasks.spawn(async move {
                let (permit, (visit, peer, _)) = (permit, &*shared);
                visit.answer(peer, request, Spelling::default(), permit.is_some()).await
            });
            let failed = |_| Reply::problem(StatusCode::INTERNAL_SERVER_ERROR, "the request could not be handled");
            async move { Ok::<_, Infallible>(task.await.unwrap_or_else(|cause| respond(failed(cause)))) }
        });
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.max_header_list_size(MAX_HEAD_BYTES as u32).max_concurrent_streams(MAX_STREAMS);
        builder.initial_stream_window_size(WINDOW).initial_connection_window_size(4 * WINDOW);
        let quiet = async || loop {
            let was_busy = running() > 0;
            sleep(HEAD_TIMEOUT).await;
            if !asked.swap(false, Ordering::Relaxed) && !was_busy {
                break;
            }
        };
        // An idle connection is asked to close. One that will not, or will not take its replies, is dropped.
        let idle = CancellationToken::new();
        let ending = idle.run_until_cancelled(visit.stopping.cancelled()).map(drop);
        let connection = builder.serve_connection(TokioIo::new(stream), service);
        tokio::select! {
            _ = close_after(ending, connection, http2::Connection::graceful_shutdown) => {}
            () = async { quiet().await; idle.cancel(); quiet().await } => {}
        }
    }

    async fn last_call(&self) {
        self.stopping.cancelled().await;
        sleep(LINGER).await;
    }
}

/// HTTP/2 may send each cookie apart, and HTTP/1.1 takes only one such header (RFC 9113, section 8.2.3).
fn join_cookies(headers: &mut HeaderMap) {
    let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
    {
        headers.insert(COOKIE, joined);
    }
}

/// A connection's failure is its caller's business, so none is logged.
async fn close_after<C: Future>(ending: impl Future<Output = ()>, connection: C, close: fn(Pin<&mut C>)) -> C::Output {
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        ended = connection.as_mut() => return ended,
        () = ending => close(connection.as_mut()),
    }
    connection.await
}
