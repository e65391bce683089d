//! Faults that are over, but that an operator should hear of. They are stored, so every node and the next start know.

use std::time::Duration;

use super::{Result, Store};
use crate::model::millis;

/// How long one is shown.
pub const REMEMBERED: Duration = Duration::from_mins(15);

const HALTED: &str = "halted";

/// Only the latest of each kind is kept. The names are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Incident {
    Disk,
    Files,
    Failover,
    Clock,
    FrozenNode,
    Crashes,
}

impl Incident {
    const ALL: [Self; 6] = [Self::Disk, Self::Files, Self::Failover, Self::Clock, Self::FrozenNode, Self::Crashes];

    fn setting(self) -> String {
        format!("incident/{self:?}")
    }
}

impl Store {
    /// If it cannot be stored, it is at least in the log.
    pub async fn report(&self, incident: Incident, text: &str) {
        if self.set(&incident.setting(), text).await.is_err() {
            tracing::warn!("{text}");
        }
    }

    /// For an incident that is about to stop the daemon.
    pub(super) async fn report_halt(&self, incident: Incident, text: &str) {
        _ = self.set(HALTED, &self.run.to_string()).await;
        self.report(incident, text).await;
    }

    /// The latest start that an incident stopped.
    pub async fn halted_run(&self) -> Result<Option<i64>> {
        Ok(self.settings().await?.get(HALTED).and_then(|setting| setting.value.parse().ok()))
    }

    pub async fn incidents(&self) -> Result<Vec<(Incident, String)>> {
        let (mut settings, now) = (self.settings().await?, self.clock.now());
        let recent = |incident: Incident| {
            let setting = settings.remove(&incident.setting())?;
            ((now - setting.at).abs() < millis(REMEMBERED)).then_some((incident, setting.value))
        };
        Ok(Incident::ALL.into_iter().filter_map(recent).collect())
    }
}
