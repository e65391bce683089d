//! The shared store: its connections, and the hints that nodes send each other through it.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use raincheck_common::file;
use sqlx::postgres::{PgConnectOptions, PgConnection, PgListener, PgPoolOptions};
use sqlx::{AssertSqlSafe, Connection as _, Executor, PgPool};

use super::connection::{Connection, Pool};
use super::upgrade::migrate;
use super::{Backend, Opened, Result, Vitals};

const CHANNEL: &str = "raincheck";
const FRESH: Duration = Duration::from_millis(20);

pub struct Server {
    pub location: String,
    notifiers: PgPool,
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

pub async fn open(url: &str, node: &str, run: i64, lease: Duration) -> anyhow::Result<Opened> {
    let options: PgConnectOptions = url.parse().context("daemon.store is not a PostgreSQL URL")?;
    let options =
        with_certificates(options, url)?.application_name(&format!("raincheckd {node}")).statement_cache_capacity(256);
    let location =
        format!("{}:{}/{}", options.get_host(), options.get_port(), options.get_database().unwrap_or_default());
    let connected = tokio::time::timeout(Duration::from_secs(10), PgConnection::connect_with(&options)).await;
    let unreachable = || format!("cannot connect to the store at {location}");
    let mut first = connected.with_context(unreachable)?.map_err(super::Error::from).with_context(unreachable)?;
    migrate(&mut first, node).await?;
    first.close().await?;

    // The queue's tables swing between empty and huge faster than statistics follow, and a plan made for an empty
    // table would be kept. Every statement here has an index to use.
    // A frozen node must not hold its locks past its lease, and no server's default may weaken a receipt.
    let settings = format!(
        "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
         SET enable_sort = off; SET enable_memoize = off; SET jit = off; SET plan_cache_mode = force_generic_plan;
         SET default_transaction_isolation = 'read committed'; SET statement_timeout = '15s';
         SET idle_in_transaction_session_timeout = {};
         SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
        lease.as_millis().min(60_000)
    );
    // A new writer waits for the server to be done with the last, so it sees how a commit with no reply came out.
    let writing = format!(
        "{settings}; SELECT pg_terminate_backend(pid, 5000) FROM pg_locks
                     WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = {run};
         SELECT pg_advisory_lock({run})"
    );
    let pool = |size, patience, settings: &String| {
        let settings = settings.clone();
        PgPoolOptions::new()
            .max_connections(size)
            .acquire_timeout(Duration::from_secs(patience))
            // Only a connection that has sat idle is worth a trip to ask whether it still works.
            .test_before_acquire(false)
            .before_acquire(|connection, age| {
                Box::pin(async move { Ok(age.idle_for < FRESH || connection.ping().await.is_ok()) })
            })
            .after_connect(move |connection, _| {
                let settings = sqlx::raw_sql(AssertSqlSafe(settings.clone()));
                Box::pin(async move { connection.execute(settings).await.map(drop) })
            })
            .connect_lazy_with(options.clone())
    };
    let housekeepers = pool(3, 2, &settings);
    let (readers, writers) = (Pool::Postgres(pool(6, 5, &settings)), Pool::Postgres(pool(2, 2, &writing)));
    let backend =
        Backend::Postgres(Box::new(Server { location, notifiers: housekeepers.clone(), options: options.clone() }));
    Ok(Opened { backend, readers, housekeepers: Pool::Postgres(housekeepers), writers })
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
    Ok(Vitals { bytes: row.get::<i64>(0)?.unsigned_abs(), free_bytes: None, oldest_transaction })
}

impl Server {
    pub fn wakeups(&self, run: i64) -> Wakeups {
        Wakeups {
            notifiers: Pool::Postgres(self.notifiers.clone()),
            options: self.options.clone(),
            run: run.to_string(),
        }
    }
}

/// "Something changed; look." Nothing depends on one arriving, since every node also polls.
pub struct Wakeups {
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
