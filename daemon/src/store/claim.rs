//! Starting the items that are due.

use super::connection::{Change, Row};
use super::item::{read_bytes, read_text};
use super::transaction::Transaction;
use super::{Header, Item, Order, Result, State};
use crate::model::{Lane, Millis};

/// A claim brings an item's bytes with it up to this size. A longer one is read when there is memory for it.
const INLINE_BYTES: usize = 64 << 10;

/// Asks for the items of a lane that have been due longest.
#[derive(Clone, Debug)]
pub struct Claim {
    pub lane: Lane,
    pub count: usize,
    /// Nothing is known to be due before this. It spares PostgreSQL a walk over rows that vacuum has yet to remove.
    pub from: Millis,
}

#[derive(Debug)]
pub struct Claimed {
    pub item: Item,
    /// If set, the body and progress were left behind, and come to this many bytes.
    pub left_behind: Option<usize>,
}

/// What a claim took, and a time before which nothing more in its lane is due.
pub type Taken = (Vec<Claimed>, Option<Millis>);

pub(super) async fn claim(tx: &mut Transaction, claims: &[Claim], run: i64, now: Millis) -> Result<Vec<Taken>> {
    let mut all = Vec::with_capacity(claims.len());
    for claim in claims {
        let (mut claimed, next) = read_due(tx, claim, now).await?;
        for Claimed { item: Item { state, .. }, .. } in &mut claimed {
            tx.effects.count(state, -1);
            state.start(run, now, false);
            tx.effects.count(state, 1);
        }
        all.push((claimed, next));
    }
    let sql = format!(
        "{} unfinished SET phase = 1, runner = column2, started_at = column3, attempts = attempts + 1, fence = fence + 2
         FROM {{batch}} WHERE seq = column1",
        tx.db.update()
    );
    let seqs = all.iter().flat_map(|(claimed, _)| claimed).map(|claimed| claimed.item.state.seq);
    tx.db.write(Change::to("unfinished", &sql), seqs.map(|seq| [seq.into(), run.into(), now.into()]).collect()).await?;
    Ok(all)
}

async fn read_due(tx: &mut Transaction, claim: &Claim, now: Millis) -> Result<Taken> {
    let size = "length(i.body) + coalesce(length(s.progress), 0)";
    let in_lane = "s.phase = 0 AND s.queue = $1 AND s.target = $2";
    // With a bare parameter as its limit, SQLite would compile the statement again for each claim.
    let due = format!(
        "SELECT s.seq, s.at, s.attempts, s.fence, s.chain, s.place, s.cause, s.error, s.failed_at, {size}, i.head,
                CASE WHEN {size} <= {INLINE_BYTES} THEN i.body END, CASE WHEN {size} <= {INLINE_BYTES} THEN s.progress END, {}
         FROM unfinished s CROSS JOIN items i WHERE i.seq = s.seq AND {in_lane} AND s.at BETWEEN $3 AND $4
         ORDER BY s.at, s.seq LIMIT $5 + 0",
        Header::COLUMNS,
    );
    // One more row, with no item in it, says when the next falls due.
    let next = format!("SELECT NULL, min(at){} FROM unfinished s WHERE {in_lane} AND s.at > $4", ", NULL".repeat(15));
    let sql = match tx.db.either(true, false) {
        true => format!("{due}; {next}"),
        false => format!("SELECT * FROM ({due} FOR UPDATE OF s SKIP LOCKED) AS due UNION ALL {next}"),
    };
    let Claim { lane, count, from } = claim;
    // This very transaction may have made something due earlier.
    let from = tx.effects.of(lane).due.map_or(*from, |due| due.min(*from));
    let args = [(&lane.queue).into(), (&lane.target.0).into(), from.into(), now.into(), (*count as i64).into()];
    let (mut claimed, mut next) = (Vec::new(), None);
    for row in tx.db.fetch(&sql, &args).await? {
        match row.get(0)? {
            Some(seq) => claimed.push(read(&row, seq, lane)?),
            None => next = row.get(1)?,
        }
    }
    let last = claimed.iter().map(|claimed| claimed.item.state.at).max().filter(|_| claimed.len() == *count);
    Ok((claimed, last.or(next)))
}

fn read(row: &Row, seq: i64, lane: &Lane) -> Result<Claimed> {
    let place = row.get(5)?;
    let state = State {
        attempts: row.get::<i64>(2)?.try_into().unwrap_or(0),
        fence: row.get(3)?,
        order: row.get::<Option<i64>>(4)?.map(|chain| Order { chain, place }),
        cause: row.get::<Option<&str>>(6)?.map(Into::into),
        error: read_text(row, 7)?,
        failed_at: row.get(8)?,
        progress: read_bytes(row, 12)?,
        ..State::waiting(seq, lane.clone(), row.get(1)?)
    };
    let item =
        Item { header: Header::read(seq, row, 13)?, state, head: read_bytes(row, 10)?, body: read_bytes(row, 11)? };
    Ok(Claimed { item, left_behind: usize::try_from(row.get::<i64>(9)?).ok().filter(|size| *size > INLINE_BYTES) })
}
