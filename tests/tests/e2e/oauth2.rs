//! Bearer tokens.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use raincheck_tests::prelude::*;

const FORM: &str = "application/x-www-form-urlencoded";

struct Key(&'static str, EncodingKey);

impl Key {
    fn new(id: &'static str) -> Self {
        Self(
            id,
            EncodingKey::from_ec_der(
                &rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap().serialize_der(),
            ),
        )
    }

    fn published(&self) -> Value {
        let mut key = json!(Jwk::from_encoding_key(&self.1, Algorithm::ES384).unwrap());
        key["kid"] = self.0.into();
        json!({ "keys": [{ "kty": "unheard-of" }, key] })
    }

    fn sign(&self, claims: &Value) -> String {
        let header = Header { kid: Some(self.0.into()), ..Header::new(Algorithm::ES384) };
        jsonwebtoken::encode(&header, claims, &self.1).unwrap()
    }
}

fn now() -> i64 {
    chrono::Utc::now().timestamp()
}

/// Good claims, but for `changes`; null takes a claim out.
fn claims(changes: Value) -> Value {
    let good =
        json!({ "iss": "idp", "aud": ["loans"], "sub": "ann", "exp": now() + 3600, "realm": { "roles": ["lenders"] } });
    let mut claims = good.as_object().unwrap().clone();
    claims.extend(changes.as_object().unwrap().clone());
    claims.retain(|_, value| !value.is_null());
    claims.into()
}

fn guarded(backend: &Backend, keys: &str) -> Front {
    let front = Front::new(backend, "sync").package("auth = 'idp'\naccess_group = 'lenders'");
    front.and(format!("[auth.idp]\ntype = 'oauth2'\naudience = 'loans'\n{keys}"))
}

fn trusting(backend: &Backend, provider: &Backend) -> Front {
    guarded(backend, &format!("issuer = 'idp'\ngroups_claim = 'realm.roles'\njwks_url = '{}/keys'", provider.url()))
}

fn status(daemon: &Daemon, token: &str) -> u16 {
    daemon.loan().header("authorization", format!("Bearer {token}")).send().status
}

#[test]
fn a_jwt_must_be_signed_current_and_meant_for_us() {
    let (backend, provider, key) = (Backend::start(), Backend::start(), Key::new("one"));
    provider.always(key.published());
    let daemon = Daemon::start(trusting(&backend, &provider));
    let good = claims(json!({}));
    assert_eq!(in_parallel(16, 16, |_| status(&daemon, &key.sign(&good))), [200; 16]);
    assert!(provider.count() <= 2);
    assert_eq!(status(&daemon, &key.sign(&claims(json!({ "realm": null })))), 403);

    let mut wrong = vec![json!({ "aud": "cards" }), json!({ "iss": "other" }), json!({ "exp": now() - 1 })];
    wrong.extend(["aud", "iss", "exp", "sub"].map(|name| json!({ name: null })));
    wrong.push(json!({ "nbf": now() + 600 }));
    for changes in wrong {
        assert_eq!(status(&daemon, &key.sign(&claims(changes.clone()))), 401, "{changes}");
    }
    let part = |value: &Value| BASE64_URL_SAFE_NO_PAD.encode(value.to_string());
    let unsigned = ["none", "ES384", "HS256"].map(|alg| format!("{}.{}.", part(&json!({ "alg": alg })), part(&good)));
    for token in unsigned.into_iter().chain([Key::new("one").sign(&good), "nonsense".into()]) {
        assert_eq!(status(&daemon, &token), 401, "{token}");
    }
    assert_eq!(backend.count(), 16);
    assert_eq!(
        ["raincheck-caller", "authorization"].map(|name| backend.calls()[0].header(name).to_owned()),
        ["ann", ""]
    );
    assert!(daemon.loan().send().header("www-authenticate").starts_with("Bearer"));
}

#[test]
fn a_remembered_token_still_expires() {
    let (backend, provider, key) = (Backend::start(), Backend::start(), Key::new("one"));
    provider.always(key.published());
    let daemon = Daemon::start(trusting(&backend, &provider));
    let (token, expiry) = until("a short-lived token to be taken", || {
        let expiry = now() + 3;
        Some((key.sign(&claims(json!({ "exp": expiry }))), expiry)).filter(|(token, _)| status(&daemon, token) == 200)
    });
    until("its expiry", || now() >= expiry);
    assert_eq!(status(&daemon, &token), 401);
}

#[test]
fn a_new_key_is_learnt_at_once_and_a_provider_that_is_down_lets_nobody_new_in() {
    let (backend, provider, old, new) = (Backend::start(), Backend::start(), Key::new("old"), Key::new("new"));
    let daemon = Daemon::start(trusting(&backend, &provider));
    let signed_by = |key: &Key| status(&daemon, &key.sign(&claims(json!({ "jti": rand::random::<u64>() }))));
    for outage in [Answer::HangUp, 500.into(), json!({ "error": "later" }).into()] {
        provider.always(outage);
        assert_eq!(signed_by(&old), 503);
    }
    daemon.logs("cannot check credentials");
    provider.always(old.published());
    assert_eq!([signed_by(&old), signed_by(&new)], [200, 401]);
    provider.always(new.published());
    assert_eq!([signed_by(&new), signed_by(&old)], [200, 401]);

    let (before, began) = (provider.count(), std::time::Instant::now());
    assert_eq!(in_parallel(64, 32, |_| signed_by(&old)), [401; 64]);
    assert!(provider.count() - before <= began.elapsed().as_secs() as usize + 1);
}

#[test]
fn introspection_is_asked_once_for_a_good_token_and_again_after_a_reload() {
    let (backend, provider) = (Backend::start(), Backend::start());
    provider.answer(|call| {
        let active = json!({ "active": true, "aud": "loans", "client_id": "app", "scope": "read lenders" });
        match call.text().split('&').next().unwrap() {
            "token=a%2Bb" => active.into(),
            "token=foreign" => json!({ "active": true, "aud": "cards", "sub": "ann" }).into(),
            "token=outage" => Answer::from(500),
            _ => json!({ "active": false }).into(),
        }
    });
    let keys = "client_id = 'id'\nclient_secret = 'secret'\ngroups_claim = 'scope'";
    let front = guarded(&backend, &format!("introspection_url = '{}/ask'\n{keys}", provider.url()));
    let daemon = Daemon::start(&front);
    assert_eq!((in_parallel(8, 8, |_| status(&daemon, "a+b")), provider.count()), (vec![200; 8], 1));
    assert_eq!(provider.calls()[0].header("authorization"), "Basic aWQ6c2VjcmV0");
    assert_eq!(backend.calls()[0].header("raincheck-caller"), "app");
    assert_eq!(["revoked", "foreign", "outage"].map(|token| status(&daemon, token)), [401, 401, 503]);
    provider.always(json!({ "active": false }));
    daemon.reload(&front);
    assert_eq!(status(&daemon, "a+b"), 401);
}

/// The authorization code flow, as a browser and a client would go through it.
fn log_in(provider: &Client, client: &str, user: &str) -> String {
    let request = format!("client_id={client}&redirect_uri=http://127.0.0.1/back");
    let authorize = provider.request("POST", &format!("/oauth2/authorize?{request}&response_type=code&scope=openid"));
    let back = authorize.body(FORM, format!("sub={user}")).send();
    let (_, code) = back.header("location").split_once('?').unwrap();
    let exchange = provider.request("POST", "/oauth2/token").basic(client, "any");
    let granted = exchange.body(FORM, format!("grant_type=authorization_code&{request}&{code}")).send();
    granted.json()["id_token"].as_str().unwrap().to_owned()
}

#[test]
#[ignore = "needs oidc-provider-mock"]
fn an_openid_providers_id_tokens_are_known_for_what_they_are_before_and_after_it_changes_its_key() {
    let (backend, port) = (Backend::start(), free_port());
    let issuer = format!("http://127.0.0.1:{port}");
    let daemon = Daemon::start(guarded(&backend, &format!("issuer = '{issuer}'")));
    // It makes a new key at each start. A token's claims are looked at only once its signature is known to be good.
    for other in ["cards", "savings"] {
        let mut command = in_venv("oidc-provider-mock");
        command.args(["--port", &port.to_string(), "--user-claims", r#"{"sub": "ann", "groups": ["lenders"]}"#]);
        let (_server, provider) = (Server::start(&mut command, port), Client::new(&issuer));
        assert_eq!(["loans", other].map(|to| status(&daemon, &log_in(&provider, to, "ann"))), [401, 401]);
        daemon.logs(&format!("its aud is [{other:?}]"));
    }
    daemon.logs("it is an ID token");
    assert!(!daemon.log().contains("none of the issuer's keys"));
}

#[test]
fn only_an_access_token_is_one_and_the_log_says_why_another_is_not() {
    let (backend, provider, key) = (Backend::start(), Backend::start(), Key::new("one"));
    provider.always(key.published());
    let daemon = Daemon::start(trusting(&backend, &provider));
    for (changes, reason) in [
        (json!({ "nonce": "n" }), "it is an ID token"),
        (json!({ "at_hash": "h" }), "it is an ID token"),
        (json!({ "typ": "ID" }), "ID, logout or refresh"),
        (json!({ "token_use": "id" }), "ID, logout or refresh"),
        (json!({ "typ": "Refresh", "scope": "a" }), "ID, logout or refresh"),
        (json!({ "token_type": "refresh_token" }), "ID, logout or refresh"),
        (json!({ "events": {} }), "ID, logout or refresh"),
        (json!({ "cnf": { "jkt": "k" } }), "bound to a DPoP key"),
        (json!({ "aud": "cards" }), "its aud is \"cards\""),
        (json!({ "exp": now() - 1 }), "it has expired"),
    ] {
        assert_eq!(status(&daemon, &key.sign(&claims(changes.clone()))), 401, "{changes}");
        daemon.logs(reason);
    }
    let typed = |kind: &str, changes| {
        let header = Header { typ: Some(kind.into()), ..Header::new(Algorithm::ES384) };
        status(&daemon, &jsonwebtoken::encode(&header, &claims(changes), &key.1).unwrap())
    };
    assert_eq!([typed("logout+jwt", json!({})), typed("application/at+JWT", json!({ "nonce": "n" }))], [401, 200]);
    assert_eq!(typed("JWT", json!({ "typ": "Bearer", "nonce": "n", "exp": now() as f64 + 600.5 })), 200);
}

#[test]
fn es512_is_checked() {
    use aws_lc_rs::signature::{ECDSA_P521_SHA512_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
    let (backend, provider) = (Backend::start(), Backend::start());
    let [ours, theirs] = [(); 2].map(|()| EcdsaKeyPair::generate(&ECDSA_P521_SHA512_FIXED_SIGNING).unwrap());
    let encoded = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
    let (x, y) = ours.public_key().as_ref()[1..].split_at(66);
    provider
        .always(json!({ "keys": [{ "kty": "EC", "crv": "P-521", "alg": "ES512", "x": encoded(x), "y": encoded(y) }] }));
    let daemon = Daemon::start(trusting(&backend, &provider));
    let message = format!("{}.{}", encoded(br#"{"alg":"ES512"}"#), encoded(claims(json!({})).to_string().as_bytes()));
    let signature = |key: &EcdsaKeyPair| {
        encoded(key.sign(&aws_lc_rs::rand::SystemRandom::new(), message.as_bytes()).unwrap().as_ref())
    };
    assert_eq!([&ours, &theirs].map(|key| status(&daemon, &format!("{message}.{}", signature(key)))), [200, 401]);
}
