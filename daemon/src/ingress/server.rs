//! HTTP connections.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::COOKIE;
use http::{HeaderMap, HeaderValue, StatusCode};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulConnection;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use super::rest::{problem_reply, respond};
use super::router::route;
use crate::activity::Engine;
use crate::auth::Peer;
use crate::model::Reply;
use crate::service::Problem;

/// For the TLS handshake, and for a request's head, which includes any idle time before it. It is longer than the
/// minute for which load balancers keep a connection, so they are the ones to close it.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_STREAMS: u32 = 200;

/// Serves until the daemon is stopping.
pub async fn serve(engine: Arc<Engine>, listener: TcpListener, tls: bool) {
    while let Some(accepted) = engine.stopping.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, from)) => {
                drop(stream.set_nodelay(true));
                let (address, shared) = (from.ip().to_canonical(), engine.clone());
                match tls.then(|| engine.runtime.load().tls.clone()) {
                    None => drop(engine.tasks.spawn(serve_http1(shared, stream, Peer::plain(address)))),
                    Some(Some(tls)) => drop(engine.tasks.spawn(serve_tls(shared, stream, address, tls))),
                    Some(None) => {}
                }
            }
            Err(error) => {
                tracing::debug!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
}

async fn serve_tls(engine: Arc<Engine>, stream: TcpStream, address: std::net::IpAddr, tls: Arc<rustls::ServerConfig>) {
    let handshake = tokio::time::timeout(HEAD_TIMEOUT, TlsAcceptor::from(tls).accept(stream));
    let Some(Ok(Ok(stream))) = engine.stopping.run_until_cancelled(handshake).await else { return };
    let session = stream.get_ref().1;
    let peer = Peer::over_tls(address, session);
    if session.alpn_protocol() == Some(b"h2") {
        serve_http2(engine, stream, Arc::new(peer)).await;
    } else {
        serve_http1(engine, stream, peer).await;
    }
}

async fn serve_http1(engine: Arc<Engine>, stream: impl AsyncRead + AsyncWrite + Unpin + 'static, peer: Peer) {
    let (engine, peer) = (&engine, &peer);
    let service = service_fn(|request| async move { Ok::<_, Infallible>(route(engine, peer, request).await) });
    let mut builder = http1::Builder::new();
    // With half-closing allowed, hyper does not drop a request whose caller has hung up, so its attempt is finished.
    builder.half_close(true).timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    until_stopping(engine, builder.serve_connection(TokioIo::new(stream), service)).await;
}

async fn serve_http2(
    engine: Arc<Engine>,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Arc<Peer>,
) {
    let (shared, room) = (engine.clone(), Arc::new(Semaphore::new(2 * MAX_STREAMS as usize)));
    let service = service_fn(move |mut request: http::Request<_>| {
        let (engine, peer, place) = (shared.clone(), peer.clone(), room.clone().try_acquire_owned());
        join_cookies(request.headers_mut());
        // A task of its own, so that a reset stream does not cancel its attempt. A reset frees the stream at once, so
        // the limit on streams alone would let one connection pile up tasks without end.
        let task = shared.tasks.spawn(async move {
            match place {
                Ok(_place) => route(&engine, &peer, request).await,
                Err(_) => respond(problem_reply(Problem::unavailable("this connection has too many requests running"))),
            }
        });
        let failed = |_| respond(Reply::problem(StatusCode::INTERNAL_SERVER_ERROR, "the request could not be handled"));
        async move { Ok::<_, Infallible>(task.await.unwrap_or_else(failed)) }
    });
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.timer(TokioTimer::new()).keep_alive_interval(HEAD_TIMEOUT).max_header_list_size(MAX_HEAD_BYTES as u32);
    builder.max_concurrent_streams(MAX_STREAMS);
    until_stopping(&engine, builder.serve_connection(TokioIo::new(stream), service)).await;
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
async fn until_stopping(engine: &Engine, connection: impl GracefulConnection) {
    let mut connection = std::pin::pin!(connection);
    // Its own token, so that connections do not all contend for one lock each time they wake.
    let stopping = engine.stopping.child_token();
    if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        drop(connection.await);
    }
}
