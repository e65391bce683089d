//! The shared store: its connections, and the hints that nodes send each other through it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, ensure};
use raincheck_common::file;
use sqlx::postgres::{PgConnectOptions, PgConnection, PgListener, PgPoolOptions};
use sqlx::{AssertSqlSafe, Connection as _, Executor, Row};

use super::connection::{Connection, Pool, Sessions};
use super::error::READ_ONLY;
use super::pooler::{self, Pooling};
use super::upgrade::migrate;
use super::{Backend, Opened, Result, Vitals};

const CHANNEL: &str = "raincheck";
const FRESH: Duration = Duration::from_millis(20);

pub struct Server {
    pub location: String,
    pooling: Pooling,
    notifiers: Pool,
    options: PgConnectOptions,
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
        connected.with_context(unreachable)?.map_err(super::Error::from).with_context(unreachable)
    };
    let (mut first, mut second) = (connect().await?, connect().await?);
    ensure!(!is_read_only(&mut first).await?, "cannot use the store at {location}: {READ_ONLY}");
    let pooling = pooler::pooling([&mut first, &mut second]).await?;
    second.close().await?;
    migrate(&mut first, node).await?;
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

fn pool(options: &PgConnectOptions, pooling: Pooling, size: u32, patience: u64, settings: String) -> Pool {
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
    Pool::Postgres(pool.connect_lazy_with(options.clone()), sessions)
}

pub async fn open(url: &str, node: &str, run: i64, lease: Duration) -> anyhow::Result<Opened> {
    let (options, location) = options(url)?;
    let options = options.application_name(&format!("raincheckd {node}"));
    let pooling = prepare(&options, &location, node).await?;
    let housekeepers = pool(&options, pooling, 3, 2, settings(pooling, lease));
    let readers = pool(&options, pooling, 6, 5, settings(pooling, lease));
    let writers = pool(&options, pooling, 2, 2, settings(pooling, lease) + &sole_writer(pooling, run));
    let backend = Backend::Postgres(Box::new(Server { location, pooling, notifiers: housekeepers.clone(), options }));
    Ok(Opened { backend, readers, housekeepers, writers })
}

pub async fn vitals(db: &mut Connection) -> Result<Vitals> {
    let sql = "SELECT pg_database_size(current_database()), oldest.* FROM (SELECT) AS always LEFT JOIN (
                   SELECT (extract(epoch FROM clock_timestamp() - xact_start) * 1000)::bigint,
                          format('process %s (%s, user %s)', pid, application_name, usename)
                   FROM pg_stat_activity
                   WHERE datname = current_database() AND backend_type = 'client backend' AND xact_start IS NOT NULL
                     AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL)
                   ORDER BY xact_start LIMIT 1) AS oldest ON true";
    let Some(row) = db.fetch(sql, &[]).await?.pop() else { return Ok(Vitals::default()) };
    let oldest_transaction = row.get::<Option<i64>>(1)?.map(crate::model::duration).zip(row.get(2)?);
    Ok(Vitals { bytes: row.get::<i64>(0)?.unsigned_abs(), oldest_transaction, ..Vitals::default() })
}

impl Server {
    pub fn wakeups(&self, run: i64) -> Wakeups {
        Wakeups {
            pooling: self.pooling,
            notifiers: self.notifiers.clone(),
            options: self.options.clone(),
            run: run.to_string(),
        }
    }
}

/// "Something changed; look." Nothing depends on one arriving, since every node also polls.
pub struct Wakeups {
    pooling: Pooling,
    notifiers: Pool,
    options: PgConnectOptions,
    run: String,
}

impl Wakeups {
    pub async fn send(&self) -> Result<()> {
        self.notifiers.fetch("SELECT pg_notify($1, $2)", &[CHANNEL.into(), self.run.as_str().into()]).await.map(drop)
    }

    /// Calls `heard` for each hint from another node, until the connection is found dead.
    pub async fn listen(&self, heard: impl Fn()) -> Result<()> {
        /// A connection can go silent without closing, so a quiet one is asked to speak.
        const QUIET: Duration = Duration::from_secs(5);
        // `LISTEN` needs a session of its own. Without one, looking more often takes the place of hints.
        if self.pooling == Pooling::Transaction {
            loop {
                tokio::time::sleep(Duration::from_millis(200)).await;
                heard();
            }
        }
        let pool =
            PgPoolOptions::new().max_connections(1).acquire_timeout(QUIET).connect_lazy_with(self.options.clone());
        let mut listener = PgListener::connect_with(&pool).await?;
        listener.eager_reconnect(false);
        let silent = |_| super::Error::Unavailable("the connection for wake-ups has gone silent".into());
        tokio::time::timeout(QUIET, listener.listen(CHANNEL)).await.map_err(silent)??;
        loop {
            match tokio::time::timeout(QUIET, listener.try_recv()).await {
                Ok(hint) => match hint? {
                    Some(hint) if hint.payload() != self.run => heard(),
                    Some(_) => {}
                    None => return Ok(()),
                },
                Err(_) => _ = tokio::time::timeout(QUIET, listener.execute("SELECT 1")).await.map_err(silent)??,
            }
        }
    }
}
