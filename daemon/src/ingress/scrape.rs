//! The `metrics` address.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use super::rest::respond;
use super::server::accept;
use crate::limits::ConnectionLimit;
use crate::metrics::Snapshot;
use crate::model::{Message, Reply};
use crate::monitor::Monitor;

/// Apart from callers', so that an overloaded daemon can still say so.
static SCRAPERS: ConnectionLimit = ConnectionLimit::new(32);
const TIMEOUT: Duration = Duration::from_secs(15);

pub async fn serve_metrics(monitor: Arc<Monitor>, listener: TcpListener) {
    loop {
        let (stream, _) = accept(&listener).await;
        let (Some(permit), monitor) = (SCRAPERS.take(), monitor.clone()) else { continue };
        tokio::spawn(async move {
            let (_permit, monitor) = (permit, &monitor);
            let service = service_fn(|request| async move {
                Ok::<_, Infallible>(respond(match request.uri().path() {
                    "/metrics" => scrape(monitor).await,
                    _ => Reply::problem(StatusCode::NOT_FOUND, "the metrics are at /metrics"),
                }))
            });
            let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
            drop(tokio::time::timeout(TIMEOUT, connection).await);
        });
    }
}

async fn scrape(monitor: &Monitor) -> Reply {
    let (overview, runtime) = (monitor.overview().await, monitor.engine.runtime.load_full());
    let snapshot = Snapshot {
        overview,
        services: runtime.services.iter().map(|(name, (_, meter))| (name.clone(), meter.totals())).collect(),
        connectors: runtime.connectors.iter().map(|(name, (_, meter))| (name.clone(), meter.totals())).collect(),
    };
    match snapshot.text() {
        Ok(text) => Reply::new(StatusCode::OK, Message::typed(Snapshot::CONTENT_TYPE, text)),
        Err(_) => Reply::problem(StatusCode::INTERNAL_SERVER_ERROR, "the metrics could not be written"),
    }
}
