//! What a result says of itself, and the words for a failure.

use http::StatusCode;
use http::header::LOCATION;

use super::retry_after::retry_after;
use crate::metrics::Fate;
use crate::model::soap::Fault;
use crate::model::{Ending, Reply};
use crate::queue::{Mask, SAYING, Sent};

/// How much of a failed result is quoted in its error.
const EXCERPT_CHARS: usize = 200;

/// By what the result says of itself, when no condition has spoken.
pub fn of_result(reply: &Reply, success_status: &[u16]) -> Ending {
    let retry = match Fault::find(&reply.message) {
        Some(fault) => fault.code.is_transient(),
        None if reply.status.is_success() || success_status.contains(&reply.status.as_u16()) => return Ending::Success,
        None => is_worth_retrying(reply.status),
    };
    if retry { Ending::Retry { asked: false, after: retry_after(&reply.message) } } else { Ending::Rejected }
}

pub fn is_worth_retrying(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 423 | 425 | 429 | 500 | 502 | 503 | 504)
}

/// For a result that is not a success. If the backend checked credentials of the connector's own, `is_own_login`.
pub fn fate_of(status: StatusCode, is_own_login: bool) -> Fate {
    match status.as_u16() {
        304 => Fate::Served,
        401 | 403 if is_own_login => Fate::Failed,
        407 | 408 | 429 | 500.. => Fate::Failed,
        _ => Fate::Refused,
    }
}

/// Such as `core: HTTP 422, saying: unknown currency`. `condition` says which gave the verdict, if one did.
pub fn describe(who: &str, reply: &Reply, condition: Option<&str>, mask: Mask<'_>, sent: Sent<'_>) -> String {
    let (mut error, said) = match Fault::find(&reply.message) {
        Some(fault) => (format!("{who}: SOAP fault {:.100}", fault.code), Some(fault.reason.into())),
        None => (format!("{who}: HTTP {}", reply.status.as_u16()), reply.message.text().ok()),
    };
    if let Some(location) = reply.message.header(LOCATION).filter(|_| reply.status.is_redirection()) {
        let masked = sent.hidden_in(&mask.url(location));
        error.extend(" to ".chars().chain(masked.chars().take(EXCERPT_CHARS)));
    }
    if let Some(condition) = condition {
        error += &format!(" and {condition}");
    }
    if let Some(text) = said.filter(|text| !matches!(text.trim(), "" | "{}")) {
        // Masked before it is cut, but only so much: what a mask cannot make sense of at the cut, it hides.
        let start = &text[..text.floor_char_boundary(16 * EXCERPT_CHARS)];
        error += SAYING;
        error.extend(sent.hidden_in(&mask.text(start.trim())).chars().take(EXCERPT_CHARS));
    }
    error
}
