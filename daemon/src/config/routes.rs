//! From a method and a path to a REST service.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use hashbrown::HashMap;
use http::Method;
use percent_encoding::percent_decode_str;
use regex::{Captures, Regex};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::Name;
use crate::model::path::canonical;

/// Whether a canonical path is one of the daemon's own, or is under one.
pub fn is_own_path(path: &str) -> bool {
    let first = path.strip_prefix("/_").and_then(|rest| rest.split('/').next());
    matches!(first, Some("health" | "ready" | "items" | "packages"))
}

/// `METHOD /path/{param}/{*rest}`; the method may be `ANY`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct RestRoute {
    pub method: Option<Method>,
    pub path: String,
}

impl TryFrom<String> for RestRoute {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let shape = "write a method and a path, such as \"PUT /loans/{number}\"";
        let [method, path] = text.split_whitespace().collect::<Vec<_>>()[..] else { return Err(shape.into()) };
        if !path.starts_with('/') || path.contains(['?', '#']) || !path.is_ascii() {
            return Err(format!("{shape}, with no query, and percent-encoded where it is not ASCII"));
        }
        if is_own_path(&canonical(path)) {
            return Err("/_health, /_ready, /_items and /_packages are the daemon's own paths".into());
        }
        let method = method.to_ascii_uppercase();
        let known = ["ANY", "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY"];
        if !known.contains(&method.as_str()) {
            return Err(format!("unknown method `{method}`{}", crate::expr::suggest(&method, known)));
        }
        Ok(Self { method: method.parse().ok().filter(|_| method != "ANY"), path: path.to_owned() })
    }
}

impl RestRoute {
    pub fn params(&self) -> impl Iterator<Item = &str> {
        self.path.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0.trim_start_matches('*')))
    }

    /// The name of its catch-all parameter, and the number of slashes before that.
    pub fn catch_all(&self) -> Option<(&str, usize)> {
        let (before, name) = self.path.strip_suffix('}')?.rsplit_once("{*")?;
        Some((name, before.matches('/').count()))
    }

    /// Its path with the fixed parts in their canonical spelling, and each `{parameter}` as `rename` gives it.
    pub(super) fn pattern(&self, rename: impl Fn(&str) -> &str) -> String {
        static PART: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\{\{|\}\}|(\{[^}]*\})|[^{}]+").expect("it is valid"));
        let part = |found: &Captures<'_>| match &found[0] {
            parameter if found.get(1).is_some() => rename(parameter).to_owned(),
            brace @ ("{{" | "}}") => canonical(&brace[1..]).into_owned(),
            fixed => canonical(fixed).into_owned(),
        };
        PART.replace_all(&self.path, part).into_owned()
    }
}

impl fmt::Display for RestRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method.as_ref().map_or("ANY", Method::as_str), self.path)
    }
}

/// Paths by method. A route with the request's own method comes first, then for `HEAD` one with `GET`, then `ANY`.
#[derive(Debug)]
pub(super) struct Table<T> {
    by_method: HashMap<Method, matchit::Router<T>>,
    any: matchit::Router<T>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { by_method: HashMap::new(), any: matchit::Router::new() }
    }
}

impl<T> Table<T> {
    pub fn insert(&mut self, method: Option<Method>, pattern: &str, value: T) -> Result<(), matchit::InsertError> {
        method.map_or(&mut self.any, |method| self.by_method.entry(method).or_default()).insert(pattern, value)
    }

    pub fn at<'p>(&self, method: &Method, path: &'p str) -> Option<matchit::Match<'_, 'p, &T>> {
        let methods = [method].into_iter().chain((method == Method::HEAD).then_some(&Method::GET));
        methods
            .filter_map(|method| self.by_method.get(method))
            .chain([&self.any])
            .find_map(|router| router.at(path).ok())
    }
}

#[derive(Debug, Default)]
pub struct Routes(Table<Name>);

pub struct Matched<'a> {
    pub service: &'a Name,
    /// Decoded.
    pub params: BTreeMap<String, String>,
}

pub enum NoRoute {
    NotFound,
    OnlyWith(Vec<Method>),
}

impl Routes {
    pub fn add(&mut self, route: &RestRoute, service: &Name) -> Result<(), String> {
        let added = self.0.insert(route.method.clone(), &route.pattern(|name| name), service.clone());
        added.map_err(|error| match error {
            matchit::InsertError::Conflict { with } => format!("it clashes with the route {with}"),
            other => other.to_string(),
        })
    }

    /// `path` is canonical.
    pub fn find(&self, method: &Method, path: &str) -> Result<Matched<'_>, NoRoute> {
        if let Some(found) = self.0.at(method, path) {
            let decoded =
                |(name, value): (&str, &str)| (name.into(), percent_decode_str(value).decode_utf8_lossy().into());
            return Ok(Matched { service: found.value, params: found.params.iter().map(decoded).collect() });
        }
        let others = self.0.by_method.iter().filter(|(_, router)| router.at(path).is_ok());
        let allowed: Vec<_> = others.map(|(method, _)| method.clone()).collect();
        Err(if allowed.is_empty() { NoRoute::NotFound } else { NoRoute::OnlyWith(allowed) })
    }
}
