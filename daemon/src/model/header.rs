//! The names of the headers that Raincheck reads or writes, beside the standard ones.

use http::{HeaderMap, HeaderName, HeaderValue};

pub const ITEM: HeaderName = HeaderName::from_static("raincheck-item");
pub const ATTEMPT: HeaderName = HeaderName::from_static("raincheck-attempt");
pub const CALLER: HeaderName = HeaderName::from_static("raincheck-caller");
pub const CUT: HeaderName = HeaderName::from_static("raincheck-cut");
pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
pub const PREFER: HeaderName = HeaderName::from_static("prefer");
pub const PREFERENCE_APPLIED: HeaderName = HeaderName::from_static("preference-applied");
pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
pub const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
pub const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");

pub const MESSAGE_ID: HeaderName = HeaderName::from_static("amqp-message-id");
pub const CORRELATION_ID: HeaderName = HeaderName::from_static("amqp-correlation-id");
pub const REPLY_TO: HeaderName = HeaderName::from_static("amqp-reply-to");
pub const SUBJECT: HeaderName = HeaderName::from_static("amqp-subject");
pub const GROUP_ID: HeaderName = HeaderName::from_static("amqp-group-id");
/// On a reply to a message.
pub const STATUS: HeaderName = HeaderName::from_static("raincheck-status");
/// These two tell a listener's reply connector where and how to send, and go no further.
pub const ADDRESS: HeaderName = HeaderName::from_static("raincheck-address");
pub const AS_TEXT: HeaderName = HeaderName::from_static("raincheck-as-text");

/// Removes the `Raincheck-*` headers, which only the daemon may set. CGI and its heirs read `_` as `-`, so those go too.
pub fn remove_own(headers: &mut HeaderMap) {
    remove_where(headers, |name, _| is_own(name));
}

pub fn is_own(name: &HeaderName) -> bool {
    name.as_str().strip_prefix("raincheck").is_some_and(|rest| rest.starts_with(['-', '_']))
}

/// For what is to go on a broker, where it is kept, and read by more than it was meant for.
pub fn remove_credentials(headers: &mut HeaderMap) {
    remove_where(headers, |name, value| value.is_sensitive() || super::is_credential(name));
}

pub fn remove_where(headers: &mut HeaderMap, is_unwanted: impl Fn(&HeaderName, &HeaderValue) -> bool) {
    let unwanted: Vec<_> =
        headers.iter().filter(|(name, value)| is_unwanted(name, value)).map(|(name, _)| name.clone()).collect();
    unwanted.iter().for_each(|name| drop(headers.remove(name)));
}
