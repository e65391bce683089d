//! A bad afternoon for two nodes: the tax service is down, and pricing is swamped.

use chrono::TimeDelta;
use raincheck_common::Time;
use raincheck_common::change::AuditEntry;
use raincheck_common::data::Data;
use raincheck_common::item::{Cause, Detail, HistoryEntry, Item, Reason, ReplyView, RequestView, Status, Verdict};
use raincheck_common::overview::*;

pub const OUTAGE: &str = "tax: HTTP 503: service unavailable";
const REFUSAL: &str = "core: HTTP 422: no such account #";

pub fn now() -> Time {
    "2027-01-02T14:02:11Z".parse().unwrap()
}

fn ago(seconds: i64) -> Time {
    now() - TimeDelta::seconds(seconds)
}

pub fn overview() -> Overview {
    let warning = |level, code, target: &str, text: &str| Warning {
        level,
        code,
        target: target.into(),
        text: text.into(),
        cause: None,
    };
    let breaking = format!("187 broken since 13:40 with one cause: {OUTAGE}");
    let node = |name: &str| Node {
        name: name.into(),
        version: "1.0.0".into(),
        config_hash: "5be1c0de".into(),
        started_at: ago(12 * 86_400),
        seen_at: now(),
        ..Node::default()
    };
    let agent = |name: &str, node: &str, queues: &[&str]| Agent {
        name: name.into(),
        node: node.into(),
        queues: queues.iter().map(ToString::to_string).collect(),
        last_run_at: Some(ago(2)),
        ..Agent::default()
    };
    Overview {
        node: "node-a".into(),
        version: "1.0.0".into(),
        at: now(),
        started_at: ago(12 * 86_400),
        store: Store {
            kind: "postgres".into(),
            location: "db.internal/raincheck".into(),
            bytes: 3 << 30,
            items: 1_204_113,
            ..Store::default()
        },
        warnings: vec![
            warning(Level::Critical, WarningCode::OldestTooOld, "queue invoices", "its oldest item has waited 14m"),
            warning(
                Level::Warning,
                WarningCode::PoolExhausted,
                "package pricing",
                "all 32 requestors busy for 2m; 57 callers waiting",
            ),
            Warning {
                cause: Some(OUTAGE.into()),
                ..warning(Level::Warning, WarningCode::ItemsBreaking, "queue invoices", &breaking)
            },
        ],
        queues: queues(),
        pools: vec![
            pool("accounts", 5, 16),
            Pool { waiting: 57, timeouts: 12, longest_wait_ms: 9_800, idle: 0, ..pool("pricing", 32, 32) },
        ],
        agents: vec![
            Agent {
                schedule: Some("0 23 * * *".into()),
                last_run_at: Some(ago(54_000)),
                next_run_at: Some(ago(-32_400)),
                ..agent("nightly-sync", "node-a", &[])
            },
            agent("process-service-queue", "node-a", &["invoices", "reports"]),
            Agent { state: AgentState::Stopped, ..agent("process-service-queue", "node-b", &["invoices", "reports"]) },
        ],
        listeners: vec![Agent {
            last_error: Some("connection refused".into()),
            ..agent("orders", "node-b", &["orders.in"])
        }],
        nodes: vec![node("node-a"), node("node-b")],
        jobs: Vec::new(),
    }
}

fn queues() -> Vec<Queue> {
    let queue = |name: &str, depth: fn(u64) -> u64, rates: (f32, f32)| Queue {
        name: name.into(),
        scheduled: depth(59),
        concurrency: 32,
        in_per_second: rates.0.into(),
        out_per_second: rates.1.into(),
        history: (0..60)
            .map(|step| Point {
                depth: depth(step),
                in_per_second: rates.0 - (step * 7 % 9) as f32 * rates.0 / 30.0,
                out_per_second: rates.1,
            })
            .collect(),
        ..Queue::default()
    };
    vec![
        Queue {
            running: 6,
            broken: 9,
            oldest_seconds: 0.2,
            drain_seconds: Some(152.0),
            ..queue("connect", |step| 40 + step * 37 % 120, (220.0, 221.0))
        },
        Queue {
            running: 8,
            broken: 203,
            blocked: 41,
            oldest_seconds: 840.0,
            ..queue("invoices", |step| 44 + step * 540, (52.0, 14.0))
        },
        Queue {
            paused: true,
            broken: 2,
            oldest_seconds: 7_200.0,
            rate: "5/s".parse().ok(),
            ..queue("reports", |_| 88, (0.0, 0.0))
        },
    ]
}

fn pool(package: &str, active: u64, most: u64) -> Pool {
    Pool {
        package: package.into(),
        node: "node-a".into(),
        active,
        idle: 4,
        created: most,
        max_active: Some(most),
        served: active * 81_233,
        per_second: active as f64 * 38.7,
        ..Pool::default()
    }
}

