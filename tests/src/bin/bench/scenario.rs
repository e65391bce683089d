//! What a scenario is, and what it is given.

use std::sync::Arc;
use std::time::Duration;

use raincheck_tests::Postgres;

use crate::outcome::Outcome;
use crate::traffic::Traffic;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Store {
    Sqlite,
    Postgres,
}

/// What the scenarios of one run share.
pub struct Bench {
    /// How long a load lasts.
    pub span: Duration,
    pub shrink: u64,
    /// With PostgreSQL's default settings, durability included.
    pub postgres: Option<Arc<Postgres>>,
}

impl Bench {
    pub fn new(store: Store, seconds: u64, shrink: u64) -> Self {
        Self { span: Duration::from_secs(seconds), shrink, postgres: (store == Store::Postgres).then(Postgres::start) }
    }
}

pub struct Scenario {
    pub topic: &'static str,
    pub name: &'static str,
    pub about: &'static str,
    pub baseline: Option<&'static str>,
    pub large: bool,
    /// Whether it has rows of its own in the report.
    pub listed: bool,
    pub only_on: Option<Store>,
    /// If it is no more than this, it can take turns with a baseline of the same kind.
    pub traffic: Option<Traffic>,
    /// Panics if a request fails or an item goes astray.
    pub run: Box<dyn FnOnce(&Bench) -> Outcome>,
}

impl Scenario {
    pub fn new<T: Into<Outcome>>(
        name: &'static str,
        about: &'static str,
        run: impl FnOnce(&Bench) -> T + 'static,
    ) -> Self {
        let run = Box::new(|bench: &Bench| run(bench).into());
        Self { topic: "", name, about, baseline: None, large: false, listed: true, only_on: None, traffic: None, run }
    }

    pub fn traffic(name: &'static str, about: &'static str, traffic: Traffic) -> Self {
        Self { traffic: Some(traffic.clone()), ..Self::new(name, about, |bench| traffic.stage(bench).flow()) }
    }

    /// The baseline must be declared earlier.
    pub fn against(self, baseline: &'static str) -> Self {
        Self { baseline: Some(baseline), ..self }
    }

    pub fn large(self) -> Self {
        Self { large: true, ..self }
    }

    /// For a baseline whose figures all appear beside others.
    pub fn unlisted(self) -> Self {
        Self { listed: false, ..self }
    }

    pub fn only_on(self, store: Store) -> Self {
        Self { only_on: Some(store), ..self }
    }

    /// For requests that are never stored, which a second store would only measure again.
    pub fn unstored(self) -> Self {
        self.only_on(Store::Sqlite)
    }
}
