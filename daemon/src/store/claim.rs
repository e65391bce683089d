//! Starting the items that are due.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::connection::{Arg, Change, Row};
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
    let mut all: Vec<Taken> = claims.iter().map(|_| Taken::default()).collect();
    // In SQLite, the lanes of one statement must have the same limit.
    let mut statements: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (nth, Claim { lane, count, from }) in (0..).zip(claims) {
        // This very transaction may have made something due earlier.
        let from = tx.effects.of(lane).due.map_or(*from, |due| due.min(*from));
        let (queue, target, count) = ((&lane.queue).into(), (&lane.target.0).into(), *count as i64);
        let wanted = [Arg::Int(Some(nth)), queue, target, from.into(), now.into(), count.into()];
        statements.entry(tx.db.either(count, 0)).or_default().push(wanted);
    }
    for wanted in statements.into_values() {
        for row in tx.db.batch(tx.db.either(&DUE[0], &DUE[1]), wanted).await?.rows {
            let nth = row.get::<i64>(17)? as usize;
            match row.get(0)? {
                Some(seq) => all[nth].0.push(read(&row, seq, &claims[nth].lane)?),
                None => all[nth].1 = row.get(1)?,
            }
        }
    }
    for (claim, (claimed, next)) in claims.iter().zip(&mut all) {
        claimed.sort_by_key(|claimed| (claimed.item.state.at, claimed.item.state.seq));
        *next = claimed.last().filter(|_| claimed.len() == claim.count).map(|last| last.item.state.at).or(*next);
        for Claimed { item: Item { state, .. }, .. } in claimed {
            tx.effects.count(state, -1);
            state.start(run, now, false);
            tx.effects.count(state, 1);
        }
    }
    let sql = format!(
        "{} unfinished SET phase = 1, runner = column2, started_at = column3, attempts = attempts + 1, fence = fence + 2
         FROM {{batch}} WHERE seq == column1",
        tx.db.update()
    );
    let seqs = all.iter().flat_map(|(claimed, _)| claimed).map(|claimed| claimed.item.state.seq);
    tx.db.write(Change::to("unfinished", &sql), seqs.map(|seq| [seq.into(), run.into(), now.into()]).collect()).await?;
    Ok(all)
}

/// For SQLite and for PostgreSQL: the items that are due in each of a batch of lanes. Where more will fall due later,
/// a row with no item in it says when. The last column is the lane's number.
static DUE: LazyLock<[String; 2]> = LazyLock::new(|| {
    let in_lane = "FROM unfinished WHERE phase = 0 AND queue = column2 AND target = column3";
    let due = format!("{in_lane} AND at BETWEEN column4 AND column5 ORDER BY at, seq");
    let next = format!("(SELECT at {in_lane} AND at > column5 ORDER BY at LIMIT 1)");
    let size = "length(i.body) + coalesce(length(s.progress), 0)";
    [
        format!("unfinished s CROSS JOIN items i WHERE s.seq IN (SELECT seq {due} LIMIT (SELECT max(column6) FROM wanted)) AND"),
        format!("LATERAL (SELECT * {due} LIMIT column6 FOR UPDATE SKIP LOCKED) s CROSS JOIN items i WHERE"),
    ]
    .map(|taken| {
        format!(
            "WITH wanted AS (SELECT * FROM {{batch}})
             SELECT s.seq, s.at, s.attempts, s.fence, s.chain, s.place, s.cause, s.error, s.failed_at, {size}, i.head,
                    CASE WHEN {size} <= {INLINE_BYTES} THEN i.body END,
                    CASE WHEN {size} <= {INLINE_BYTES} THEN s.progress END, {}, column1
             FROM wanted CROSS JOIN {taken} i.seq == s.seq
             UNION ALL SELECT NULL, {next}{}, column1 FROM wanted WHERE {next} IS NOT NULL",
            Header::COLUMNS,
            ", NULL".repeat(15)
        )
    })
});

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
