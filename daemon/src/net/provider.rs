//! Asking an identity provider for a JSON document.

use anyhow::{Context, bail};
use http::header::{ACCEPT, AUTHORIZATION, LOCATION};
use http::{HeaderValue, Method};
use serde::de::DeserializeOwned;

use super::{Client, Deadline, Exchange, Reading};
use crate::model::{Message, Reply};

const MAX_DOCUMENT: usize = 1 << 20;

impl Client {
    /// Gets the JSON at the exact URL or, given a form, posts that for it.
    pub async fn json<T: DeserializeOwned>(
        &self,
        form: Option<String>,
        credentials: Option<HeaderValue>,
        deadline: Deadline,
    ) -> anyhow::Result<T> {
        let (method, mut message) = match form {
            Some(form) => (Method::POST, Message::typed("application/x-www-form-urlencoded", form)),
            None => (Method::GET, Message::default()),
        };
        message.headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        message.headers.extend(credentials.or_else(|| self.url_credentials()).map(|value| (AUTHORIZATION, value)));
        let (target, reading) = (self.target("", None)?, Reading::Cut);
        let exchange = Exchange { method, target, message, connection: None, reading, max_body: MAX_DOCUMENT };
        let reply = self.send(exchange, deadline).await?;
        // The parser's own error could quote a token.
        match reply.message.text().ok().and_then(|text| serde_json::from_str(&text).ok()) {
            Some(document) if reply.status.is_success() => Ok(document),
            _ if !reply.status.is_success() || said(&reply, "error").is_some() => bail!(refusal(&reply)),
            _ => None.context("the reply is not the JSON that was expected; check the provider's URL"),
        }
    }
}

fn said<'a>(reply: &'a Reply, field: &str) -> Option<&'a str> {
    reply.message.data().ok()??.get(field)?.as_str()
}

/// With the provider's own words, if it uses those of RFC 6749, section 5.2.
fn refusal(reply: &Reply) -> String {
    let fix = match (said(reply, "error"), reply.status.as_u16()) {
        (Some("invalid_scope"), _) => "check `scope`",
        (Some("invalid_target" | "invalid_resource" | "access_denied"), _) => {
            "check `audience`, and the client's rights"
        }
        (Some("unauthorized_client" | "unsupported_grant_type"), _) => "allow the client this grant at the provider",
        (Some("invalid_client"), _) | (_, 401) => {
            "check `client_id` and `client_secret`, and how the provider wants them sent"
        }
        _ if reply.message.headers.contains_key(LOCATION) => {
            "a redirect is not followed, so give the provider's final URL"
        }
        (_, 404 | 405) => "check the provider's URL",
        _ => "the provider's log may say why",
    };
    let words = ["error", "error_description"].into_iter().filter_map(|field| said(reply, field));
    let words: String = words.map(|words| format!(", {:.200}", words.lines().next().unwrap_or_default())).collect();
    format!("HTTP {}{words}; {fix}", reply.status.as_u16())
}
