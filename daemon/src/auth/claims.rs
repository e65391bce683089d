//! Whether a token's claims, from a JWT or from introspection, let its bearer in. An error says why not.

use serde_json::Value;

use crate::config::Oauth2;

/// How far the provider's clock may be ahead of ours.
const LEEWAY_SECONDS: f64 = 60.0;
/// Where providers say what kind of token it is.
const KIND_CLAIMS: [&str; 5] = ["typ", "token_use", "token_type", "tokenName", "type"];

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Jwt,
    /// The provider is the one being asked, so it need not name itself, or say when the token ends.
    Introspection,
}

pub fn check(claims: &Value, config: &Oauth2, source: Source, now: i64) -> Result<(), String> {
    let may_lack = |name| source == Source::Introspection && claims.get(name).is_none();
    let names = |claim: &str, wanted: &str| match &claims[claim] {
        Value::Array(values) => values.iter().any(|value| value == wanted),
        value => value == wanted,
    };
    let shown = |claim: &str| format!("{:.200}", claims[claim].to_string());
    if config.issuer.as_ref().is_some_and(|ours| !may_lack("iss") && !names("iss", ours.expose())) {
        return Err(format!("its iss is {}, which is not `issuer`", shown("iss")));
    } else if config.audience.as_ref().is_some_and(|ours| !names("aud", ours)) {
        return Err(format!("its aud is {}, which does not have `audience`", shown("aud")));
    }
    match (claims["exp"].as_f64(), claims.get("nbf").map(Value::as_f64)) {
        (None, _) if source == Source::Jwt => Err("it has no exp".into()),
        (Some(end), _) if end <= now as f64 => Err(EXPIRED.into()),
        (_, Some(start)) if start.is_none_or(|start| start > now as f64 + LEEWAY_SECONDS) => {
            Err("it is not valid yet; check both machines' clocks".into())
        }
        _ => check_kind(claims).map_err(str::to_owned),
    }
}

pub const EXPIRED: &str = "it has expired";

/// An issuer signs its other tokens with the same key, often for the same audience.
fn check_kind(claims: &Value) -> Result<(), &'static str> {
    let kinds: Vec<_> =
        KIND_CLAIMS.iter().filter_map(|name| claims[name].as_str()).map(str::to_ascii_lowercase).collect();
    let has = |name: &str| claims.get(name).is_some();
    // Some providers copy an ID token's claims into the access token, which then says what it is.
    let says_access =
        kinds.iter().any(|kind| kind == "bearer" || kind.starts_with("access")) || has("scope") || has("scp");
    if claims["cnf"].get("jkt").is_some() || kinds.iter().any(|kind| kind == "dpop") {
        Err("it is bound to a DPoP key, so it is not a bearer token")
    } else if has("events") || kinds.iter().any(|kind| is_other_kind(kind)) {
        Err("it is an ID, logout or refresh token; send the access token")
    } else if !says_access && ["nonce", "at_hash", "c_hash"].into_iter().any(has) {
        Err("it is an ID token; send the access token")
    } else {
        Ok(())
    }
}

/// `kind` is in lower case.
pub fn is_other_kind(kind: &str) -> bool {
    let kind = kind.trim_end_matches("token").trim_end_matches(['_', '-', ' ']);
    ["id", "logout", "refresh", "offline"].contains(&kind)
}
