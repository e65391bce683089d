//! Reading items.

use super::connection::Row;
use super::damage::unless_damaged;
use super::item::read_id;
use super::{Header, Item, Phase, Result, State, Store, Stored};

/// In a list, progress past this size is left out.
const LISTED_BYTES: usize = 16 << 10;

const NO_REQUEST: &str = "NULL, NULL, NULL";
const HEAD: &str = "i.head, NULL, NULL";
const REQUEST: &str = "i.head, i.body, i.checksum";

/// What [`Store::load_some`] got through.
pub struct Loaded {
    /// How many of the items that were asked for, from the start.
    pub taken: usize,
    /// In no order.
    pub found: Vec<Stored>,
    pub unreadable: Option<i64>,
}

impl Store {
    /// Those that exist and can be read, in no order, without their requests.
    pub async fn list(&self, seqs: &[i64]) -> Result<Vec<Stored>> {
        if let Some(all) = unless_damaged(self.read_abridged(seqs, NO_REQUEST).await)? {
            return Ok(all);
        }
        let mut readable = Vec::new();
        for seq in seqs {
            readable.extend(unless_damaged(self.read_abridged(&[*seq], NO_REQUEST).await)?.into_iter().flatten());
        }
        Ok(readable)
    }

    /// As [`Self::list`], with each request's head. It fails if any cannot be read.
    pub async fn peek_abridged(&self, seqs: &[i64]) -> Result<Vec<Stored>> {
        self.read_abridged(seqs, HEAD).await
    }

    async fn read_abridged(&self, seqs: &[i64], request: &str) -> Result<Vec<Stored>> {
        let long = format!("coalesce(length(s.progress), 0) > {LISTED_BYTES}");
        self.read(seqs, &format!("CASE WHEN NOT {long} THEN s.progress END"), request, &long).await
    }

    /// With the request's head, but not its body.
    pub async fn peek(&self, seq: i64) -> Result<Option<Stored>> {
        Ok(self.read(&[seq], "s.progress", HEAD, "false").await?.pop())
    }

    pub async fn load(&self, seq: i64) -> Result<Option<Stored>> {
        Ok(self.read(&[seq], "s.progress", REQUEST, "false").await?.pop())
    }

    /// Whole items: those of `seqs` from the start that come to about `bytes`, or up to one that cannot be read.
    pub async fn load_some(&self, mut seqs: &[i64], bytes: i64) -> Result<Loaded> {
        loop {
            match unless_damaged(self.load_first(seqs, bytes).await)? {
                Some(loaded) => return Ok(loaded),
                None if seqs.len() > 1 => seqs = &seqs[..seqs.len() / 2],
                None => return Ok(Loaded { taken: seqs.len(), found: Vec::new(), unreadable: seqs.first().copied() }),
            }
        }
    }

    async fn load_first(&self, seqs: &[i64], bytes: i64) -> Result<Loaded> {
        let sql =
            "SELECT CAST(coalesce(length(i.body), 0) + coalesce(length(u.progress), length(f.progress), 0) AS BIGINT)
                   FROM {batch} LEFT JOIN items i ON i.seq == column1
                   LEFT JOIN unfinished u ON u.seq == column1 LEFT JOIN finished f ON f.seq == column1";
        let sizes =
            self.readers.connection().await?.batch(sql, seqs.iter().map(|seq| [(*seq).into()]).collect()).await?.rows;
        let mut room = bytes;
        let fits = |row: &&Row| {
            let had_room = room > 0;
            room -= row.get::<i64>(0).unwrap_or(0);
            had_room
        };
        let taken = sizes.iter().take_while(fits).count();
        Ok(Loaded { taken, found: self.read(&seqs[..taken], "s.progress", REQUEST, "false").await?, unreadable: None })
    }

    async fn read(&self, seqs: &[i64], progress: &str, request: &str, abridged: &str) -> Result<Vec<Stored>> {
        let first_of_chain = "(SELECT seq FROM unfinished WHERE chain = s.chain ORDER BY place, seq LIMIT 1)";
        let part = |table| {
            format!(
                "SELECT {}, {progress}, {}, {request}, CAST(CASE WHEN {abridged} THEN 1 ELSE 0 END AS BIGINT),
                        CASE WHEN s.phase = 2 THEN {first_of_chain} END,
                        CASE WHEN s.phase = 2 THEN (SELECT secret FROM items WHERE seq = {first_of_chain}) END
                 FROM wanted CROSS JOIN {table} s CROSS JOIN items i WHERE s.seq == column1 AND i.seq == s.seq",
                State::COLUMNS,
                Header::COLUMNS,
            )
        };
        let sql =
            format!("WITH wanted AS (SELECT * FROM {{batch}}) {} UNION ALL {}", part("unfinished"), part("finished"));
        let ran = self.readers.connection().await?.batch(&sql, seqs.iter().map(|seq| [(*seq).into()]).collect()).await;
        let rows = ran.inspect_err(|error| self.note_damage(error))?.rows;
        let read = |row: &Row| {
            let (item, abridged) = (Item::read(row)?, row.get::<i64>(25)? == 1);
            let blocked_by = row.get::<Option<i64>>(26)?.map(|seq| read_id(seq, row.get(27)?)).transpose()?;
            Ok(Stored { is_altered: !item.matches(row.get(24)?), item, blocked_by, abridged })
        };
        rows.iter().map(read).collect()
    }

    /// Those that are still scheduled or running.
    pub async fn still_pending(&self, seqs: &[i64]) -> Result<Vec<i64>> {
        let sql = format!(
            "SELECT s.seq FROM {{batch}} CROSS JOIN unfinished s WHERE s.seq == column1 AND s.phase < {}",
            Phase::Broken as i64
        );
        let rows =
            self.readers.connection().await?.batch(&sql, seqs.iter().map(|seq| [(*seq).into()]).collect()).await?.rows;
        rows.iter().map(|row| row.get(0)).collect()
    }
}
