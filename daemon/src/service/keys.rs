//! A request's idempotency key: whose it is, and what the backend gets in its place.
//!
//! Two mistakes are possible. To take two callers for one gives one of them the other's reply, and loses a request. To
//! take one caller for two only passes a repeat on to the backend, under the same key. So in doubt they are two.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::header::AUTHORIZATION;
use http::uri::Authority;
use http::{HeaderMap, HeaderName};
use regex::Regex;

use crate::auth::Identity;
use crate::config::{Action, Config, Plan, Service};
use crate::expr::{ExprError, Scope};
use crate::model::{Digest, Message, Request, digest, header, is_credential};
use crate::queue::{CallerKey, Item};

/// Who sent a request, as far as the daemon knows.
#[derive(Clone, Copy)]
pub struct Sender<'a> {
    pub identity: &'a Identity,
    /// Names the session that its cookie led to.
    pub session: Option<Digest>,
}

/// All of it is absent for a request with no key.
#[derive(Default)]
pub struct Keyed {
    /// What makes a later request a repeat of this one, if its service can queue.
    pub dedupe: Option<Digest>,
    /// Of the request, if its key came as a header.
    pub fingerprint: Option<Digest>,
    /// Of the headers that must also be the same in a repeat, if the daemon has not checked its caller.
    pub sender: Option<Digest>,
    pub caller_key: Option<CallerKey>,
}

impl Keyed {
    pub fn new(
        config: &Config,
        plan: &Plan,
        service: &Service,
        scope: &Scope<'_>,
        sender: Sender<'_>,
    ) -> Result<Self, ExprError> {
        let (request, target) = (scope.request, plan.target.0.as_bytes());
        // Requests that all have an empty key are not repeats of each other.
        let given = request
            .message
            .headers
            .get(header::IDEMPOTENCY_KEY)
            .map(|key| unquoted(key.as_bytes()))
            .filter(|key| !key.is_empty());
        let worked_out =
            service.idempotency_key.as_ref().map(|expr| expr.text("idempotency_key", scope)).transpose()?;
        let Some(key) = worked_out.as_ref().map(String::as_bytes).filter(|key| !key.is_empty()).or(given) else {
            return Ok(Self::default());
        };
        let is_checked = sender.identity.caller.is_some();
        let session = sender.session.as_ref().map(|session| &session[..]);
        let dedupe = digest([target, &sender.identity.key_scope, key]);
        // A backend tells callers' keys apart by their credentials, so it must see those for itself.
        let is_known_only_there = given.is_some() && !is_checked && session.is_none();
        let passed_to = if is_known_only_there { connectors_that_see_the_caller(config, plan) } else { Vec::new() };
        if worked_out.as_ref().is_some_and(|key| !key.is_empty()) {
            let is_other_credential = |name: &HeaderName| {
                let may_be_one = name.as_str().ends_with("key") && !name.as_str().contains("idempotency");
                (is_credential(name) || may_be_one) && (is_checked || name != AUTHORIZATION)
            };
            let others = headers_digest(&request.message.headers, is_other_credential, sender.session);
            let dedupe = others.map_or(dedupe, |others| digest([&dedupe[..], &others]));
            return Ok(Self {
                dedupe: Some(dedupe),
                caller_key: Some(CallerKey { seed: dedupe, passed_to }),
                ..Self::default()
            });
        }
        // A token is renewed between resends, so only a caller's name can be part of it.
        let claimed = claimed_name(&request.message.headers).unwrap_or_default();
        let caller = if is_checked { &sender.identity.key_scope[..] } else { session.unwrap_or(&claimed) };
        let caller_key = Some(CallerKey { seed: digest([&b"key"[..], target, caller, key]), passed_to });
        if !plan.can_queue || service.idempotency_key.is_some() {
            return Ok(Self { caller_key, ..Self::default() });
        }
        let query = request.query.as_deref().unwrap_or_default();
        let parts =
            [request.method.as_str().as_bytes(), request.path.as_bytes(), query.as_bytes(), &request.message.body];
        // A broker decides who may send, and gives each message its own ID, so only credentials tell senders apart there.
        let tells_apart = if service.amqp.is_some() { is_credential } else { is_steady };
        let sender = (!is_checked)
            .then(|| headers_digest(&request.message.headers, tells_apart, sender.session).unwrap_or_default());
        Ok(Self { dedupe: Some(dedupe), fingerprint: Some(digest(parts)), sender, caller_key })
    }
}

/// Returns the key that every delivery of a broker's message shares, if the message has an ID.
pub fn message_key(plan: &Plan, message: &Message) -> Option<Digest> {
    let id = message.headers.get(header::MESSAGE_ID)?;
    Some(digest([plan.target.0.as_bytes(), b"message", id.as_bytes(), &message.body]))
}

/// Whether `first`, which has the same key, is known to have come from the sender of `request`.
pub fn is_same_sender(first: &Item, request: &Request, sender: Option<Digest>) -> bool {
    let (facts, stored) = (&first.facts, &first.request.message.headers);
    // An item from format 1 has no record of its sender. Its headers are as good, but that it has no host.
    let recorded = facts.sender.unwrap_or_else(|| headers_digest(stored, is_steady, None).unwrap_or_default());
    let is_same_site = !stored.contains_key(header::FORWARDED_HOST) || site(stored) == site(&request.message.headers);
    sender.is_none_or(|sender| sender == recorded && is_same_site)
}

