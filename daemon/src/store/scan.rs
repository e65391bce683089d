//! Finding the items that match a filter.

use raincheck_common::item::Status;
use raincheck_common::select::Filter;
use raincheck_common::text::visible;

use super::database::Database;
use super::sql::{Arg, Pool, reason_number};
use super::{Result, Store};
use crate::model::{Millis, Minter, Target, TargetKind};

/// One scan looks at no more rows than this in each table, so it is short, can be given up, and holds no snapshot long.
const WINDOW: i64 = 50_000;
/// The same for the index of ordering keys, which is much quicker to read.
const KEYED_WINDOW: i64 = 250_000;
/// The same for the items of one key, each of which is then looked up.
const KEY_WINDOW: i64 = 5000;
/// The index `items_out_of_step` has every item whose time differs by more than this from the time in its sequence number.
const IN_STEP: Millis = 1000;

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
        let (database, filter) = (&self.database, query.filter);
        let (sources, of_status) = sources(filter.status);
        let target = |kind, name: &Option<String>| name.as_ref().map(|name| Target::new(kind, name).to_string());
        let (service, connector) =
            (target(TargetKind::Service, &filter.service), target(TargetKind::Connector, &filter.connector));
        // Names and causes are stored with their control characters written out.
        let [queue, service, connector, exact_cause, cause, text] =
            [&filter.queue, &service, &connector, &filter.exact_cause, &filter.cause, &filter.search]
                .map(|text| text.as_deref().map(visible));
        let lower_text = filter.search.as_ref().filter(|_| query.search_bodies).map(|text| text.to_ascii_lowercase());
        // These are the parameters from the fourth on, in order. Each has a condition of the same name.
        let values: [(_, Arg<'_>); _] = [
            ("filter_key", filter.key.as_ref().map(String::as_bytes).into()),
            ("filter_queue", queue.as_deref().into()),
            ("filter_service", service.as_deref().into()),
            ("filter_connector", connector.as_deref().into()),
            ("filter_exact_cause", exact_cause.as_deref().into()),
            ("filter_cause", cause.as_deref().into()),
            ("filter_reason", filter.reason.and_then(reason_number).into()),
            ("filter_since", filter.since.map(|at| at.timestamp_millis()).into()),
            ("filter_until", filter.until.map(|at| at.timestamp_millis()).into()),
            ("filter_text_in_cause", text.as_deref().filter(|_| !query.search_bodies).into()),
            ("filter_text_in_error_or_body", lower_text.as_ref().map(String::as_bytes).into()),
        ];
        let given = values.iter().filter(|(_, arg)| !matches!(arg, Arg::Int(None) | Arg::Text(None) | Arg::Blob(None)));
        let conditions = of_status.into_iter().chain(given.map(|(name, _)| database.statement(name)));
        let conditions: String = conditions.flat_map(|condition| [" AND ", condition]).collect();

        let mut span = Span::of(query, database).await?;
        let end = span.end();
        if filter.key.is_some() {
            span.cut(database.statement("rows_keyed"), KEYED_WINDOW).await?;
        } else if !conditions.is_empty() {
            for source in sources {
                span.cut(source, WINDOW).await?;
            }
        }
        let worth_reading = match &filter.key {
            Some(key) => span.around_key(key).await?,
            None => Some(span),
        };
        let mut seqs = Vec::new();
        if let Some(part) = worth_reading {
            let of = |source: &&str| part.statement("scan").replace("{rows}", source).replace("{filters}", &conditions);
            // It is one statement, so that an item on its way from one table to the other is seen exactly once.
            let sql = sources.iter().map(of).collect::<Vec<_>>().join(" UNION ALL ");
            let args: Vec<_> = part.args(query.limit as i64).into_iter().chain(values.map(|(_, arg)| arg)).collect();
            seqs = database.read_sql::<i64>(Pool::Readers, &sql, &args).await?;
            seqs.sort_unstable_by_key(|seq| if query.oldest_first { *seq } else { -*seq });
            seqs.truncate(query.limit);
        }
        let next =
            if seqs.len() == query.limit { seqs.last().copied() } else { Some(span.end()).filter(|at| *at != end) };
        Ok(Scan { seqs, next })
    }
}

