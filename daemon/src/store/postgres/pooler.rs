//! Finding out whether a pooler such as PgBouncer stands between the daemon and PostgreSQL, and how it works.

use anyhow::ensure;
use sqlx::{Executor, PgConnection, Row};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pooling {
    /// Also with no pooler: a connection keeps its server session.
    Session,
    /// A connection has a server session only for as long as a transaction lasts.
    Transaction,
}

/// In session mode each of two connections always meets its own server process. A pooler in transaction mode lends out
/// either the latest to be free or each in turn, and neither keeps that up through these turns.
pub async fn pooling(pair: [&mut PgConnection; 2]) -> anyhow::Result<Pooling> {
    let mut processes = [None; 2];
    for turn in [0, 1, 1, 0, 0, 1, 0, 1, 1, 0] {
        let process = pair[turn].fetch_one(sqlx::raw_sql("SELECT pg_backend_pid()")).await?.try_get::<i32, _>(0)?;
        if *processes[turn].get_or_insert(process) != process || processes[0] == processes[1] {
            require_prepared_statements(&mut *pair[0]).await?;
            return Ok(Pooling::Transaction);
        }
    }
    Ok(Pooling::Session)
}

/// A pooler that keeps track of prepared statements gives them names of its own. If it did not, one connection's
/// statement could be run in place of another's.
async fn require_prepared_statements(db: &mut PgConnection) -> anyhow::Result<()> {
    db.execute(sqlx::raw_sql("BEGIN")).await?;
    let name = "SELECT min(name) FROM pg_prepared_statements WHERE statement = current_query()";
    let name = sqlx::query_scalar::<_, Option<String>>(name).fetch_one(&mut *db).await;
    ensure!(
        name.is_ok_and(|name| !name.is_some_and(|name| name.starts_with("sqlx_"))),
        "the store is behind a pooler in transaction mode that does not keep track of prepared statements; use \
         PgBouncer 1.21 or later with max_prepared_statements = 500, or pool_mode = session"
    );
    db.execute(sqlx::raw_sql("COMMIT")).await?;
    Ok(())
}
