//! The verdict on a step's result, and the words for it.

use std::time::{Duration, SystemTime};

use http::StatusCode;
use http::header::{LOCATION, RETRY_AFTER};

use crate::model::soap::Fault;
use crate::model::{Ending, Failure, Reply};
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
    if retry { Ending::Retry { asked: false, after: retry_after(reply) } } else { Ending::Rejected }
}

pub fn is_worth_retrying(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 423 | 425 | 429 | 500 | 502 | 503 | 504)
}

/// `whole_lane`: whether every item of the target comes to this step.
pub fn of_failure(failure: &Failure, whole_lane: bool) -> Ending {
    match failure {
        Failure::NotSent(_) => Ending::Retry { asked: false, after: None },
        Failure::Unknown(_) => Ending::Unknown { timed_out: false },
        Failure::TimedOut(_) => Ending::Unknown { timed_out: true },
        Failure::Held { wait, .. } => Ending::Held { wait: *wait, whole_lane },
    }
}

pub fn retry_after(reply: &Reply) -> Option<Duration> {
    let text = reply.message.header(RETRY_AFTER)?.trim();
    let date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(date)
}

/// Such as `core: HTTP 422, saying: unknown currency`. `condition` is the one that gave the verdict, if one did.
pub fn describe(who: &str, reply: &Reply, condition: Option<&str>, mask: Mask<'_>, sent: Sent<'_>) -> String {
    let (mut error, said) = match Fault::find(&reply.message) {
        Some(fault) => (format!("{who}: SOAP fault {:.100}", fault.code), Some(fault.reason.into())),
        None => (format!("{who}: HTTP {}", reply.status.as_u16()), reply.message.text().ok()),
    };
    if let Some(location) = reply.message.header(LOCATION).filter(|_| reply.status.is_redirection()) {
        let masked = location.split_once('?').map(|(path, query)| format!("{path}?{}", mask.text(query)));
        let masked = sent.hidden_in(masked.as_deref().unwrap_or(location));
        error.extend(" to ".chars().chain(masked.chars().take(EXCERPT_CHARS)));
    }
    if let Some(condition) = condition {
        error += &format!(" and {condition} is true");
    }
    if let Some(text) = said.filter(|text| !matches!(text.trim(), "" | "{}")) {
        // Masked before it is cut, but only so much: what a mask cannot make sense of at the cut, it hides.
        let start = &text[..text.floor_char_boundary(16 * EXCERPT_CHARS)];
        error += SAYING;
        error.extend(sent.hidden_in(&mask.text(start.trim())).chars().take(EXCERPT_CHARS));
    }
    error
}
