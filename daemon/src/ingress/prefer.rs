//! The `Prefer` header (RFC 7240).

use std::time::Duration;

use http::HeaderMap;

use crate::model::header::PREFER;

const MAX_WAIT_SECONDS: u64 = 60;

#[derive(Debug, Default, PartialEq)]
pub struct Preferences {
    pub respond_async: bool,
    pub wait: Option<Duration>,
}

/// Takes the two that the daemon acts on out of the headers, and leaves the rest for the backend.
pub fn take(headers: &mut HeaderMap) -> Preferences {
    let mut taken = Preferences::default();
    let mut others = Vec::new();
    let lines = headers.get_all(PREFER).into_iter().filter_map(|line| line.to_str().ok());
    for preference in lines.flat_map(|line| line.split(',')).map(str::trim) {
        let token = preference.split(';').next().unwrap_or_default();
        let (name, value) = token.split_once('=').unwrap_or((token, ""));
        match name.trim().to_ascii_lowercase().as_str() {
            "respond-async" => taken.respond_async = true,
            "wait" => {
                let seconds = value.trim().trim_matches('"').parse::<u64>().ok();
                taken.wait = taken.wait.or(seconds.map(|seconds| Duration::from_secs(seconds.min(MAX_WAIT_SECONDS))));
            }
            _ => others.push(preference),
        }
    }
    if taken != Preferences::default() {
        match others.join(", ").parse() {
            Ok(rest) if !others.is_empty() => headers.insert(PREFER, rest),
            _ => headers.remove(PREFER),
        };
    }
    taken
}

#[test]
fn only_what_is_acted_on_is_taken() {
    let mut headers = HeaderMap::new();
    headers.append(PREFER, "Respond-Async, return=minimal".parse().unwrap());
    headers.append(PREFER, "wait = \"900\"; x, wait=1".parse().unwrap());
    assert_eq!(take(&mut headers), Preferences { respond_async: true, wait: Some(Duration::from_secs(60)) });
    assert_eq!(headers.get_all(PREFER).iter().collect::<Vec<_>>(), ["return=minimal"]);
}
