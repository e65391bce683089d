//! Telling the log of each warning as it comes and goes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use raincheck_common::overview::{Level, Warning, WarningCode};
use raincheck_common::text::visible;

/// The warnings that the log has told of, each with when it was last seen.
#[derive(Default)]
pub struct Logged(HashMap<(WarningCode, String), Instant>);

impl Logged {
    /// A warning must stay away this long to have cleared, so that one that flickers does not flood the log.
    const CLEAR: Duration = Duration::from_secs(30);

    pub fn update(&mut self, warnings: &[Warning]) {
        for Warning { level, code, target, text, .. } in warnings {
            let is_new = self.0.insert((*code, target.clone()), Instant::now()).is_none();
            match level {
                Level::Critical if is_new => tracing::error!(%code, "{}: {}", visible(target), visible(text)),
                Level::Warning if is_new => tracing::warn!(%code, "{}: {}", visible(target), visible(text)),
                _ => {}
            }
        }
        for ((code, target), _) in self.0.extract_if(|_, seen| seen.elapsed() > Self::CLEAR) {
            tracing::info!(%code, "{}: the warning has cleared", visible(&target));
        }
    }
}
