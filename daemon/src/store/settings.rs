//! What operators have set, and the record of who did.

use std::collections::BTreeMap;

use raincheck_common::change::AuditEntry;
use raincheck_common::text::visible;

use super::sql::{FromRow, Pool, Row};
use super::{Change, Changes, Effects, Result, STEP, Store, StoredItem, Transaction};
use crate::model::{Millis, time};

/// The audit log keeps this many entries, the newest.
const AUDIT_ENTRIES: i64 = 100_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub value: String,
    pub at: Millis,
}

/// Who makes a scheduled run.
#[derive(Debug)]
pub enum Turn {
    Ours(Effects),
    AlreadyTaken,
}

impl FromRow for AuditEntry {
    fn take(row: &mut Row) -> Result<Self> {
        let (at, (who, node), (action, target)) = row.take()?;
        Ok(Self { at: time(at), who, node, action, target })
    }
}

impl Store {
    pub async fn settings(&self) -> Result<BTreeMap<String, Setting>> {
        let rows = self.database.read(Pool::Housekeepers, "read_settings", &[]).await?;
        Ok(rows.into_iter().map(|(name, value, at)| (name, Setting { value, at })).collect())
    }

    pub async fn set(&self, name: &str, value: &str) -> Result<()> {
        self.database
            .execute::<()>("set_setting", &[name.into(), value.into(), self.clock.now().into()])
            .await
            .map(drop)
    }

    /// Removes the settings whose names start with `prefix` and that were set before `before`.
    pub async fn unset(&self, prefix: &str, before: Millis) -> Result<()> {
        self.database.execute::<()>("delete_settings", &[prefix.into(), before.into()]).await.map(drop)
    }

    /// Of all the nodes that call this for one name and time, one gets the turn, and only its item is stored.
    pub async fn take_turn(&self, name: &str, at: Millis, item: Option<&StoredItem>) -> Result<Turn> {
        let mut tx = self.begin().await?;
        let is_ours = !tx.run::<()>("take_turn", &[name.into(), at.into(), STEP.into()]).await?.is_empty();
        let requests: Vec<_> = item.filter(|_| is_ours).into_iter().collect();
        let states = requests.iter().map(|item| Change::add(&item.state)).collect();
        let written = tx.commit(&Changes { requests, states, ..Changes::default() }).await?;
        Ok(if is_ours { Turn::Ours(written.effects) } else { Turn::AlreadyTaken })
    }

    pub async fn record(&self, entry: &AuditEntry) -> Result<()> {
        let [who, node, action, target] =
            [&entry.who, &entry.node, &entry.action, &entry.target].map(|text| visible(text));
        let args =
            [entry.at.timestamp_millis().into(), (*who).into(), (*node).into(), (*action).into(), (*target).into()];
        self.database.execute::<()>("add_audit_entry", &args).await.map(drop)
    }

    /// Returns the newest first.
    pub async fn audit(&self, limit: i64) -> Result<Vec<AuditEntry>> {
        self.database.read(Pool::Readers, "read_audit", &[limit.into()]).await
    }

    pub async fn trim_audit(&self) -> Result<()> {
        self.database.execute::<()>("trim_audit", &[AUDIT_ENTRIES.into()]).await.map(drop)
    }
}
