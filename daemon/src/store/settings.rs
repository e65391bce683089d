//! What operators have set, and the record of who did.

use std::collections::BTreeMap;

use raincheck_common::change::AuditEntry;
use raincheck_common::text::visible;

use super::clock::STEP;
use super::connection::NOW;
use super::{Effects, Item, Result, Store};
use crate::model::{Millis, time};

/// The audit log keeps this many entries, the newest.
const AUDIT_ENTRIES: i64 = 100_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub value: String,
    pub at: Millis,
}

const SET: &str = "INSERT INTO settings VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET value = $2, at = $3";

impl Store {
    pub async fn settings(&self) -> Result<BTreeMap<String, Setting>> {
        let rows = self.housekeepers.fetch("SELECT name, value, at FROM settings", &[]).await?;
        rows.iter().map(|row| Ok((row.get(0)?, Setting { value: row.get(1)?, at: row.get(2)? }))).collect()
    }

    pub async fn set(&self, name: &str, value: &str) -> Result<()> {
        self.keep_house(SET, &[name.into(), value.into(), self.clock.now().into()]).await.map(drop)
    }

    /// Removes the settings whose names start with `prefix` and that were set before `before`.
    pub async fn unset(&self, prefix: &str, before: Millis) -> Result<()> {
        let sql = "DELETE FROM settings WHERE substr(name, 1, length($1)) = $1 AND at < $2";
        self.keep_house(sql, &[prefix.into(), before.into()]).await.map(drop)
    }

    /// Of all the nodes that call this for one name and time, one gets `true`, and only its item is stored. A turn that
    /// was taken while the clock was ahead keeps back no other time.
    pub async fn take_turn(&self, name: &str, at: Millis, item: Option<&Item>) -> Result<(bool, Effects)> {
        self.transact(async |tx| {
            let now = tx.db.either(NOW[0], NOW[1]);
            let sql = format!("{SET} WHERE settings.at < $3 OR (settings.at > $3 AND settings.at > {now} + {STEP})");
            let won = tx.db.execute(&sql, &[name.into(), "".into(), at.into()]).await? == 1;
            if let Some(item) = item.filter(|_| won) {
                tx.effects.arrive(&item.state);
                tx.insert(&[item]).await?;
                tx.put(&[&item.state]).await?;
            }
            Ok(won)
        })
        .await
    }

    pub async fn record(&self, entry: &AuditEntry) -> Result<()> {
        let [who, node, action, target] =
            [&entry.who, &entry.node, &entry.action, &entry.target].map(|text| visible(text));
        let args =
            [entry.at.timestamp_millis().into(), (*who).into(), (*node).into(), (*action).into(), (*target).into()];
        self.keep_house("INSERT INTO audit (at, who, node, action, target) VALUES ($1, $2, $3, $4, $5)", &args)
            .await
            .map(drop)
    }

    /// Newest first.
    pub async fn audit(&self, limit: i64) -> Result<Vec<AuditEntry>> {
        let sql = "SELECT at, who, node, action, target FROM audit ORDER BY id DESC LIMIT $1";
        let read = |row: &super::connection::Row| {
            Ok(AuditEntry {
                at: time(row.get(0)?),
                who: row.get(1)?,
                node: row.get(2)?,
                action: row.get(3)?,
                target: row.get(4)?,
            })
        };
        self.readers.fetch(sql, &[limit.into()]).await?.iter().map(read).collect()
    }

    pub async fn trim_audit(&self) -> Result<()> {
        let sql = "DELETE FROM audit WHERE id <= (SELECT max(id) FROM audit) - $1";
        self.keep_house(sql, &[AUDIT_ENTRIES.into()]).await.map(drop)
    }
}
