//! The documents that clients are built from. They need no credentials, as tools fetch them with none.

use http::StatusCode;
use http::request::Parts;
use http::uri::Authority;

use crate::artifact;
use crate::config::{Config, SoapEndpoint};
use crate::model::{Message, Reply, header};

pub fn openapi(config: &Config, package: &str, head: &Parts) -> Reply {
    match artifact::openapi(config, package, &origin(config, head)) {
        Some(document) => Reply::new(StatusCode::OK, Message::json(&document)),
        None => Reply::problem(StatusCode::NOT_FOUND, "there is no such package"),
    }
}

/// `None` if the query asks for no document.
pub fn wsdl(config: &Config, endpoint: &SoapEndpoint, head: &Parts) -> Option<Reply> {
    let query = head.uri.query()?.to_ascii_lowercase();
    let address = origin(config, head) + head.uri.path();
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

/// Where the caller reached the daemon.
fn origin(config: &Config, head: &Parts) -> String {
    let first = |name| Some(head.headers.get(name)?.to_str().ok()?.split(',').next()?.trim());
    let secure = first(header::FORWARDED_PROTO).is_some_and(|scheme| scheme.eq_ignore_ascii_case("https"));
    let host = first(header::FORWARDED_HOST).and_then(|host| host.parse::<Authority>().ok());
    let host = host.map_or(config.daemon.listen.0.to_string(), |host| host.to_string());
    format!("{}://{host}", if secure { "https" } else { "http" })
}
