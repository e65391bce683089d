//! The schema of each store. The two folders have matching numbers, and a released file is never changed.

use sqlx::migrate::Migrator;

pub static SQLITE: Migrator = sqlx::migrate!("./sqlite");
pub static POSTGRES: Migrator = sqlx::migrate!("./postgres");

#[test]
fn the_stores_have_the_same_migrations() {
    let names =
        |migrator: &Migrator| migrator.iter().map(|one| (one.version, one.description.clone())).collect::<Vec<_>>();
    assert_eq!(names(&SQLITE), names(&POSTGRES));
}
