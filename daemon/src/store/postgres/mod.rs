//! The shared store: its connections, and how each of them is set up.

mod connection;
mod pooler;
mod upgrade;
mod wakeups;
mod write;

use std::path::Path;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, ensure};
pub use connection::fetch;
use connection::{Connection, Connections, Sessions};
use pooler::Pooling;
use raincheck_common::file;
use sqlx::postgres::{PgConnectOptions, PgConnection, PgPoolOptions};
use sqlx::{AssertSqlSafe, Connection as _, Executor, Row as _};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};
pub use wakeups::Wakeups;

use super::error::READ_ONLY;
use super::sql::{Arg, Pool, Row, Statements};
use super::{Changes, Error, Patience, Result, Written};

pub static STATEMENTS: LazyLock<Statements> = LazyLock::new(|| Statements::parse(include_str!("queries.sql")));

/// A connection that has been idle for less than this is used without a test.
const FRESH: Duration = Duration::from_millis(20);
/// Keys share this many locks, to stay well inside PostgreSQL's lock table.
const STRIPES: i64 = 2048;

pub struct Server {
    pub location: String,
    /// The node's slot, under which it keeps its part of the counts.
    pub slot: AtomicI64,
    pooling: Pooling,
    options: PgConnectOptions,
    readers: Connections,
    housekeepers: Connections,
    writers: Connections,
    /// The connection that changes items, if there is one just now.
    writer: Mutex<Option<Connection>>,
}

/// sqlx would read the files that the URL names as plain bytes.
fn with_certificates(options: PgConnectOptions, url: &str) -> std::io::Result<PgConnectOptions> {
    let settings = form_urlencoded::parse(url.split_once('?').map_or("", |(_, query)| query).as_bytes());
    settings.into_iter().try_fold(options, |options, (key, path)| {
        let pem = || file::read_pem(Path::new(&*path));
        Ok(match &*key {
            "sslrootcert" => options.ssl_root_cert_from_pem(pem()?.into()),
            "sslcert" => options.ssl_client_cert_from_pem(pem()?),
            "sslkey" => options.ssl_client_key_from_pem(pem()?),
            _ => options,
        })
    })
}

/// The options in a URL, and where it leads, with no password.
pub fn options(url: &str) -> anyhow::Result<(PgConnectOptions, String)> {
    let options: PgConnectOptions = url.parse().context("daemon.store is not a PostgreSQL URL")?;
    // PgBouncer refuses a connection that asks for `extra_float_digits`, and the store has no floats.
    let options = with_certificates(options, url)?.extra_float_digits(None).statement_cache_capacity(256);
    let location =
        format!("{}:{}/{}", options.get_host(), options.get_port(), options.get_database().unwrap_or_default());
    Ok((options, location))
}

async fn is_read_only(db: &mut PgConnection) -> sqlx::Result<bool> {
    Ok(db.fetch_one(sqlx::raw_sql("SHOW transaction_read_only")).await?.try_get::<&str, _>(0)? == "on")
}

/// Checks that the database can be used, and brings its schema up to date.
async fn prepare(options: &PgConnectOptions, location: &str, node: &str) -> anyhow::Result<Pooling> {
    let connect = async || {
        let connected = tokio::time::timeout(Duration::from_secs(10), PgConnection::connect_with(options)).await;
        let unreachable = || format!("cannot connect to the store at {location}");
        connected.with_context(unreachable)?.map_err(Error::from).with_context(unreachable)
    };
    let (mut first, mut second) = (connect().await?, connect().await?);
    ensure!(!is_read_only(&mut first).await?, "cannot use the store at {location}: {READ_ONLY}");
    let pooling = pooler::pooling([&mut first, &mut second]).await?;
    second.close().await?;
    upgrade::migrate(&mut first, node).await?;
    first.close().await?;
    Ok(pooling)
}

/// The statements that set a session up or, behind a pooler in transaction mode, each transaction.
///
/// The queue's tables swing between empty and huge faster than statistics follow, and a plan made for an empty table
/// would be kept. Every statement here has an index to use. A frozen node must not hold its locks past its lease, and no
/// server's default may weaken a receipt.
fn settings(pooling: Pooling, lease: Duration) -> String {
    let (set, is_local) = if pooling == Pooling::Session { ("SET", false) } else { ("SET LOCAL", true) };
    let off = ["seqscan", "bitmapscan", "hashjoin", "mergejoin", "sort", "memoize"];
    format!(
        "{} {set} jit = off; {set} plan_cache_mode = force_generic_plan;
         {set} default_transaction_isolation = 'read committed'; {set} statement_timeout = '15s';
         {set} idle_in_transaction_session_timeout = {};
         SELECT set_config('synchronous_commit', 'on', {is_local}) WHERE current_setting('synchronous_commit') = 'off';",
        off.map(|plan| format!("{set} enable_{plan} = off;")).concat(),
        lease.as_millis().min(60_000)
    )
}

