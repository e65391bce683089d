//! The documents that clients are built from. They need no credentials, as tools fetch them with none.

use http::StatusCode;
use http::header::HOST;
use http::request::Parts;
use http::uri::Authority;

use crate::artifact;
use crate::auth::Peer;
use crate::config::{Config, SoapEndpoint};
use crate::model::{Message, Reply};

pub fn openapi(config: &Config, package: &str, peer: &Peer, head: &Parts) -> Reply {
    match artifact::openapi(config, package, &origin(config, peer, head)) {
        Some(document) => Reply::new(StatusCode::OK, Message::json(&document)),
        None => Reply::problem(StatusCode::NOT_FOUND, "there is no such package"),
    }
}

/// `None` if the query asks for no document.
pub fn wsdl(config: &Config, endpoint: &SoapEndpoint, peer: &Peer, head: &Parts) -> Option<Reply> {
    let query = head.uri.query()?.to_ascii_lowercase();
    let address = origin(config, peer, head) + head.uri.path();
    let own = config.packages.get(&endpoint.package)?.wsdl.as_ref();
    let text = match (query.split_once('=').unwrap_or((&query, "")), own) {
        (("wsdl", "raincheck"), _) | (("wsdl", _), None) => Some(artifact::wsdl(config, endpoint, &address)),
        (("wsdl", _), Some(own)) => own.document(0, &address),
        (("import", number), Some(own)) => number.parse().ok().and_then(|number| own.document(number, &address)),
        _ => return None,
    };
    Some(match text {
        Some(text) => Reply::new(StatusCode::OK, Message::typed("text/xml; charset=utf-8", text)),
        None => Reply::problem(StatusCode::NOT_FOUND, "the WSDL has no such import"),
    })
}

/// Where the caller reached the daemon. The headers need no trust: they change only their own sender's reply.
fn origin(config: &Config, peer: &Peer, head: &Parts) -> String {
    let first = |name: &str| Some(head.headers.get(name)?.to_str().ok()?.split(',').next()?.trim());
    let secure = first("x-forwarded-proto").map_or(peer.tls, |scheme| scheme.eq_ignore_ascii_case("https"));
    let named = first("x-forwarded-host").or(first(HOST.as_str())).and_then(|host| host.parse::<Authority>().ok());
    let host = named.as_ref().or(head.uri.authority()).map_or(config.daemon.listen.0.to_string(), Authority::to_string);
    format!("{}://{host}", if secure { "https" } else { "http" })
}
