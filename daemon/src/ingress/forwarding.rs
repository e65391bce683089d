//! The headers that tell a backend how a request reached it.

use http::header::{Entry, HOST, VIA};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Version};

use crate::auth::Peer;
use crate::config::Daemon;
use crate::connector::strip_hop_by_hop;
use crate::model::header;

/// Leaves only end-to-end headers that can be believed, and adds this hop.
pub fn take_over(head: &mut Parts, peer: &Peer, settings: &Daemon) {
    let headers = &mut head.headers;
    let host = headers.remove(HOST).or_else(|| head.uri.authority()?.as_str().parse().ok());
    strip_hop_by_hop(headers);
    let is_trusted = settings.trusts(peer.address);
    header::remove_where(headers, |name, _| header::is_own(name) || (!is_trusted && is_set_by_proxies(name)));
    headers.reserve(4);
    append(headers, header::FORWARDED_FOR, peer.hop.clone());
    if let Some(host) = host {
        headers.entry(header::FORWARDED_HOST).or_insert(host);
    }
    let scheme = if peer.tls { "https" } else { "http" };
    headers.entry(header::FORWARDED_PROTO).or_insert(HeaderValue::from_static(scheme));
    let via = match head.version {
        Version::HTTP_10 => "1.0 raincheck",
        Version::HTTP_2 => "2 raincheck",
        _ => "1.1 raincheck",
    };
    append(headers, VIA, HeaderValue::from_static(via));
}

/// CGI and its heirs read `_` as `-`.
fn is_set_by_proxies(name: &HeaderName) -> bool {
    let starts = |with: &str| {
        name.as_str().bytes().map(|byte| if byte == b'_' { b'-' } else { byte }).take(with.len()).eq(with.bytes())
    };
    name == "forwarded" || starts("x-forwarded-") || starts("x-real-ip")
}

/// On one line, because many backends read only the first.
fn append(headers: &mut HeaderMap, name: HeaderName, hop: HeaderValue) {
    match headers.entry(name) {
        Entry::Vacant(hops) => _ = hops.insert(hop),
        Entry::Occupied(mut hops) => {
            let all: Vec<_> = hops.iter().chain([&hop]).map(HeaderValue::as_bytes).collect();
            _ = HeaderValue::from_bytes(&all.join(&b", "[..])).map(|all| hops.insert(all));
        }
    }
}