pub fn requestors() -> Vec<Requestor> {
    let idle = |id: &str, package: &str, seconds| Requestor {
        id: id.into(),
        package: package.into(),
        node: "node-a".into(),
        state: "idle".into(),
        seconds,
        served: 912,
        ..Requestor::default()
    };
    let busy = |id, seconds| Requestor {
        state: "active".into(),
        service: Some("quote".into()),
        step: Some("worker price".into()),
        item: Some(item(3).id),
        worker_pid: Some(4117),
        ..idle(id, "pricing", seconds)
    };
    vec![busy("node-a/3", 95.0), busy("node-a/2", 0.4), idle("node-a/1", "accounts", 31.0)]
}

pub fn endpoints() -> Endpoints {
    let traffic = |per_second, p50, error_share| Traffic {
        total: 1_204_113,
        per_second,
        p50_ms: Some(p50),
        p99_ms: Some(p50 * 6.0),
        error_share,
        queued_share: error_share / 2.0,
        ..Traffic::default()
    };
    let service = |name: &str, mode: &str, endpoint: &str, traffic| Service {
        name: name.into(),
        package: "accounts".into(),
        mode: mode.into(),
        endpoint: endpoint.into(),
        traffic,
    };
    let connector = |name: &str, breaker: &str, traffic| Connector {
        name: name.into(),
        url: format!("https://{name}.internal/api"),
        mode: "run".into(),
        rate: None,
        breaker: Some(breaker.into()),
        traffic,
    };
    Endpoints {
        services: vec![
            service("issue-invoice", "async", "POST /invoices/{number}", traffic(52.0, 0.8, 0.0)),
            service("update-loan", "queue-on-error", "PUT /loans/{number}", traffic(410.0, 3.0, 0.012)),
        ],
        connectors: vec![
            connector("core", "closed", traffic(410.0, 2.6, 0.012)),
            connector("tax", "open", traffic(0.4, 910.0, 1.0)),
        ],
    }
}

pub fn causes() -> Vec<Cause> {
    let cause = |status, cause: &str, count| Cause {
        queue: "invoices".into(),
        status,
        cause: cause.into(),
        count,
        first_at: ago(1_331),
        last_at: ago(4),
    };
    vec![
        cause(Status::Broken, OUTAGE, 187),
        cause(Status::Broken, REFUSAL, 16),
        cause(Status::Scheduled, OUTAGE, 31_904),
    ]
}

pub fn audit() -> Vec<AuditEntry> {
    let entry = |seconds, who: &str, action: &str, target: &str| AuditEntry {
        at: ago(seconds),
        who: who.into(),
        node: "node-a".into(),
        action: action.into(),
        target: target.into(),
    };
    vec![entry(7_200, "ben", "pause-queue", "reports"), entry(90_000, "root", "reload", "node-a")]
}

/// A higher number is newer, and its ID ends with it.
pub fn item(number: i64) -> Item {
    let (status, reason, cause) = match number % 4 {
        0 => (Status::Succeeded, None, None),
        1 => (Status::Scheduled, None, Some(OUTAGE)),
        2 => (Status::Broken, Some(Reason::Rejected), Some(REFUSAL)),
        _ => (Status::Broken, Some(Reason::Exhausted), Some(OUTAGE)),
    };
    let created_at = ago(1_100 - 2 * number);
    Item {
        id: format!("0ksv3b9hq2m7c4p8d1rt6ga5eun{number:05}"),
        status,
        service: Some("issue-invoice".into()),
        connector: None,
        agent: None,
        queue: "invoices".into(),
        attempts: 2,
        created_at,
        next_attempt_at: (!status.has_ended()).then(|| ago(-30)),
        ended_at: status.has_ended().then(|| created_at + TimeDelta::seconds(2)),
        error: cause.map(|cause| cause.replace('#', &number.to_string())),
        cause: cause.map(Into::into),
        reason,
        key: Some(format!("INV-{number}")),
        blocked_by: None,
        result: None,
    }
}

pub fn detail(item: &Item) -> Detail {
    let data = |text: &str| Data(text.into());
    let attempt = |attempt| HistoryEntry {
        attempt,
        node: "node-a".into(),
        started_at: item.created_at + TimeDelta::seconds((attempt - 1).into()),
        duration_ms: 912,
        verdict: Verdict::Retry,
        error: item.error.clone(),
        body: None,
    };
    Detail {
        item: item.clone(),
        request: Some(RequestView {
            method: "POST".into(),
            path: format!("/invoices/{}", item.key.as_deref().unwrap_or_default()),
            headers: vec![("content-type".into(), data("application/json"))],
            body: data(r#"{"account":90071992547409931,"total":120.50,"lines":[{"sku":"A-1","paid":false}]}"#),
            caller: Some("billing".into()),
            ..RequestView::default()
        }),
        reply: Some(ReplyView {
            status: 503,
            body: data("<error><why>service unavailable</why></error>"),
            ..ReplyView::default()
        }),
        history: (1..=item.attempts).map(attempt).collect(),
    }
}
