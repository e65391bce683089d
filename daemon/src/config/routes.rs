//! From a method and a path to a REST service.

use std::collections::BTreeMap;
use std::fmt;

use hashbrown::HashMap;
use http::Method;
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::Name;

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
        if path.starts_with("/_") {
            return Err("paths that start with /_ are the daemon's".into());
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
}

impl fmt::Display for RestRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method.as_ref().map_or("ANY", Method::as_str), self.path)
    }
}

/// A route with its own method outranks one with `ANY`.
#[derive(Debug, Default)]
pub struct Routes {
    by_method: HashMap<Method, matchit::Router<Name>>,
    any: matchit::Router<Name>,
}

pub enum NoRoute {
    NotFound,
    OnlyWith(Vec<Method>),
}

impl Routes {
    pub fn add(&mut self, route: &RestRoute, service: &Name) -> Result<(), String> {
        let router = route.method.clone().map_or(&mut self.any, |method| self.by_method.entry(method).or_default());
        router.insert(&route.path, service.clone()).map_err(|error| match error {
            matchit::InsertError::Conflict { with } => format!("it clashes with the route {with}"),
            other => other.to_string(),
        })
    }

    /// The service, and the route's parameters.
    pub fn find(&self, method: &Method, path: &str) -> Result<(&Name, BTreeMap<String, String>), NoRoute> {
        let mut routers = self.by_method.get(method).into_iter().chain([&self.any]);
        if let Some(found) = routers.find_map(|router| router.at(path).ok()) {
            let decoded =
                |(name, value): (&str, &str)| (name.into(), percent_decode_str(value).decode_utf8_lossy().into());
            return Ok((found.value, found.params.iter().map(decoded).collect()));
        }
        let others = self.by_method.iter().filter(|(_, router)| router.at(path).is_ok());
        let allowed: Vec<_> = others.map(|(method, _)| method.clone()).collect();
        Err(if allowed.is_empty() { NoRoute::NotFound } else { NoRoute::OnlyWith(allowed) })
    }
}
