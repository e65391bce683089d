//! The configuration that most tests vary.

use std::fmt;

use crate::backend::Backend;

/// The service `loan` at `POST /loans/{number}`, in the package `loans`, forwarding to the connector `core`, under the
/// processor `quick`: three attempts, 20 ms apart at first.
///
/// Each method takes TOML for one table. Its keys are added, or replace those that are there.
#[derive(Clone, Debug)]
#[must_use]
pub struct Front {
    tables: toml::Table,
    more: String,
}

impl Front {
    pub fn new(backend: &Backend, mode: &str) -> Self {
        Self::to(backend.url(), mode)
    }

    pub fn to(url: &str, mode: &str) -> Self {
        let tables = toml::toml! {
            connector.core.url = url
            package.loans.auth = "none"

            [processor.quick]
            max_attempts = 3
            backoff = { first = "20ms", factor = 2, max = "1s" }

            [service.loan]
            package = "loans"
            rest = "POST /loans/{number}"
            mode = mode
            processor = "quick"
            steps = [{ forward = "core" }]
        };
        Self { tables, more: String::new() }
    }

    /// A `soap` or `amqp` key takes the place of `rest`.
    pub fn service(self, keys: &str) -> Self {
        let mut front = self.set("service", "loan", keys);
        let service = front.table("service", "loan");
        if service.contains_key("soap") || service.contains_key("amqp") {
            service.remove("rest");
        }
        front
    }

    /// The steps, with commas between them.
    pub fn steps(self, steps: &str) -> Self {
        self.service(&format!("steps = [{steps}]"))
    }

    pub fn connector(self, keys: &str) -> Self {
        self.set("connector", "core", keys)
    }

    pub fn package(self, keys: &str) -> Self {
        self.set("package", "loans", keys)
    }

    pub fn processor(self, keys: &str) -> Self {
        self.set("processor", "quick", keys)
    }

    /// Adds whole tables, as they are written.
    pub fn and(mut self, tables: impl fmt::Display) -> Self {
        self.more += &format!("\n{tables}\n");
        self
    }

    fn set(mut self, kind: &str, name: &str, keys: &str) -> Self {
        self.table(kind, name).extend(keys.parse::<toml::Table>().unwrap_or_else(|cause| panic!("{cause}")));
        self
    }

    fn table(&mut self, kind: &str, name: &str) -> &mut toml::Table {
        self.tables[kind][name].as_table_mut().unwrap()
    }
}

impl fmt::Display for Front {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (kind, tables) in &self.tables {
            for (name, table) in tables.as_table().unwrap() {
                writeln!(f, "\n[{kind}.{name}]")?;
                table.as_table().unwrap().iter().try_for_each(|(key, value)| writeln!(f, "{key} = {value}"))?;
            }
        }
        f.write_str(&self.more)
    }
}
