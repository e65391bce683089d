//! TLS and authentication, on requests that are not stored, where their cost shows most.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use raincheck_tests::prelude::*;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use sha2::Sha256;

use crate::outcome::Flow;
use crate::request::{Request, order};
use crate::scenario::{Bench, Scenario};
use crate::traffic::Traffic;

pub fn all() -> Vec<Scenario> {
    let tls = || Traffic { tls: true, ..sync() };
    let all = [
        Scenario::traffic("tls", "Callers use TLS", tls()).against("sync"),
        Scenario::traffic("tls-backend", "The backend does", Traffic { backend_tls: true, ..sync() }).against("sync"),
        Scenario::traffic("handshakes", "A full handshake each time", Traffic { reconnects: true, ..tls() })
            .against("tls"),
        Scenario::traffic("mtls", "Known by certificate", checked_by(tls(), "type = 'mtls'")).against("tls"),
        Scenario::new("basic", "An operator's password", basic).against("sync"),
        Scenario::new("jwt", "100 ES256 tokens in turn", jwt).against("sync"),
        Scenario::new("webhook", "A GitHub signature", webhook).against("sync"),
    ];
    all.map(Scenario::unstored).into()
}

fn sync() -> Traffic {
    Traffic::mode("sync")
}

fn checked_by(traffic: Traffic, keys: &str) -> Traffic {
    traffic.rules(&format!("package.shop.auth = 'door'\n[auth.door]\n{keys}"))
}

fn basic(bench: &Bench) -> Flow {
    let mut hashing = raincheckd();
    hashing.arg("hash-password");
    let hash = run(hashing, "open sesame\n").ok().stdout;
    let rules = format!("package.shop.auth = 'basic'\noperator.till.password_hash = '{}'", hash.trim());
    let credentials = format!("Basic {}", BASE64_STANDARD.encode("till:open sesame"));
    sync().rules(&rules).sending(Request::order().header("authorization", &credentials)).stage(bench).flow()
}

fn jwt(bench: &Bench) -> Flow {
    let (issuer, pair) = (Backend::start(), KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).expect("a P-256 key"));
    // The point is a byte that says it is uncompressed, and then both coordinates.
    let [x, y] = [1..33, 33..65].map(|part| BASE64_URL_SAFE_NO_PAD.encode(&pair.public_key_raw()[part]));
    issuer.always(json!({ "keys": [{ "kty": "EC", "crv": "P-256", "x": x, "y": y }] }));
    let (url, key) = (issuer.url(), EncodingKey::from_ec_der(pair.serialized_der()));
    let bearing = |till| {
        let expiry = chrono::Utc::now().timestamp() + 3600;
        let claims = json!({ "iss": url, "aud": "shop", "sub": format!("till-{till}"), "exp": expiry });
        let token = jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &key).expect("a token");
        Request::order().header("authorization", &format!("Bearer {token}"))
    };
    let traffic = Traffic { requests: (0..100).map(bearing).collect(), ..sync() };
    let keys = format!("type = 'oauth2'\nissuer = '{url}'\naudience = 'shop'\njwks_url = '{url}/keys'");
    checked_by(traffic, &keys).stage(bench).flow()
}

fn webhook(bench: &Bench) -> Flow {
    let body = order(256).replace('#', "0");
    let digest = Hmac::<Sha256>::new_from_slice(b"shared").expect("any key will do").chain_update(&body).finalize();
    let signature = format!("sha256={}", hex::encode(digest.into_bytes()));
    let traffic = sync().sending(Request::order().header("x-hub-signature-256", &signature).json(body));
    checked_by(traffic, "type = 'signature'\nscheme = 'github'\nsecret = 'shared'").stage(bench).flow()
}
