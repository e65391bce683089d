//! Which names mark a secret.

use std::sync::LazyLock;

use http::HeaderName;
use regex::Regex;

/// Whether a header's value lets its holder act as someone else.
pub fn is_credential(name: &HeaderName) -> bool {
    static MARKS: LazyLock<Regex> = LazyLock::new(|| {
        let words =
            "authorization|authentication|cookie|token|secret|password|credential|session|jwt|assertion|[-_]auth";
        // Most other keys, such as a partition's, are the sender's data.
        let keys = "api|access|subscription|functions|app|application|client|consumer|license|private|master|service";
        Regex::new(&format!("(?-u){words}|({keys})[-_]?key")).expect("it is valid")
    });
    // Every stored request has most of these, so they are worth sparing the search.
    const USUAL: [&str; 7] =
        ["content-type", "accept", "user-agent", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto"];
    !USUAL.contains(&name.as_str()) && MARKS.is_match(name.as_str()) && !name.as_str().ends_with("-authenticate")
}

/// Whether a field is never to be shown: it has one of the usual names for a secret, or one of the names in `redact`.
pub fn is_secret_field(name: &str, redact: &[String]) -> bool {
    has_usual_secret_name(name) || is_redacted(name, redact)
}

pub fn is_redacted(name: &str, redact: &[String]) -> bool {
    redact.iter().any(|redacted| is_same_name(name, redacted))
}

/// `pin`, `card_pin` and `newPinCode` are secrets. `shipping` and `max_tokens` are not.
fn has_usual_secret_name(name: &str) -> bool {
    const WORDS: [&str; 4] = ["pin", "cvv", "cvc", "pwd"];
    /// These are long enough to be known at the end of a word too, as in `accesstoken`.
    const ENDINGS: [&str; 8] =
        ["password", "passwords", "passwd", "passphrase", "secret", "secrets", "token", "apikey"];
    let ends = |word: &[u8], ending: &str| {
        word.len().checked_sub(ending.len()).is_some_and(|at| word[at..].eq_ignore_ascii_case(ending.as_bytes()))
    };
    let mut previous: &[u8] = b"";
    name.eq_ignore_ascii_case("tokens")
        || words(name).any(|word| {
            let is_api_key = word.eq_ignore_ascii_case(b"key") && previous.eq_ignore_ascii_case(b"api");
            previous = word;
            is_api_key
                || WORDS.iter().any(|secret| word.eq_ignore_ascii_case(secret.as_bytes()))
                || ENDINGS.iter().any(|ending| ends(word, ending))
        })
}

/// The runs of ASCII letters, split again where a capital starts a word: `cardPINCode` has three.
fn words(name: &str) -> impl Iterator<Item = &[u8]> {
    name.as_bytes().split(|byte| !byte.is_ascii_alphabetic()).flat_map(|mut run| {
        std::iter::from_fn(move || {
            let starts_a_word = |at: &usize| {
                run[*at].is_ascii_uppercase()
                    && (run[at - 1].is_ascii_lowercase() || run.get(at + 1).is_some_and(u8::is_ascii_lowercase))
            };
            let end = (1..run.len()).find(starts_a_word).unwrap_or(run.len());
            run.split_off(..end).filter(|word| !word.is_empty())
        })
    })
}

/// `card_number` is also `cardNumber`, `CARD-NUMBER`, and a part of `payer[card_number]` or `payer.cardNumber`.
fn is_same_name(name: &str, redacted: &str) -> bool {
    let mut parts = name.split(['[', ']', '.', ':', '/']).chain([name]);
    parts.any(|part| !part.is_empty() && letters(part).eq(letters(redacted)))
}

/// What is left of a name when its letter case and punctuation are ignored.
pub fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
}

#[test]
fn a_secrets_name_is_known_in_any_spelling() {
    let redact = ["card_number".to_owned(), "Größe".to_owned()];
    let secret = "password Password2 new_password user[password] clientSecret ACCESS_TOKEN accesstoken PIN cardPINCode \
        cvv2 passwords tokens api_key apiKey cardNumber CARD-NUMBER payer[card_number][] payer.CardNumber GRÖßE";
    for name in secret.split_whitespace() {
        assert!(is_secret_field(name, &redact), "{name}");
    }
    for name in ["shipping", "pinned", "max_tokens", "secretary", "key", "card", "number", "card_number_kind", ""] {
        assert!(!is_secret_field(name, &redact), "{name}");
    }
}

#[test]
fn the_usual_gateways_credentials_are_known() {
    let credentials = "ocp-apim-subscription-key x-functions-key x-access-key api_key x-session-id x-jwt-assertion \
        authentication x-auth-user";
    for (names, expected) in [(credentials, true), ("idempotency-key x-partition-key www-authenticate author", false)] {
        names.split_whitespace().for_each(|name| assert_eq!(is_credential(&name.parse().unwrap()), expected, "{name}"));
    }
}