/// A new writer waits for the server to be done with the last, so it sees how a commit with no reply came out.
fn sole_writer(pooling: Pooling, run: i64) -> String {
    match pooling {
        Pooling::Transaction => format!("SELECT pg_advisory_xact_lock({run});"),
        Pooling::Session => format!(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_locks
             WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = {run};
             SELECT pg_advisory_lock({run});"
        ),
    }
}

fn pool(options: &PgConnectOptions, pooling: Pooling, size: u32, patience: u64, settings: String) -> Connections {
    let (on_connect, begin) = match pooling {
        Pooling::Session => (Some(settings), None),
        Pooling::Transaction => (None, Some(format!("BEGIN ISOLATION LEVEL READ COMMITTED; {settings}"))),
    };
    let sessions = Arc::new(Sessions { begin, ..Sessions::default() });
    let shared = sessions.clone();
    let pool = PgPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(Duration::from_secs(patience))
        // Only a connection that has sat idle is worth a trip to ask whether it still works.
        .test_before_acquire(false)
        .before_acquire(|connection, age| {
            Box::pin(async move { Ok(age.idle_for < FRESH || connection.ping().await.is_ok()) })
        })
        .after_connect(move |connection, _| {
            let (sessions, on_connect) = (shared.clone(), on_connect.clone());
            Box::pin(async move {
                // A connection to a standby would stay in the pool, failing writes and answering from the past.
                let is_read_only = is_read_only(connection).await?;
                sessions.is_read_only.store(is_read_only, Relaxed);
                match on_connect {
                    _ if is_read_only => Err(sqlx::Error::Protocol(READ_ONLY.into())),
                    Some(settings) => connection.execute(sqlx::raw_sql(AssertSqlSafe(settings))).await.map(drop),
                    None => Ok(()),
                }
            })
        });
    Connections { pool: pool.connect_lazy_with(options.clone()), sessions }
}

pub async fn open(url: &str, node: &str, run: i64, lease: Duration) -> anyhow::Result<Server> {
    let (options, location) = options(url)?;
    let options = options.application_name(&format!("raincheckd {node}"));
    let pooling = prepare(&options, &location, node).await?;
    Ok(Server {
        housekeepers: pool(&options, pooling, 3, 2, settings(pooling, lease)),
        readers: pool(&options, pooling, 6, 5, settings(pooling, lease)),
        writers: pool(&options, pooling, 2, 2, settings(pooling, lease) + &sole_writer(pooling, run)),
        writer: Mutex::default(),
        slot: 0.into(),
        location,
        pooling,
        options,
    })
}

impl Server {
    pub async fn run(&self, pool: Pool, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        let connections = if pool == Pool::Readers { &self.readers } else { &self.housekeepers };
        connections.run(sql, args).await
    }

    pub async fn begin(&self) -> Result<Transaction<'_>> {
        let mut writer = self.writer.lock().await;
        let connection = match writer.take().filter(Connection::is_ready) {
            Some(connection) => connection,
            None => self.writers.get().await?.closing_on_drop(),
        };
        let connection = MutexGuard::map(writer, |writer| writer.insert(connection));
        Ok(Transaction { connection, slot: self.slot.load(Relaxed) })
    }

    pub fn wakeups(&self, run: i64) -> Wakeups {
        Wakeups::new(self.pooling, self.housekeepers.clone(), self.options.clone(), run)
    }

    pub async fn close(&self) {
        drop(self.writer.lock().await.take());
        for connections in [&self.readers, &self.housekeepers, &self.writers] {
            connections.pool.close().await;
        }
    }
}

/// The right to use the writing connection. A transaction that is only one statement needs no `BEGIN`, so the server hears
/// of the transaction only with its first statement.
pub struct Transaction<'a> {
    connection: MappedMutexGuard<'a, Connection>,
    slot: i64,
}

impl Transaction<'_> {
    pub async fn lock(&mut self, keys: &[i64], patience: Patience) -> Result<()> {
        // The locks are taken in order, so that two nodes cannot deadlock.
        let stripes: std::collections::BTreeSet<_> = keys.iter().map(|key| key.rem_euclid(STRIPES)).collect();
        if stripes.is_empty() {
            return Ok(());
        }
        let limit = if patience == Patience::Short { "SET LOCAL lock_timeout = '200ms';" } else { "" };
        let lock = STATEMENTS.get("lock_keys").replace("{stripes}", &format!("{stripes:?}"));
        self.connection.begin_with(&format!("{limit} {lock}")).await
    }

    pub async fn run(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        self.connection.run_in_transaction(sql, connection::bind(args)?).await
    }

    pub async fn write(&mut self, changes: &Changes<'_>) -> Result<Written> {
        let Some((sql, args)) = write::statement(changes, self.slot)? else { return Ok(Written::default()) };
        write::result(changes, self.connection.run_in_transaction(&sql, args).await?)
    }

    pub async fn commit(mut self, changes: &Changes<'_>) -> Result<Written> {
        let (sql, args) = write::statement(changes, self.slot)?.unzip();
        let last = sql.as_deref().zip(args);
        write::result(changes, self.connection.run_and_commit(last).await.map_err(Error::while_committing)?)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.connection.close_unless_ready();
    }
}