/// Returns the rows to look through, which an index finds, and any further condition on their phase.
fn sources(status: Option<Status>) -> (&'static [&'static str], Option<&'static str>) {
    match status {
        None => (&["unfinished s WHERE true", "finished s WHERE true"], None),
        Some(Status::Running) => (&["unfinished s WHERE s.phase = 1"], None),
        Some(Status::Broken) => (&["unfinished s WHERE s.phase = 3"], None),
        Some(Status::Scheduled) => (&["unfinished s WHERE true"], Some("s.phase + 0 IN (0, 2, 6)")),
        Some(Status::Succeeded) => (&["finished s WHERE true"], Some("s.phase = 4")),
        Some(Status::Cancelled) => (&["finished s WHERE true"], Some("s.phase = 5")),
    }
}

/// The sequence numbers that a scan looks through, with both ends.
#[derive(Clone, Copy)]
struct Span<'a> {
    database: &'a Database,
    low: i64,
    high: i64,
    oldest_first: bool,
}

impl<'a> Span<'a> {
    /// All that is left to look through. A sequence number holds a time, so only a few items that were accepted within
    /// the filter's times are outside the numbers for those times, and an index has these.
    async fn of(query: Query<'_>, database: &'a Database) -> Result<Self> {
        let Query { filter, after, oldest_first, .. } = query;
        let [since, until] = [filter.since, filter.until].map(|at| at.map(|at| at.timestamp_millis()));
        let mut low = since.map_or(i64::MIN, |at| Minter::first_at(at - IN_STEP));
        let mut high = until.map_or(i64::MAX, |at| Minter::first_at(at + IN_STEP));
        if since.or(until).is_some() {
            let args = [since.unwrap_or(i64::MIN).into(), until.unwrap_or(i64::MAX).into()];
            for (first, last) in
                database.read::<(Option<i64>, Option<i64>)>(Pool::Readers, "scan_out_of_step", &args).await?
            {
                (low, high) = (low.min(first.unwrap_or(low)), high.max(last.unwrap_or(high)));
            }
        }
        match after {
            Some(after) if oldest_first => low = low.max(after.saturating_add(1)),
            Some(after) => high = high.min(after.saturating_sub(1)),
            None => {}
        }
        Ok(Self { database, low, high, oldest_first })
    }

    fn statement(self, name: &str) -> String {
        self.database.statement(name).replace("{direction}", if self.oldest_first { "ASC" } else { "DESC" })
    }

    fn args(self, count: i64) -> [Arg<'static>; 3] {
        [self.low.into(), self.high.into(), count.into()]
    }

    fn end(self) -> i64 {
        if self.oldest_first { self.high } else { self.low }
    }

    fn end_at(&mut self, seq: i64) {
        *(if self.oldest_first { &mut self.high } else { &mut self.low }) = seq;
    }

    /// Ends it sooner if it has more than so many rows of `source`.
    async fn cut(&mut self, source: &str, rows: i64) -> Result<()> {
        let sql = self.statement("scan_window_end").replace("{rows}", source);
        if let Some(last) = self.database.read_sql(Pool::Readers, &sql, &self.args(rows)).await?.pop() {
            self.end_at(last);
        }
        Ok(())
    }

    /// Ends it sooner if it has very many items with this key. Returns the part of it that has them, if any does.
    async fn around_key(&mut self, key: &str) -> Result<Option<Self>> {
        let [low, high, most] = self.args(KEY_WINDOW);
        let (sql, args) = (self.statement("scan_key"), [low, high, most, key.as_bytes().into()]);
        let found = self.database.read_sql::<(i64, _, _)>(Pool::Readers, &sql, &args).await?.pop();
        let Some((count, low, high)) = found else { return Ok(None) };
        let part = Self { low, high, ..*self };
        if count == KEY_WINDOW {
            self.end_at(part.end());
        }
        Ok(Some(part))
    }
}
