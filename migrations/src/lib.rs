//! The schema of each store. The two folders have matching numbers, and a released file is never changed.

use sqlx::migrate::Migrator;

pub static SQLITE: Migrator = sqlx::migrate!("./sqlite");

/// Where a PostgreSQL store lists its migrations. An application in the same database may use sqlx's usual table.
pub const POSTGRES_TABLE: &str = "raincheck_migrations";

pub fn postgres() -> Migrator {
    let mut migrator = sqlx::migrate!("./postgres");
    migrator.dangerous_set_table_name(POSTGRES_TABLE);
    migrator
}

#[test]
fn the_stores_have_the_same_migrations() {
    let names =
        |migrator: &Migrator| migrator.iter().map(|one| (one.version, one.description.clone())).collect::<Vec<_>>();
    assert_eq!(names(&SQLITE), names(&postgres()));
}
