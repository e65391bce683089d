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
    /// It has its body, and fails its checksum.
    pub is_altered: bool,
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
            let nth = row.get::<i64>(0)? as usize;
            match row.get(1)? {
                Some(seq) => all[nth].0.push(read(&row, seq, &claims[nth].lane)?),
                None => all[nth].1 = row.get(2)?,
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

/// For SQLite and for PostgreSQL: the items that are due in each of a batch of lanes, each after its lane's number.
/// Where more will fall due later, a row with no item in it says when.
static DUE: LazyLock<[String; 2]> = LazyLock::new(|| {
    let in_lane = "FROM unfinished WHERE phase = 0 AND queue = column2 AND target = column3";
    let due = format!("{in_lane} AND at BETWEEN column4 AND column5");
    let next = format!("(SELECT at {in_lane} AND at > column5 ORDER BY at LIMIT 1)");
    let size = "length(i.body) + coalesce(length(s.progress), 0)";
    let inline = |column| format!("CASE WHEN {size} <= {INLINE_BYTES} THEN {column} END");
    let state = ["s.attempts", "s.fence", "s.chain", "s.place", "s.cause", "s.error", "s.failed_at", size, "i.head"];
    let (body, progress) = (inline("i.body"), inline("s.progress"));
    let rest: Vec<_> = state
        .into_iter()
        .chain([&*body, &*progress])
        .chain(Header::COLUMNS.split(", "))
        .chain(["i.checksum"])
        .collect();
    let (nulls, rest) = (vec!["NULL"; rest.len()].join(", "), rest.join(", "));
    let sqlite = format!(
        "unfinished s CROSS JOIN items i
         WHERE s.seq IN (SELECT seq {due} AND +seq NOT IN unreadable ORDER BY at, seq LIMIT (SELECT max(column6) FROM wanted))
           AND i.seq == s.seq"
    );
    let postgres = format!(
        "LATERAL (SELECT * {due} ORDER BY at, seq LIMIT column6 FOR UPDATE SKIP LOCKED) s CROSS JOIN items i WHERE i.seq == s.seq"
    );
    [sqlite, postgres].map(|items| {
        format!(
            "WITH wanted AS (SELECT * FROM {{batch}})
             SELECT column1, s.seq, s.at, {rest} FROM wanted CROSS JOIN {items}
             UNION ALL SELECT column1, NULL, {next}, {nulls} FROM wanted WHERE {next} IS NOT NULL"
        )
    })
});

fn read(row: &Row, seq: i64, lane: &Lane) -> Result<Claimed> {
    let place = row.get(6)?;
    let state = State {
        attempts: row.get::<i64>(3)?.try_into().unwrap_or(0),
        fence: row.get(4)?,
        order: row.get::<Option<i64>>(5)?.map(|chain| Order { chain, place }),
        cause: row.get::<Option<&str>>(7)?.map(Into::into),
        error: read_text(row, 8)?,
        failed_at: row.get(9)?,
        progress: read_bytes(row, 13)?,
        ..State::waiting(seq, lane.clone(), row.get(2)?)
    };
    let item =
        Item { header: Header::read(seq, row, 14)?, state, head: read_bytes(row, 11)?, body: read_bytes(row, 12)? };
    let left_behind = usize::try_from(row.get::<i64>(10)?).ok().filter(|size| *size > INLINE_BYTES);
    Ok(Claimed { is_altered: left_behind.is_none() && !item.matches(row.get(18)?), item, left_behind })
}
