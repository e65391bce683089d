//! Bringing a PostgreSQL store's schema up to date, in a database that an application may share.

use anyhow::ensure;
use raincheck_migrations::POSTGRES_TABLE;
use sqlx::migrate::Migrate;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

use crate::store::error::migration_failed;

/// Nodes may start together. It is one transaction, with a lock of its own, so it also works through a pooler.
pub async fn migrate(db: &mut PgConnection, node: &str) -> anyhow::Result<()> {
    let mut migrator = raincheck_migrations::postgres();
    let mut upgrade = db.begin().await?;
    let db = &mut *upgrade;
    let lock = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(hashtext('raincheck'), 0)";
    db.execute(sqlx::raw_sql(lock)).await?;
    if let Some(first) = migrator.iter().next() {
        adopt_format_1(db, &first.checksum, node).await?;
    }
    migrator.set_locking(false).run(&mut *db).await.map_err(migration_failed)?;
    Ok(upgrade.commit().await?)
}

/// Format 1 listed its one migration in sqlx's usual table. That row moves to ours, and any others are left alone.
async fn adopt_format_1(db: &mut PgConnection, checksum: &[u8], node: &str) -> anyhow::Result<()> {
    let has_table = "SELECT to_regclass(quote_ident(current_schema()) || '._sqlx_migrations') IS NOT NULL
        AND has_table_privilege(to_regclass(quote_ident(current_schema()) || '._sqlx_migrations'), 'SELECT')";
    let is_ours = "SELECT EXISTS (SELECT FROM _sqlx_migrations WHERE version = 1 AND checksum = $1)";
    if !sqlx::query_scalar::<_, bool>(has_table).fetch_one(&mut *db).await?
        || !sqlx::query_scalar::<_, bool>(is_ours).bind(checksum).fetch_one(&mut *db).await?
    {
        return Ok(());
    }
    let others = "SELECT name FROM nodes
        WHERE name <> $1 AND expires_at > extract(epoch FROM clock_timestamp()) * 1000 ORDER BY name";
    let running: Vec<String> = sqlx::query_scalar(others).bind(node).fetch_all(&mut *db).await?;
    ensure!(
        running.is_empty(),
        "the store must be upgraded to format 2, which these running nodes could not read: {}; stop them first",
        running.join(", ")
    );
    db.ensure_migrations_table(POSTGRES_TABLE).await.map_err(migration_failed)?;
    let statements = format!(
        "WITH ours AS (DELETE FROM _sqlx_migrations WHERE version = 1 RETURNING *) INSERT INTO {POSTGRES_TABLE} TABLE ours;
         DO $$ BEGIN IF NOT EXISTS (TABLE _sqlx_migrations) THEN DROP TABLE _sqlx_migrations; END IF; END $$"
    );
    sqlx::raw_sql(AssertSqlSafe(statements)).execute(db).await?;
    Ok(())
}
