//! A small bank with loans 1 to 500, which refuses to change a loan while it is locked.
//!
//! It listens on its first argument, or else on 127.0.0.1:9000, and keeps everything in memory.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

const STATUSES: [&str; 3] = ["active", "frozen", "closed"];

struct Bank {
    loans: HashMap<String, Value>,
    locks: HashSet<String>,
    events: Vec<Value>,
}

impl Bank {
    fn open() -> Self {
        let loans = (1..=500).map(|number| (number.to_string(), json!({ "number": number, "status": "active" })));
        Self { loans: loans.collect(), locks: HashSet::new(), events: Vec::new() }
    }

    fn answer(&mut self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let parts: Vec<_> = path.split('/').skip(1).collect();
        match (method, &parts[..]) {
            (_, ["loans", number, ..]) if !self.loans.contains_key(*number) => {
                refuse(404, format!("there is no loan {number}"))
            }
            ("GET", ["loans", number]) => (200, self.loans[*number].clone()),
            ("PUT", ["loans", number]) => self.update(number, &body["status"]),
            ("POST", ["loans", number, "statements"]) => match body["month"].as_u64() {
                Some(month @ 1..=12) => (201, json!({ "loan": number, "month": month })),
                _ => refuse(422, "month must be a month's number".into()),
            },
            ("PUT", ["locks", number]) => (200, json!({ "changed": self.locks.insert((*number).into()) })),
            ("DELETE", ["locks", number]) => (200, json!({ "changed": self.locks.remove(*number) })),
            ("GET", ["events"]) => (200, json!(self.events)),
            ("POST", ["events"]) => {
                self.events.push(body);
                (200, json!({ "events": self.events.len() }))
            }
            _ => refuse(404, format!("there is no {method} {path}")),
        }
    }

    fn update(&mut self, number: &str, status: &Value) -> (u16, Value) {
        if !STATUSES.iter().any(|known| status == known) {
            return refuse(422, format!("status must be one of {}", STATUSES.join(", ")));
        }
        if self.locks.contains(number) {
            return refuse(423, format!("loan {number} is locked by a clerk"));
        }
        let loan = self.loans.entry(number.into()).or_default();
        loan["status"] = status.clone();
        (200, loan.clone())
    }
}

fn refuse(status: u16, error: String) -> (u16, Value) {
    (status, json!({ "error": error }))
}

async fn serve(bank: Arc<Mutex<Bank>>, request: Request<Incoming>) -> anyhow::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default();
    let effort = if head.uri.path().ends_with("/statements") { 150..450 } else { 5..60 };
    tokio::time::sleep(Duration::from_millis(rand::random_range(effort))).await;

    let (status, reply) = bank.lock().answer(head.method.as_str(), head.uri.path(), body);
    println!("{} {} -> {status} {reply}", head.method, head.uri);
    Ok(Response::builder().status(status).header("content-type", "application/json").body(reply.to_string().into())?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let listener = TcpListener::bind(std::env::args().nth(1).as_deref().unwrap_or("127.0.0.1:9000")).await?;
    println!("The bank is at http://{}", listener.local_addr()?);
    let bank = Arc::new(Mutex::new(Bank::open()));
    loop {
        let (stream, bank) = (listener.accept().await?.0, bank.clone());
        let service = service_fn(move |request| serve(bank.clone(), request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}
