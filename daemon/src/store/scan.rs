//! Finding the items that match a filter.

use raincheck_common::item::Status;
use raincheck_common::select::Filter;
use raincheck_common::text::visible;

use super::connection::{Arg, Connection};
use super::item::reason_number;
use super::{Result, Store};
use crate::model::{Millis, Minter, Target, TargetKind};

/// One scan looks at no more rows than this in each table, so it is short, can be given up, and holds no snapshot long.
const WINDOW: usize = 50_000;
/// The same for the index of ordering keys, which is much quicker to read.
const KEYED_WINDOW: usize = 250_000;
/// The same for the items of one key, each of which is then looked up.
const KEY_WINDOW: usize = 5000;
/// An item's time and the time in its sequence number differ by more than [`IN_STEP`]. It must be written just as it is
/// in the index `items_out_of_step`.
const OUT_OF_STEP: &str = "(seq >> 21) + 1577836800000 - created_at NOT BETWEEN -1000 AND 1000";
const IN_STEP: Millis = 1000;
const IN_SPAN: &str = "s.seq BETWEEN $1 AND $2";

#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    pub filter: &'a Filter,
    /// Whether `search` may look in bodies and in errors, which quote results, or only in causes.
    pub search_bodies: bool,
    /// Only items past this one.
    pub after: Option<i64>,
    pub oldest_first: bool,
    pub limit: usize,
}

#[derive(Debug)]
pub struct Scan {
    pub seqs: Vec<i64>,
    /// The `after` that goes on from here, if there may be more.
    pub next: Option<i64>,
}

impl Store {
    pub async fn scan(&self, query: Query<'_>) -> Result<Scan> {
        let mut db = self.readers.connection().await?;
        let (sources, sqlite) = (sources(query.filter.status), db.either(true, false));
        let conditions = Conditions::new(query, &db);
        let mut span = Span::of(query, &mut db).await?;
        let end = span.end();
        if query.filter.key.is_some() {
            span.cut(&mut db, &keyed(sqlite), KEYED_WINDOW).await?;
        } else if !conditions.sql.is_empty() {
            for source in sources {
                span.cut(&mut db, source, WINDOW).await?;
            }
        }
        let worth_reading = match &query.filter.key {
            Some(key) => span.around_key(&mut db, key).await?,
            None => Some(span),
        };
        let mut seqs = Vec::new();
        if let Some(part) = worth_reading {
            let order = format!("ORDER BY seq {} LIMIT $3", span.direction());
            let of = |source: &&str| {
                format!("SELECT * FROM (SELECT s.seq FROM {source} AND {IN_SPAN} {} {order}) AS part", conditions.sql)
            };
            // One statement, so that an item on its way from one table to the other is seen exactly once.
            let sql = format!("{} {order}", sources.iter().map(of).collect::<Vec<_>>().join(" UNION ALL "));
            let fixed = [part.low.into(), part.high.into(), (query.limit as i64).into()];
            let args: Vec<_> = fixed.into_iter().chain(conditions.values.iter().map(Value::arg)).collect();
            seqs = db.fetch(&sql, &args).await?.iter().map(|row| row.get(0)).collect::<Result<_>>()?;
        }
        let next =
            if seqs.len() == query.limit { seqs.last().copied() } else { Some(span.end()).filter(|at| *at != end) };
        Ok(Scan { seqs, next })
    }
}

/// The sequence numbers that a scan looks through, with both ends.
#[derive(Clone, Copy)]
struct Span {
    low: i64,
    high: i64,
    oldest_first: bool,
}

impl Span {
    /// All that is left to look through. A sequence number holds a time, so only a few items that were accepted within
    /// the filter's times are outside the numbers for those times, and an index has these.
    async fn of(query: Query<'_>, db: &mut Connection) -> Result<Self> {
        let Query { filter, after, oldest_first, .. } = query;
        let [since, until] = [filter.since, filter.until].map(|at| at.map(|at| at.timestamp_millis()));
        let mut low = since.map_or(i64::MIN, |at| Minter::first_at(at - IN_STEP));
        let mut high = until.map_or(i64::MAX, |at| Minter::first_at(at + IN_STEP));
        if since.or(until).is_some() {
            // With `+ 0`, neither database looks for these at the ends of the primary key.
            let sql = format!(
                "SELECT min(seq + 0), max(seq + 0) FROM items WHERE {OUT_OF_STEP} AND created_at >= $1 AND created_at < $2"
            );
            for row in db.fetch(&sql, &[since.unwrap_or(i64::MIN).into(), until.unwrap_or(i64::MAX).into()]).await? {
                low = row.get::<Option<i64>>(0)?.map_or(low, |seq| seq.min(low));
                high = row.get::<Option<i64>>(1)?.map_or(high, |seq| seq.max(high));
            }
        }
        match after {
            Some(after) if oldest_first => low = low.max(after.saturating_add(1)),
            Some(after) => high = high.min(after.saturating_sub(1)),
            None => {}
        }
        Ok(Self { low, high, oldest_first })
    }

