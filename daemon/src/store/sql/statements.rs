//! The named statements of a `queries.sql` file.

use hashbrown::HashMap;

/// Each statement follows a line such as `-- name: read_settings`.
pub struct Statements(HashMap<&'static str, &'static str>);

impl Statements {
    pub fn parse(file: &'static str) -> Self {
        let named = file.split("\n-- name: ").skip(1).filter_map(|section| section.split_once('\n'));
        Self(named.map(|(name, sql)| (name, sql.trim_end().trim_end_matches(';'))).collect())
    }

    pub fn get(&self, name: &str) -> &'static str {
        self.0.get(name).unwrap_or_else(|| panic!("queries.sql has no statement named {name}"))
    }
}
