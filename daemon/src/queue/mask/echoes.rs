//! Credentials that a result repeats.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::ops::Range;

use http::{HeaderMap, HeaderValue};

use super::HIDDEN;
use crate::model::{Message, Reply, is_credential};

/// The credentials that a backend was sent, and may echo.
#[derive(Clone, Copy)]
pub struct Sent<'a> {
    pub request: &'a HeaderMap,
    pub connectors: &'a [HeaderValue],
}

impl<'a> Sent<'a> {
    pub fn hidden_in(self, text: &str) -> String {
        without(text, self.secrets())
    }

    /// Marks a result's headers that repeat one as sensitive, and gives the first place at which its body repeats each.
    pub fn echoes(self, reply: &mut Reply) -> Vec<Range<usize>> {
        for secret in self.secrets() {
            let repeats =
                |value: &&mut HeaderValue| memchr::memmem::find(value.as_bytes(), secret.as_bytes()).is_some();
            reply.message.headers.values_mut().filter(repeats).for_each(|value| value.set_sensitive(true));
        }
        let text = LazyCell::new(|| searchable(&reply.message));
        self.secrets().filter_map(|secret| text.find(secret).map(|at| at..at + secret.len())).collect()
    }

    fn secrets(self) -> impl Iterator<Item = &'a str> {
        /// Anything shorter would be found all over by chance.
        const SHORTEST: usize = 6;
        let callers = self.request.iter().filter(|(name, value)| value.is_sensitive() || is_credential(name));
        let credentials = callers.map(|(_, value)| value).chain(self.connectors);
        credentials
            .filter_map(|value| value.to_str().ok()?.rsplit(' ').next())
            .filter(|secret| secret.len() >= SHORTEST)
    }
}

pub fn searchable(message: &Message) -> Cow<'_, str> {
    let lossy = |_| String::from_utf8_lossy(&message.decoded().unwrap_or_default()).into_owned().into();
    message.text().unwrap_or_else(lossy)
}

pub fn without<'a>(text: &str, secrets: impl Iterator<Item = &'a str>) -> String {
    secrets.filter(|secret| !secret.is_empty()).fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
}
