//! Making a backend's `Location` lead back through the daemon.

use http::header::{CONTENT_LOCATION, HOST, LOCATION};
use url::{Position, Url};

use crate::config::Connector;
use crate::model::{Reply, Request, header};

/// `sent` is the path that `request` was forwarded to, after the connector's own.
pub fn rewrite(reply: &mut Reply, request: &Request, connector: &Connector, sent: &str) {
    for name in [LOCATION, CONTENT_LOCATION] {
        let rewritten =
            reply.message.header(&name).and_then(|given| Ends::of(request, connector, sent)?.outside(given));
        if let Some(Ok(value)) = rewritten.map(|text| text.parse()) {
            reply.message.headers.insert(name, value);
        }
    }
}

/// One resource's address at the backend, and as its caller knows it.
struct Ends<'a> {
    backend: &'a Url,
    /// What the backend is told that it is called, if that is not its address.
    alias: Option<&'a str>,
    backend_path: String,
    scheme: &'a str,
    host: &'a str,
    path: &'a str,
}

impl<'a> Ends<'a> {
    fn of(request: &'a Request, connector: &'a Connector, sent: &str) -> Option<Self> {
        let first = |name| Some(request.message.header(name)?.split(',').next()?.trim());
        let backend = connector.url.as_ref()?;
        let own = if sent.is_empty() { backend.path() } else { backend.path().trim_end_matches('/') };
        let slash = if sent.is_empty() || sent.starts_with('/') { "" } else { "/" };
        Some(Self {
            backend,
            alias: connector.headers.0.iter().find(|(name, _)| name == HOST).and_then(|(_, host)| host.0.to_str().ok()),
            backend_path: [own, slash, sent].concat(),
            scheme: first(header::FORWARDED_PROTO)?,
            host: first(header::FORWARDED_HOST)?,
            path: &request.path,
        })
    }

    /// `None` if it is to stay as it is.
    fn outside(&self, location: &str) -> Option<String> {
        if location.starts_with('/') && !location.starts_with("//") {
            return self.outside_path(location);
        }
        let (url, (_, after_scheme)) = (self.backend.join(location).ok()?, location.split_once("//")?);
        let (host, path) = after_scheme.split_at(after_scheme.find(['/', '?', '#']).unwrap_or(after_scheme.len()));
        let mut names =
            [&self.backend[Position::BeforeHost..Position::AfterPort], self.host].into_iter().chain(self.alias);
        let is_named = names.any(|name| name.eq_ignore_ascii_case(host)) && url.scheme() == self.scheme;
        let is_aliased =
            self.alias.is_some_and(|alias| alias.eq_ignore_ascii_case(host)) && url.scheme() == self.backend.scheme();
        (url.origin() == self.backend.origin() || is_named || is_aliased)
            .then(|| format!("{}://{}{}", self.scheme, self.host, self.outside_path(path).as_deref().unwrap_or(path)))
    }

    /// The two paths differ only before the segments that they both end with. That start is swapped.
    fn outside_path(&self, given: &str) -> Option<String> {
        let shared = self.backend_path.rsplit('/').zip(self.path.rsplit('/')).take_while(|(a, b)| a == b);
        let shared: usize = shared.map(|(segment, _)| segment.len() + 1).sum();
        let [inner, outer] = [&self.backend_path, self.path].map(|path| &path[..path.len().saturating_sub(shared)]);
        let rest = given.strip_prefix(inner).filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']))?;
        let path = format!("{}{outer}{rest}", if outer.is_empty() && !rest.starts_with('/') { "/" } else { "" });
        // Two slashes would make it another host's address.
        Some(path).filter(|path| !path.starts_with("//"))
    }
}

#[test]
fn only_the_backends_own_addresses_are_changed() {
    let backend = Url::parse("http://core:80/v2").unwrap();
    let outside = |backend_path: &str, path, location| {
        let ends = Ends {
            backend: &backend,
            alias: None,
            backend_path: backend_path.into(),
            scheme: "https",
            host: "api",
            path,
        };
        ends.outside(location).unwrap_or_else(|| location.into())
    };
    for (given, wanted) in [
        ("http://CORE:80/v2/loans/8?a=%2F#b", "https://api/loans/8?a=%2F#b"),
        ("https://core/v2", "https://api/"),
        ("//core/v2/x", "https://api/x"),
        ("https://api/v2/loans/8", "https://api/loans/8"),
        ("/v2/loans/8", "/loans/8"),
        ("/v2//evil.example", "/v2//evil.example"),
        ("/v22/x", "/v22/x"),
        ("8/notes", "8/notes"),
        ("http://core:81/v2/x", "http://core:81/v2/x"),
        ("https://pay.example/v2/x?back=http://core/", "https://pay.example/v2/x?back=http://core/"),
    ] {
        assert_eq!(outside("/v2/loans/7", "/loans/7", given), wanted);
    }
    assert_eq!(outside("/v2/loans", "/api/loans", "/v2/loans/8"), "/api/loans/8");
    assert_eq!(outside("/loans", "/loans", "http://core/other"), "https://api/other");
}
