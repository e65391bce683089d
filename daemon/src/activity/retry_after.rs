//! A backend's `Retry-After`, in the forms that servers really send.

use std::time::Duration;

use chrono::{DateTime, Utc};
use http::header::{DATE, RETRY_AFTER};

use crate::model::Message;

/// A number of seconds above this is a Unix time. As a wait it would be over thirty years.
const LEAST_UNIX_TIME: f64 = 1e9;

pub fn retry_after(reply: &Message) -> Option<Duration> {
    let text = reply.header(RETRY_AFTER)?.trim().trim_matches('"');
    // A time is on the backend's clock, which its `Date` shows.
    let now = || reply.header(DATE).and_then(time).unwrap_or_else(Utc::now);
    if let Some(time) = time(text) {
        return (time - now()).to_std().ok();
    }
    // A proxy may have joined two copies of the header.
    let first = text.split([',', ';']).next()?.trim();
    let seconds = match first.parse::<f64>() {
        Ok(millis) if millis > LEAST_UNIX_TIME * 1000.0 => (millis - now().timestamp_millis() as f64) / 1000.0,
        Ok(seconds) if seconds > LEAST_UNIX_TIME => seconds - now().timestamp() as f64,
        Ok(seconds) => seconds,
        Err(_) => return humantime::parse_duration(first).ok(),
    };
    Duration::try_from_secs_f64(seconds.min(LEAST_UNIX_TIME)).ok().filter(|_| !seconds.is_nan())
}

fn time(text: &str) -> Option<DateTime<Utc>> {
    let in_mail = || DateTime::parse_from_rfc2822(&text.replace("UTC", "GMT")).ok().map(DateTime::into);
    let in_iso = || text.parse().ok().or_else(|| Some(text.parse::<chrono::NaiveDateTime>().ok()?.and_utc()));
    httpdate::parse_http_date(text).ok().map(DateTime::from).or_else(in_mail).or_else(in_iso)
}

#[test]
fn every_usual_form_is_read() {
    let wait = |text: &'static str| {
        let headers = [(DATE, "Wed, 21 Oct 2026 07:28:00 GMT"), (RETRY_AFTER, text)];
        let headers = headers.map(|(name, value)| (name, http::HeaderValue::from_static(value)));
        retry_after(&Message::new(headers.into_iter().collect(), bytes::Bytes::new())).map(|wait| wait.as_secs_f64())
    };
    let two_minutes = "120|120.0|120, 120|120s|2 minutes|1792567800|1792567800000|Wed, 21 Oct 2026 07:30:00 GMT|\
        Wednesday, 21-Oct-26 07:30:00 GMT|Wed Oct 21 07:30:00 2026|Wed, 21 Oct 2026 09:30:00 +0200|\
        Wed, 21 Oct 2026 07:30:00 UTC|2026-10-21T07:30:00Z|2026-10-21T07:30:00";
    for text in two_minutes.split('|') {
        assert_eq!(wait(text), Some(120.0), "{text}");
    }
    assert_eq!(
        ["1.5", "-1", "soon", "NaN", "Wed, 21 Oct 2026 07:00:00 GMT"].map(wait),
        [Some(1.5), None, None, None, None]
    );
}