    fn direction(self) -> &'static str {
        if self.oldest_first { "ASC" } else { "DESC" }
    }

    fn end(self) -> i64 {
        if self.oldest_first { self.high } else { self.low }
    }

    fn end_at(&mut self, seq: i64) {
        *(if self.oldest_first { &mut self.high } else { &mut self.low }) = seq;
    }

    /// Ends it sooner if it has more than so many rows of `source`.
    async fn cut(&mut self, db: &mut Connection, source: &str, rows: usize) -> Result<()> {
        let sql =
            format!("SELECT seq FROM {source} AND {IN_SPAN} ORDER BY seq {} LIMIT 1 OFFSET {rows}", self.direction());
        if let Some(row) = db.fetch(&sql, &[self.low.into(), self.high.into()]).await?.pop() {
            self.end_at(row.get(0)?);
        }
        Ok(())
    }

    /// Ends it sooner if it has very many items with this key. Gives the part of it that has them, if any.
    async fn around_key(&mut self, db: &mut Connection, key: &str) -> Result<Option<Self>> {
        let found =
            format!("{} ORDER BY seq {} LIMIT {KEY_WINDOW}", with_key(db.either(true, false), "$3"), self.direction());
        let sql = format!("SELECT count(*), min(seq), max(seq) FROM ({found}) AS found HAVING count(*) > 0");
        let args = [self.low.into(), self.high.into(), key.as_bytes().into()];
        let Some(row) = db.fetch(&sql, &args).await?.pop() else { return Ok(None) };
        let part = Self { low: row.get(1)?, high: row.get(2)?, ..*self };
        if row.get::<i64>(0)? == KEY_WINDOW as i64 {
            self.end_at(part.end());
        }
        Ok(Some(part))
    }
}

fn keyed(sqlite: bool) -> String {
    format!("items s {} WHERE s.order_key IS NOT NULL", if sqlite { "INDEXED BY items_keyed" } else { "" })
}

fn with_key(sqlite: bool, key: &str) -> String {
    format!("SELECT seq FROM {} AND {IN_SPAN} AND s.order_key = {key}", keyed(sqlite))
}

fn sources(status: Option<Status>) -> &'static [&'static str] {
    match status {
        None => &["unfinished s WHERE true", "finished s WHERE true"],
        Some(Status::Running) => &["unfinished s WHERE s.phase = 1"],
        Some(Status::Broken) => &["unfinished s WHERE s.phase = 3"],
        Some(Status::Scheduled) => &["unfinished s WHERE true"],
        Some(Status::Succeeded | Status::Cancelled) => &["finished s WHERE true"],
    }
}

enum Value {
    Int(Millis),
    Text(String),
    Bytes(Vec<u8>),
}

impl Value {
    /// Names and causes are stored with their control characters written out.
    fn text(text: &str) -> Self {
        Self::Text(visible(text).into_owned())
    }

    fn arg(&self) -> Arg<'_> {
        match self {
            Self::Int(number) => (*number).into(),
            Self::Text(text) => text.as_str().into(),
            Self::Bytes(bytes) => bytes.as_slice().into(),
        }
    }
}

/// A filter as SQL. `|| ''` and `+ 0` keep the planner on the scan by sequence number or key, which is what is bounded.
#[derive(Default)]
struct Conditions {
    sql: String,
    values: Vec<Value>,
}

impl Conditions {
    fn new(query: Query<'_>, db: &Connection) -> Self {
        let (filter, sqlite) = (query.filter, db.either(true, false));
        let mut conditions = Self::default();
        conditions.sql += match filter.status {
            Some(Status::Scheduled) => " AND s.phase + 0 IN (0, 2)",
            Some(Status::Succeeded) => " AND s.phase = 4",
            Some(Status::Cancelled) => " AND s.phase = 5",
            _ => "",
        };
        let target = |kind, name: &Option<String>| name.as_ref().map(|name| Value::text(&Target::new(kind, name).0));
        let of_item = |condition: &str| format!("(SELECT {condition} FROM items i WHERE i.seq = s.seq)");
        let in_cause =
            if sqlite { "instr(lower(s.cause), lower(?)) > 0" } else { "strpos(lower(s.cause), lower(?)) > 0" };
        // Both ignore the case of ASCII letters only.
        let contains = |column| match sqlite {
            true => format!("instr(CAST(lower({column}) AS BLOB), ?) > 0"),
            false => format!("strpos(lower(encode({column}, 'escape') COLLATE \"C\"), encode(?, 'escape')) > 0"),
        };
        conditions.add("s.queue || '' = ?", filter.queue.as_deref().map(Value::text));
        conditions.add("s.target || '' = ?", target(TargetKind::Service, &filter.service));
        conditions.add("s.target || '' = ?", target(TargetKind::Connector, &filter.connector));
        conditions.add("s.cause || '' = ?", filter.exact_cause.as_deref().map(Value::text));
        conditions.add(in_cause, filter.cause.as_deref().map(Value::text));
        conditions.add("s.reason = ?", filter.reason.and_then(reason_number).map(Value::Int));
        let has_key = format!("s.seq {}", db.among(&with_key(sqlite, "?")));
        conditions.add(&has_key, filter.key.clone().map(|key| Value::Bytes(key.into_bytes())));
        conditions.add(&of_item("i.created_at >= ?"), filter.since.map(|at| Value::Int(at.timestamp_millis())));
        conditions.add(&of_item("i.created_at < ?"), filter.until.map(|at| Value::Int(at.timestamp_millis())));
        if query.search_bodies {
            let text = filter.search.as_ref().map(|text| Value::Bytes(text.to_ascii_lowercase().into_bytes()));
            conditions.add(&format!("({} OR {})", contains("s.error"), of_item(&contains("i.body"))), text);
        } else {
            conditions.add(in_cause, filter.search.as_deref().map(Value::text));
        }
        conditions
    }

    fn add(&mut self, condition: &str, value: Option<Value>) {
        let Some(value) = value else { return };
        self.values.push(value);
        self.sql += &format!(" AND {}", condition.replace('?', &format!("${}", self.values.len() + 3)));
    }
}
