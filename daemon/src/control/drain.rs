//! Taking this node out of work, and putting it back.

use std::sync::atomic::Ordering;
use std::time::Duration;

use raincheck_common::api::{Answer, RefusalCode};

use super::Controller;

impl Controller {
    pub fn set_draining(&self, draining: bool) {
        self.engine.draining.store(draining, Ordering::Relaxed);
        self.rules.apply();
    }

    pub(super) async fn drain(&self) -> Answer<String> {
        self.set_draining(true);
        while !self.is_idle() {
            if !self.engine.is_draining() {
                return Err(RefusalCode::Invalid.because("the drain was undone before the node was idle"));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok("The node is idle. It claims nothing and is not ready, but still serves.".into())
    }

    pub(super) fn undrain(&self) -> Answer<String> {
        if self.engine.leaving.is_cancelled() {
            return Err(RefusalCode::Invalid.because("the daemon is stopping"));
        }
        self.set_draining(false);
        Ok("The node is ready again.".into())
    }

    fn is_idle(&self) -> bool {
        let runtime = self.engine.runtime.load();
        self.engine.queue.is_idle()
            && self.engine.listeners.lock().is_empty()
            && runtime.packages.values().flat_map(|package| package.pools()).all(|pool| pool.active == 0)
    }
}
