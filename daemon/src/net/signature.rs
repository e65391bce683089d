//! Webhook signatures, made and checked: Standard Webhooks, GitHub and Stripe. All are HMAC-SHA256.

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use http::HeaderMap;
use sha2::Sha256;
use subtle::ConstantTimeEq;

use super::secret_header;
use crate::config::{self, Scheme};

const ID: &str = "webhook-id";
const TIMESTAMP: &str = "webhook-timestamp";
/// GitHub also sends a SHA-1 signature, made with the same secret.
const GITHUB_SHA1: &str = "x-hub-signature";
/// Svix sends the standard headers with `svix-` in place of `webhook-`.
const SVIX: &str = "svix-signature";
/// How far a signature's time may be from ours: the default in both schemes that have one.
const TOLERANCE_SECONDS: u64 = 300;

pub struct Signer {
    scheme: Scheme,
    keyed: Hmac<Sha256>,
}

impl Signer {
    pub fn new(config: &config::Signature) -> anyhow::Result<Self> {
        Ok(Self { scheme: config.scheme, keyed: Hmac::new_from_slice(&config.key().map_err(anyhow::Error::msg)?)? })
    }

    /// `now` is in seconds since the Unix epoch.
    pub fn sign(&self, headers: &mut HeaderMap, id: &str, body: &[u8], now: i64) {
        let time = now.to_string();
        let mut signature = self.signature(id, &time, body);
        match self.scheme {
            Scheme::Standard => {
                if let Ok(id) = id.parse() {
                    headers.insert(ID, id);
                }
                headers.insert(TIMESTAMP, now.into());
            }
            Scheme::Github => drop(headers.remove(GITHUB_SHA1)),
            Scheme::Stripe => signature = format!("t={time},{signature}"),
        }
        headers.insert(self.scheme.header(), secret_header(&signature).expect("a signature is printable"));
    }

    /// Whether one of the signatures is right and recent. There are several while a secret is being changed.
    pub fn verify(&self, headers: &HeaderMap, body: &[u8], now: i64) -> bool {
        let text = |name: &str| {
            let as_svix = || headers.get(name.replacen("webhook-", "svix-", 1));
            headers.get(name).or_else(as_svix).and_then(|value| value.to_str().ok()).unwrap_or_default()
        };
        let separator = if self.scheme == Scheme::Stripe { ',' } else { ' ' };
        let mut offered = text(self.scheme.header()).split(separator).map(str::trim);
        let time = match self.scheme {
            Scheme::Standard => Some(text(TIMESTAMP)),
            Scheme::Github => None,
            Scheme::Stripe => Some(offered.clone().find_map(|part| part.strip_prefix("t=")).unwrap_or_default()),
        };
        if time.is_some_and(|time| !time.parse().is_ok_and(|time| now.abs_diff(time) <= TOLERANCE_SECONDS)) {
            return false;
        }
        let expected = self.signature(text(ID), time.unwrap_or_default(), body);
        offered.any(|signature| signature.as_bytes().ct_eq(expected.as_bytes()).into())
    }

    /// Takes the signatures out, and leaves the message's ID and time.
    pub fn remove(&self, headers: &mut HeaderMap) {
        headers.remove(self.scheme.header());
        headers.remove(GITHUB_SHA1);
        headers.remove(SVIX);
    }

    fn signature(&self, id: &str, time: &str, body: &[u8]) -> String {
        let mac = |before: &[&str]| {
            let keyed = before.iter().fold(self.keyed.clone(), |mac, part| mac.chain_update(part).chain_update("."));
            keyed.chain_update(body).finalize().into_bytes()
        };
        match self.scheme {
            Scheme::Standard => format!("v1,{}", BASE64_STANDARD.encode(mac(&[id, time]))),
            Scheme::Github => format!("sha256={}", hex::encode(mac(&[]))),
            Scheme::Stripe => format!("v1={}", hex::encode(mac(&[time]))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signer(scheme: &str, secret: &str) -> Signer {
        Signer::new(&toml::from_str(&format!("scheme = '{scheme}'\nsecret = \"{secret}\"")).unwrap()).unwrap()
    }

    #[test]
    fn a_signature_holds_for_its_own_body_secret_and_time() {
        for scheme in ["standard", "github", "stripe"] {
            let (ours, theirs) = (signer(scheme, "whsec_b3Vycw=="), signer(scheme, "whsec_dGhlaXJz"));
            let mut headers = HeaderMap::new();
            assert!(!ours.verify(&headers, b"", 0), "{scheme}");
            ours.sign(&mut headers, "m1", b"body", 1000);
            assert!(ours.verify(&headers, b"body", 1300) && ours.verify(&headers, b"body", 700), "{scheme}");
            assert!(!ours.verify(&headers, b"bodY", 1000) && !theirs.verify(&headers, b"body", 1000), "{scheme}");
            for now in [699, 1301] {
                assert_eq!(ours.verify(&headers, b"body", now), scheme == "github", "{scheme}");
            }
        }
    }
}
