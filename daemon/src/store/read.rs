//! Finding and reading items.

use raincheck_common::item::Status;
use raincheck_common::select::Filter;
use raincheck_common::text::visible;

use super::connection::{Arg, Row};
use super::item::{read_id, reason_number};
use super::{Header, Item, Phase, Result, State, Store, Stored};
use crate::model::{Millis, Target, TargetKind};

/// One scan looks at no more rows than this in each table, so it is short, can be given up, and holds no snapshot long.
const WINDOW: i64 = 50_000;
/// In a list, progress past this size is left out.
const LISTED_BYTES: usize = 16 << 10;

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
        let (beyond, within, direction) = if query.oldest_first { (">", "<=", "ASC") } else { ("<", ">=", "DESC") };
        let (start, end) = if query.oldest_first { (i64::MIN, i64::MAX) } else { (i64::MAX, i64::MIN) };
        let after = query.after.unwrap_or(start);
        let sources = sources(query.filter.status);
        let conditions = Conditions::new(query, self.readers.either(true, false));
        let mut db = self.readers.connection().await?;
        let mut edge = end;
        for source in sources.iter().filter(|_| !conditions.sql.is_empty()) {
            let sql = format!(
                "SELECT seq FROM {source} AND seq {beyond} $1 ORDER BY seq {direction} LIMIT 1 OFFSET {WINDOW}"
            );
            if let Some(row) = db.fetch(&sql, &[after.into()]).await?.pop() {
                edge = if query.oldest_first { edge.min(row.get(0)?) } else { edge.max(row.get(0)?) };
            }
        }
        let part = |source: &&str| {
            format!(
                "SELECT * FROM (SELECT s.seq FROM {source} AND s.seq {beyond} $1 AND s.seq {within} $2 {}
                                ORDER BY s.seq {direction} LIMIT $3) AS part",
                conditions.sql
            )
        };
        // One statement, so that an item on its way from one table to the other is seen exactly once.
        let parts: Vec<_> = sources.iter().map(part).collect();
        let sql = format!("{} ORDER BY seq {direction} LIMIT $3", parts.join(" UNION ALL "));
        let fixed = [after.into(), edge.into(), (query.limit as i64).into()];
        let args: Vec<_> = fixed.into_iter().chain(conditions.values.iter().map(Value::arg)).collect();
        let seqs = db.fetch(&sql, &args).await?.iter().map(|row| row.get(0)).collect::<Result<Vec<i64>>>()?;
        let next =
            if seqs.len() == query.limit { seqs.last().copied() } else { Some(edge).filter(|edge| *edge != end) };
        Ok(Scan { seqs, next })
    }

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
                   FROM {batch} LEFT JOIN items i ON i.seq = column1
                   LEFT JOIN unfinished u ON u.seq = column1 LEFT JOIN finished f ON f.seq = column1";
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
                 FROM wanted CROSS JOIN {table} s CROSS JOIN items i WHERE s.seq = column1 AND i.seq = s.seq",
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
            "SELECT s.seq FROM {{batch}} CROSS JOIN unfinished s WHERE s.seq = column1 AND s.phase < {}",
            Phase::Broken as i64
        );
        let rows =
            self.readers.connection().await?.batch(&sql, seqs.iter().map(|seq| [(*seq).into()]).collect()).await?.rows;
        rows.iter().map(|row| row.get(0)).collect()
    }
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

/// A filter as SQL. `|| ''` and `+ 0` keep the planner on the scan by sequence number, which is what is bounded.
#[derive(Default)]
struct Conditions {
    sql: String,
    values: Vec<Value>,
}

impl Conditions {
    fn new(query: Query<'_>, sqlite: bool) -> Self {
        let filter = query.filter;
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
        conditions.add(&of_item("i.order_key = ?"), filter.key.clone().map(|key| Value::Bytes(key.into_bytes())));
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
