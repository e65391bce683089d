//! What every part of a running daemon shares.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::runtime::Runtime;
use crate::model::Name;
use crate::queue::Queue;

pub struct Engine {
    pub runtime: ArcSwap<Runtime>,
    pub queue: Arc<Queue>,
    pub paused_queues: ArcSwap<HashSet<Name>>,
    /// Not ready, and claiming nothing, but still serving.
    pub draining: AtomicBool,
    /// The daemon has been told to stop, and is letting its attempts finish.
    pub leaving: CancellationToken,
    /// When their time is up.
    pub stop_by: OnceLock<Instant>,
    /// The last stage of that: connections are closed as soon as they are done.
    pub stopping: CancellationToken,
    /// Connections and message listeners, which a shutdown waits for.
    pub tasks: TaskTracker,
    /// The message listeners that are reading, or have tried to and failed.
    pub listeners: Mutex<HashMap<Name, Listening>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Listening {
    Connected,
    Down(String),
}

impl Engine {
    pub fn new(runtime: Runtime, queue: Arc<Queue>) -> Arc<Self> {
        Arc::new(Self {
            runtime: ArcSwap::from_pointee(runtime),
            queue,
            paused_queues: ArcSwap::default(),
            draining: AtomicBool::new(false),
            leaving: CancellationToken::new(),
            stop_by: OnceLock::new(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
            listeners: Mutex::default(),
        })
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(std::sync::atomic::Ordering::Relaxed)
    }
}
