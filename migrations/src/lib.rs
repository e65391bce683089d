//! The schema of each store. The two folders have matching numbers, and a released file is never changed.

use sqlx::SqlSafeStr;
use sqlx::migrate::{Migration, MigrationType, Migrator};

/// Where a PostgreSQL store lists its migrations. An application in the same database may use sqlx's usual table.
pub const POSTGRES_TABLE: &str = "raincheck_migrations";

/// sqlx's own macro would compile both database drivers and TLS a second time, for the compiler to run.
macro_rules! migrator {
    ($folder:literal) => {
        migrator([
            ("items", include_str!(concat!("../", $folder, "/0001_items.sql"))),
            ("format 2", include_str!(concat!("../", $folder, "/0002_format_2.sql"))),
        ])
    };
}

fn migrator<const N: usize>(files: [(&'static str, &'static str); N]) -> Migrator {
    let migration = |(version, (name, sql)): (i64, (&'static str, &'static str))| {
        Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
    };
    Migrator::with_migrations((1..).zip(files).map(migration).collect())
}

pub fn sqlite() -> Migrator {
    migrator!("sqlite")
}

pub fn postgres() -> Migrator {
    let mut migrator = migrator!("postgres");
    migrator.dangerous_set_table_name(POSTGRES_TABLE);
    migrator
}
