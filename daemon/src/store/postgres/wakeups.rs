//! The hints that nodes send each other through PostgreSQL.

use std::time::Duration;

use sqlx::Executor;
use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions};

use super::STATEMENTS;
use super::connection::Connections;
use super::pooler::Pooling;
use crate::store::{Error, Result};

const CHANNEL: &str = "raincheck";

/// "Something changed; look." Nothing depends on one arriving, since every node also polls.
pub struct Wakeups {
    pooling: Pooling,
    notifiers: Connections,
    options: PgConnectOptions,
    run: String,
}

impl Wakeups {
    pub(super) fn new(pooling: Pooling, notifiers: Connections, options: PgConnectOptions, run: i64) -> Self {
        Self { pooling, notifiers, options, run: run.to_string() }
    }

    pub async fn send(&self) -> Result<()> {
        self.notifiers.run(STATEMENTS.get("notify_nodes"), &[CHANNEL.into(), self.run.as_str().into()]).await.map(drop)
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
        let silent = |_| Error::Unavailable("the connection for wake-ups has gone silent".into());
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
