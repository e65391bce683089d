//! Large stores. A thousand items are sent to the daemon, and the rows that it makes are copied back through time.

use std::cell::OnceCell;
use std::fs::File;
use std::rc::Rc;

use raincheck_tests::prelude::*;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Row};

use crate::request::Request;
use crate::scenario::Bench;
use crate::stage::Stage;
use crate::traffic::Traffic;

const SEEDS: u64 = 1000;
const TABLES: [&str; 3] = ["items", "unfinished", "finished"];
const TIMES: [&str; 5] = ["created_at", "at", "started_at", "failed_at", "expires_at"];
/// A sequence number is a time in milliseconds, and then this many bits.
const SEQ_SHIFT: u32 = 21;
const COPIES_A_TRANSACTION: usize = 500;

/// The queue `held` is paused.
const RULES: &str = "
    processor.held.queues = [{ name = 'held' }]
    queue.held.concurrency = 256

    [service.stock]
    package = 'shop'
    rest = 'POST /{fate}/stock'
    mode = 'async'
    steps = [{ forward = 'core' }]

    [service.held]
    package = 'shop'
    rest = 'POST /held'
    mode = 'async'
    processor = 'held'
    steps = [{ forward = 'core' }]
";

/// Those that are neither broken nor waiting have succeeded.
#[derive(Clone, Copy)]
pub struct Stock {
    pub items: u64,
    pub tenths_broken: u64,
    pub tenths_waiting: u64,
}

impl Stock {
    pub fn items(self, bench: &Bench) -> u64 {
        (self.items / bench.shrink).next_multiple_of(SEEDS)
    }

    /// A stage for plain `async` traffic, with these items in its store.
    pub fn stage(self, bench: &Bench) -> Stage {
        let stage = Traffic::mode("async").rules(RULES).stage(bench);
        stage.daemon.ask("queues pause held");
        let path = |tenth| match tenth {
            _ if tenth < self.tenths_broken => "POST /refused/stock",
            _ if tenth < self.tenths_broken + self.tenths_waiting => "POST /held",
            _ => "POST /welcome/stock",
        };
        let requests = (0..10).map(path).map(Request::new).collect();
        stage.send(&Traffic { requests, ..Traffic::mode("async").undelivered() }, SEEDS);
        stage.wait_for(SEEDS / 10 * (10 - self.tenths_waiting), |arrivals| arrivals.unnumbered + arrivals.refused);
        stage.daemon.stop();
        multiply(&stage.daemon, self.items(bench) / SEEDS);
        stage.daemon.restart();
        until_equal(|| stage.daemon.overview().store.items, self.items(bench));
        stage
    }

    pub fn shared(self) -> Shared {
        Shared(self, Rc::default())
    }
}

/// A stage that the first of several scenarios fills, and that goes with the last.
#[derive(Clone)]
pub struct Shared(Stock, Rc<OnceCell<Stage>>);

impl Shared {
    pub fn with<T, F: FnOnce(&Stage, &Bench) -> T>(&self, run: F) -> impl FnOnce(&Bench) -> T + use<T, F> {
        let Self(stock, stage) = self.clone();
        move |bench| run(stage.get_or_init(|| stock.stage(bench)), bench)
    }
}

/// The last copy is the original. All go in oldest first, so that tables and indexes grow as they do in service.
fn multiply(daemon: &Daemon, copies: u64) {
    let spread: u64 = sql(daemon, "SELECT CAST(max(seq) - min(seq) AS TEXT) FROM items")[0].parse().expect("a number");
    let step = (spread >> SEQ_SHIFT) + 1;
    let ages: Vec<_> = (0..copies).rev().map(|copy| copy * step).collect();
    for table in TABLES {
        let columns = match daemon.database() {
            Some(_) => format!(
                "SELECT column_name FROM information_schema.columns WHERE table_name = '{table}' ORDER BY ordinal_position"
            ),
            None => format!("SELECT name FROM pragma_table_info('{table}')"),
        };
        let columns = sql(daemon, &columns);
        let copy = |age: &u64| {
            let shifted = columns.iter().map(|column| match column.as_str() {
                "seq" => format!("seq - {}", age << SEQ_SHIFT),
                time if TIMES.contains(&time) => format!("{time} - {age}"),
                other => other.into(),
            });
            format!("INSERT INTO {table} SELECT {} FROM seeds;", shifted.collect::<Vec<_>>().join(", "))
        };
        sql(daemon, &format!("CREATE TABLE seeds AS SELECT * FROM {table} ORDER BY seq; DELETE FROM {table}"));
        for ages in ages.chunks(COPIES_A_TRANSACTION) {
            sql(daemon, &format!("BEGIN; {} COMMIT", ages.iter().map(copy).collect::<String>()));
        }
        sql(daemon, "DROP TABLE seeds");
    }
    sql(daemon, &format!("UPDATE counts SET n = n * {copies}"));
    settle(daemon);
}

/// Does now what the system would otherwise do in the middle of a measurement.
pub fn settle(daemon: &Daemon) {
    match daemon.database() {
        Some(database) => {
            TABLES.iter().for_each(|table| drop(database.sql(&format!("VACUUM ANALYZE {table}"))));
            database.sql("CHECKPOINT");
        }
        None => File::open(daemon.path("raincheck.db")).and_then(|file| file.sync_all()).expect("the store is synced"),
    }
}

/// Runs statements on the store of a daemon that is stopped, and gives the one column of text that they select.
pub fn sql(daemon: &Daemon, statements: &str) -> Vec<String> {
    if let Some(database) = daemon.database() {
        return database.sql(statements).lines().map(String::from).collect();
    }
    let options = SqliteConnectOptions::new().filename(daemon.path("raincheck.db"));
    let options = options.journal_mode(SqliteJournalMode::Off).synchronous(SqliteSynchronous::Off);
    let rows = block_on(async {
        let mut store = options.connect().await?;
        let rows = sqlx::raw_sql(AssertSqlSafe(statements)).fetch_all(&mut store).await?;
        store.close().await.map(|()| rows)
    });
    rows.expect("the statements run").iter().map(|row| row.get(0)).collect()
}