/// The name that the daemon was called by, which may be a tenant's. An address or a port tells only nodes apart.
fn site(headers: &HeaderMap) -> String {
    let called = headers.get(header::FORWARDED_HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let name =
        called.as_ref().map(Authority::host).filter(|host| matches!(url::Host::parse(host), Ok(url::Host::Domain(_))));
    name.unwrap_or_default().to_ascii_lowercase()
}

/// The key under which to keep a request whose own key another sender has taken.
pub fn apart(dedupe: Digest, request: &Request, sender: Option<Digest>) -> Digest {
    digest([&dedupe[..], &sender.unwrap_or_default(), site(&request.message.headers).as_bytes()])
}

/// The user of basic authentication, or a JWT's subject. It is not checked, so it only keeps callers' keys apart.
fn claimed_name(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, credentials) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = BASE64_STANDARD.decode(credentials.trim()).ok()?;
        return pair.split(|byte| *byte == b':').next().map(Vec::from);
    }
    let claims = BASE64_URL_SAFE_NO_PAD.decode(credentials.split('.').nth(1)?).ok()?;
    Some(serde_json::from_slice::<serde_json::Value>(&claims).ok()?.get("sub")?.to_string().into())
}

/// A signature changes with each try, but the ID of its key names the signer (RFC 9421, and the drafts before it).
fn signer<'a>(name: &HeaderName, value: &'a [u8]) -> Option<&'a [u8]> {
    static KEY_ID: LazyLock<regex::bytes::Regex> =
        LazyLock::new(|| regex::bytes::Regex::new("(?i-u)keyid=[^,;]*").expect("it is valid"));
    name.as_str().contains("signature").then(|| KEY_ID.find(value))?.map(|found| found.as_bytes())
}

fn unquoted(key: &[u8]) -> &[u8] {
    key.strip_prefix(b"\"").and_then(|key| key.strip_suffix(b"\"")).unwrap_or(key)
}

fn connectors_that_see_the_caller(config: &Config, plan: &Plan) -> Vec<crate::model::Name> {
    let forwards = plan.steps.iter().filter(|step| matches!(step.action, Action::Forward { .. }));
    let sees = |name: &&_| config.connectors.get(*name).is_some_and(|to| to.url.is_some() && !to.has_credentials());
    forwards.filter_map(|step| step.connector()).filter(sees).cloned().collect()
}

/// Whether a header is the same in each try of a request. `Authorization` is left out, being part of the key itself.
fn is_steady(name: &HeaderName) -> bool {
    static CHANGES: LazyLock<Regex> = LazyLock::new(|| {
        let tracing = "trace|span-?id|^baggage$|^b3$|^x-b3-|^x-datadog-|^newrelic$|^x-dynatrace|^sw8|^request-context$";
        let each_try = "request-?id|correlation|invocation-id|(^|-)date$|timestamp|-time$|-start$|signature|nonce|retr(y|ies)|attempt";
        let hops =
            "^x-forwarded-(for|host|proto|port|server)$|^forwarded$|^via$|-ip$|^cf-ray$|^amz-sdk-request$|timeout";
        Regex::new(&format!("{tracing}|{each_try}|{hops}|^idempotency-key$")).expect("it is valid")
    });
    if is_credential(name) { name != AUTHORIZATION } else { !CHANGES.is_match(name.as_str()) }
}

/// In any order of names. `None` if there is nothing to make it of.
fn headers_digest(
    headers: &HeaderMap,
    counts: impl Fn(&HeaderName) -> bool,
    session: Option<Digest>,
) -> Option<Digest> {
    let headers = headers.iter().map(|(name, value)| (name, value.as_bytes()));
    let mut counted: Vec<_> = headers
        .filter_map(|(name, value)| Some((name, if counts(name) { value } else { signer(name, value)? })))
        .collect();
    counted.sort_by_key(|(name, _)| name.as_str());
    let parts = counted.iter().flat_map(|(name, value)| [name.as_str().as_bytes(), *value]);
    (!counted.is_empty() || session.is_some())
        .then(|| digest(parts.chain(session.as_ref().map(|session| &session[..]))))
}

#[test]
fn only_headers_that_are_known_to_change_are_passed_over() {
    let changing = "traceparent tracestate x-b3-spanid x-amzn-trace-id x-request-id x-correlation-id date x-amz-date \
        webhook-timestamp stripe-signature x-stainless-retry-count x-envoy-attempt-count x-forwarded-for x-real-ip via";
    let steady =
        "cookie x-api-key x-tenant x-forwarded-user x-forwarded-client-cert x-user-id accept x-update user-agent";
    for (names, expected) in [(changing, false), (steady, true)] {
        names.split_whitespace().for_each(|name| assert_eq!(is_steady(&name.parse().unwrap()), expected, "{name}"));
    }
}
