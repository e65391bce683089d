//! Reading items.

use super::connection::Row;
use super::item::read_id;
use super::{Header, Item, Phase, Result, State, Store, Stored};

/// In a list, progress past this size is left out.
const LISTED_BYTES: usize = 16 << 10;

impl Store {
    /// Those that exist, in no order, without their requests.
    pub async fn list(&self, seqs: &[i64]) -> Result<Vec<Stored>> {
        self.read_abridged(seqs, "NULL, NULL").await
    }

    /// As [`Self::list`], with each request's head.
    pub async fn peek_abridged(&self, seqs: &[i64]) -> Result<Vec<Stored>> {
        self.read_abridged(seqs, "i.head, NULL").await
    }

    async fn read_abridged(&self, seqs: &[i64], request: &str) -> Result<Vec<Stored>> {
        let long = format!("coalesce(length(s.progress), 0) > {LISTED_BYTES}");
        self.read(seqs, &format!("CASE WHEN NOT {long} THEN s.progress END"), request, &long).await
    }

    /// With the request's head, but not its body.
    pub async fn peek(&self, seq: i64) -> Result<Option<Stored>> {
        Ok(self.read(&[seq], "s.progress", "i.head, NULL", "false").await?.pop())
    }

    pub async fn load(&self, seq: i64) -> Result<Option<Stored>> {
        Ok(self.read(&[seq], "s.progress", "i.head, i.body", "false").await?.pop())
    }

    /// Whole items, in no order: those of `seqs` from the start that come to about `bytes`. Also gives how many of
    /// `seqs` that got through.
    pub async fn load_some(&self, seqs: &[i64], bytes: i64) -> Result<(usize, Vec<Stored>)> {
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
        Ok((taken, self.read(&seqs[..taken], "s.progress", "i.head, i.body", "false").await?))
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
        let rows =
            self.readers.connection().await?.batch(&sql, seqs.iter().map(|seq| [(*seq).into()]).collect()).await?.rows;
        let read = |row: &Row| {
            let blocked_by = row.get::<Option<i64>>(24)?.map(|seq| read_id(seq, row.get(25)?)).transpose()?;
            Ok(Stored { item: Item::read(row)?, blocked_by, abridged: row.get::<i64>(23)? == 1 })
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
