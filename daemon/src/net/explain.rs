//! Plain words for why a call failed.

use std::error::Error;
use std::io;

use raincheck_common::tls;

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // An I/O error's `source` skips the error that it wraps.
    std::iter::successors(Some(error), |error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => (*error).source(),
    })
}

/// In TLS 1.3 the server's verdict on a client's certificate comes after the client has started to write.
pub fn refused_our_certificate(error: &hyper::Error) -> bool {
    causes(error).filter_map(|cause| cause.downcast_ref()).any(tls::refused_our_certificate)
}

pub fn describe(error: &(dyn Error + 'static)) -> String {
    let root = causes(error).last().unwrap_or(error);
    if let Some(error) = root.downcast_ref::<rustls::Error>() {
        return tls::explain(error);
    }
    match (root.downcast_ref::<io::Error>(), root.downcast_ref::<hyper::Error>()) {
        (Some(error), _) if error.raw_os_error().is_some() => {
            error.to_string().split(" (os error").next().unwrap_or_default().to_lowercase()
        }
        (_, Some(error)) if error.is_parse() => format!("the reply is not HTTP: {error}"),
        (_, Some(error)) if error.is_incomplete_message() => "connection closed with no reply".into(),
        _ if causes(error).filter_map(|cause| cause.downcast_ref()).any(is_early_end) => {
            "connection closed before the reply was complete".into()
        }
        _ => root.to_string(),
    }
}

fn is_early_end(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::UnexpectedEof
}
