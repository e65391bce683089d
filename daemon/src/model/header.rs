//! The names of the headers that Raincheck reads or writes, beside the standard ones.

use http::HeaderName;

pub const ITEM: HeaderName = HeaderName::from_static("raincheck-item");
pub const ATTEMPT: HeaderName = HeaderName::from_static("raincheck-attempt");
pub const CALLER: HeaderName = HeaderName::from_static("raincheck-caller");
pub const CUT: HeaderName = HeaderName::from_static("raincheck-cut");
pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
pub const PREFER: HeaderName = HeaderName::from_static("prefer");
pub const PREFERENCE_APPLIED: HeaderName = HeaderName::from_static("preference-applied");
pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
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
pub fn remove_own(headers: &mut http::HeaderMap) {
    let is_own =
        |name: &&HeaderName| name.as_str().strip_prefix("raincheck").is_some_and(|rest| rest.starts_with(['-', '_']));
    let own: Vec<_> = headers.keys().filter(is_own).cloned().collect();
    own.iter().for_each(|name| drop(headers.remove(name)));
}
