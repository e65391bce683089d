//! What operators can see of a requestor.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use raincheck_common::overview;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::model::{ItemId, Name, Target};

/// The part of a requestor that operators can see and stop while someone else holds it.
pub struct Badge {
    /// Unique on this node, and higher for a newer requestor.
    pub number: u64,
    pub stop: CancellationToken,
    pub doing: Mutex<Doing>,
}

pub struct Doing {
    pub is_active: bool,
    pub since: Instant,
    pub request: Option<(Target, ItemId)>,
    pub step: Option<Name>,
    pub worker_pid: Option<u32>,
    pub served: u64,
}

impl Badge {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let doing =
            Doing { is_active: false, since: Instant::now(), request: None, step: None, worker_pid: None, served: 0 };
        Self { number: NEXT.fetch_add(1, Ordering::Relaxed), stop: CancellationToken::new(), doing: Mutex::new(doing) }
    }

    pub fn rest(&self) {
        let mut doing = self.doing.lock();
        *doing = Doing { is_active: false, since: Instant::now(), request: None, step: None, ..*doing };
    }

    pub fn overview(&self) -> overview::Requestor {
        let doing = self.doing.lock();
        overview::Requestor {
            state: if doing.is_active { "active" } else { "idle" }.into(),
            seconds: doing.since.elapsed().as_secs_f64(),
            service: doing.request.as_ref().map(|(service, _)| service.name().to_owned()),
            item: doing.request.as_ref().map(|(_, item)| item.to_string()),
            step: doing.step.as_deref().map(str::to_owned),
            worker_pid: doing.worker_pid,
            served: doing.served,
            ..overview::Requestor::default()
        }
    }
}
