//! Paths that a backend may take for another package's.
//!
//! A package's authentication guards its routes. But a backend gets the path as it was sent, and may read `/x//admin`
//! or `/x/Admin` as `/x/admin`. If another package's route had matched that spelling, the guard would be passed.

use hashbrown::HashMap;
use http::Method;

use super::routes::Table;
use super::{Config, RestRoute};
use crate::model::Name;
use crate::model::path::other_readings;

/// The packages at each route, for a backend that ignores letter case and a last slash. `None` with only one package.
#[derive(Debug, Default)]
pub(super) struct Lookalikes(Option<Table<Vec<Name>>>);

fn folded(path: &str) -> String {
    format!("/{}", path.trim_matches('/').to_ascii_lowercase())
}

impl Lookalikes {
    pub fn of(config: &Config) -> Self {
        let mut packages: HashMap<_, Vec<Name>> = HashMap::new();
        for service in config.services.values() {
            let soap =
                service.soap.as_ref().map(|soap| RestRoute { method: None, path: soap.path_in(&service.package) });
            let Some(route) = service.rest.clone().or(soap) else { continue };
            let pattern = folded(&route.pattern(|name| if name.starts_with("{*") { "{*rest}" } else { "{one}" }));
            // What serves everything under a path often serves that path too.
            let prefix = pattern.strip_suffix("/{*rest}").filter(|prefix| !prefix.is_empty()).map(str::to_owned);
            for pattern in prefix.into_iter().chain([pattern]) {
                packages.entry((route.method.clone(), pattern)).or_default().push(service.package.clone());
            }
        }
        let mut names = packages.values().flatten();
        if names.next().is_none_or(|first| names.all(|name| name == first)) {
            return Self(None);
        }
        let mut patterns: Vec<_> = packages.into_iter().collect();
        patterns.sort_by(|((_, a), _), ((_, b), _)| a.cmp(b));
        let mut table = Table::default();
        for ((method, pattern), packages) in patterns {
            // Two that clash differ only in letter case, so the backend tells them apart.
            _ = table.insert(method, &pattern, packages);
        }
        Self(Some(table))
    }
}

impl Config {
    /// Whether a canonical path that leads to `package` might be read by a backend as one of another package.
    pub fn is_ambiguous(&self, method: &Method, path: &str, package: &Name) -> bool {
        let Some(table) = &self.lookalikes.0 else { return false };
        let is_guarded = |name: &Name| self.packages.get(name).is_some_and(|other| !other.is_open());
        let passes_a_guard = |path: &str| {
            let folded = folded(path);
            table
                .at(method, &folded)
                .is_some_and(|found| !found.value.contains(package) && found.value.iter().any(is_guarded))
        };
        let leads_elsewhere = |path: &str| self.package_at(method, path).is_some_and(|other| other != package);
        passes_a_guard(path) || other_readings(path).iter().any(|path| leads_elsewhere(path) || passes_a_guard(path))
    }

    /// The package that serves a canonical path.
    pub fn package_at(&self, method: &Method, path: &str) -> Option<&Name> {
        let rest = || Some(&self.services.get(self.routes.find(method, path).ok()?.service)?.package);
        self.soap_endpoints.get(path).map(|endpoint| &endpoint.package).or_else(rest)
    }
}
