//! A JWT's signature (RFC 7515), and the public keys that it is checked with (RFC 7517).

use aws_lc_rs::signature::{ECDSA_P521_SHA512_FIXED, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD_INDIFFERENT as BASE64;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use serde_json::Value;

/// The JWT library has no P-521, so that is checked here, with the cryptography that the library uses.
const ES512: &str = "ES512";
const P521_BYTES: usize = 66;

pub struct Signed<'a> {
    header: Header,
    /// The header and the claims, as they were signed.
    message: &'a str,
    claims: &'a str,
    signature: &'a str,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    typ: Option<String>,
}

fn decoded<T: serde::de::DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&BASE64.decode(part).ok()?).ok()
}

impl<'a> Signed<'a> {
    pub fn parse(token: &'a str) -> Result<Self, &'static str> {
        let parts = || {
            let (message, signature) = token.rsplit_once('.')?;
            let (header, claims) = message.split_once('.')?;
            Some(Self { header: decoded(header)?, message, claims, signature })
        };
        let signed = parts().ok_or("it is not a JWT; if the provider's tokens are opaque, set `introspection_url`")?;
        // A published key is no secret, so an HMAC made with it would prove nothing.
        let is_public = signed.algorithm().is_some_and(|algorithm| algorithm.family() != AlgorithmFamily::Hmac);
        (is_public || signed.header.alg == ES512).then_some(signed).ok_or("it is not signed with RSA, ECDSA or EdDSA")
    }

    fn algorithm(&self) -> Option<Algorithm> {
        self.header.alg.parse().ok()
    }

    /// Fails if the header says that it is some other kind of JWT, such as `logout+jwt`.
    pub fn access_claims(self) -> Result<Value, &'static str> {
        let kind = self.header.typ.unwrap_or_default().to_ascii_lowercase();
        let kind = kind.strip_prefix("application/").unwrap_or(&kind);
        if kind.strip_suffix("+jwt").map_or(super::claims::is_other_kind(kind), |kind| kind != "at") {
            return Err("its header says that it is not an access token");
        }
        let mut claims = decoded::<Value>(self.claims).filter(Value::is_object).ok_or("its claims are not JSON")?;
        if kind == "at+jwt" && claims.get("token_use").is_none() {
            claims["token_use"] = "access".into();
        }
        Ok(claims)
    }
}

pub struct Key {
    id: Option<String>,
    public: Public,
}

enum Public {
    /// An uncompressed point.
    P521(Vec<u8>),
    Other(DecodingKey),
}

impl Key {
    /// `None` if it is for encryption, or of a kind that is unknown here.
    pub fn from_jwk(jwk: &Value) -> Option<Self> {
        let coordinate = |name| {
            let bytes = BASE64.decode(jwk[name].as_str()?).ok()?;
            // Some providers leave out its leading zeros.
            Some([vec![0; P521_BYTES.checked_sub(bytes.len())?], bytes].concat())
        };
        let public = match jwk["crv"].as_str() {
            _ if jwk["use"] == "enc" => return None,
            Some("P-521") => Public::P521([vec![4], coordinate("x")?, coordinate("y")?].concat()),
            _ => Public::Other(DecodingKey::from_jwk(&Jwk::deserialize(jwk).ok()?).ok()?),
        };
        Some(Self { id: jwk["kid"].as_str().map(str::to_owned), public })
    }

    pub fn has_signed(&self, token: &Signed<'_>) -> bool {
        let message = token.message.as_bytes();
        (token.header.kid.is_none() || token.header.kid == self.id)
            && match (&self.public, token.algorithm()) {
                (Public::P521(point), _) if token.header.alg == ES512 => {
                    BASE64.decode(token.signature).is_ok_and(|signature| {
                        UnparsedPublicKey::new(&ECDSA_P521_SHA512_FIXED, point).verify(message, &signature).is_ok()
                    })
                }
                (Public::Other(key), Some(algorithm)) if key.family() == algorithm.family() => {
                    jsonwebtoken::crypto::verify(token.signature, message, key, algorithm).unwrap_or(false)
                }
                _ => false,
            }
    }
}
