//! From an error to its cause: the text that it shares with others of its kind.

use raincheck_common::text::fit;

use crate::model::Name;

/// In an error, what follows this is quoted from a result.
pub const SAYING: &str = ", saying: ";

/// The error without what it quotes, and with each word that holds a digit folded, but for an HTTP status.
pub fn cause_of(error: &str) -> Name {
    let own_words = error.split(SAYING).next().unwrap_or(error);
    // An expression's failure may quote the value that it failed on.
    if let Some((expression, _)) = own_words.split_once("` failed: ") {
        return fit(&format!("{expression}` failed"), 200, "…").into();
    }
    // The connector's name may hold a digit too.
    let (who, what) = own_words.split_at(own_words.find(": ").unwrap_or(0));
    let mut cause = who.to_owned();
    let in_word = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
    for piece in what.split('?').next().unwrap_or(what).split_inclusive(|c| !in_word(c)) {
        let word = piece.trim_end_matches(|c| !in_word(c));
        let varies = word.contains(|c: char| c.is_ascii_digit()) && !cause.ends_with("HTTP ");
        cause.extend([if varies { "#" } else { word }, &piece[word.len()..]]);
    }
    fit(&cause, 200, "…").into()
}

#[test]
fn errors_of_one_kind_share_a_cause() {
    for (error, cause) in [
        ("s3: HTTP 503, saying: {\"loan\": \"L1\"}", "s3: HTTP 503"),
        ("core: HTTP 302 to http://a/login/77?next=x", "core: HTTP 302 to http://a/login/#"),
        ("core: Server fault: case C-11 is locked by 6f1e-4a2b", "core: Server fault: case # is locked by #"),
        ("json `int(x1)` failed: \"secret\" is no number", "json `int(x1)` failed"),
        ("core: \0\x1b[J", r"core: \u{0}\u{1b}[J"),
    ] {
        assert_eq!(&*cause_of(error), cause);
    }
}
