//! Numbers as people write them: decimal, and with all their digits.

use bigdecimal::BigDecimal;
use serde_json::Number;

/// Of a number that is worked with, and of its exponent. The cost of arithmetic grows with both, and callers choose them.
pub const MAX_DIGITS: usize = 400;

/// Also takes what XML and forms allow and JSON does not: a plus sign, leading zeros, and a point at either end.
pub fn parse(text: &str) -> Option<Number> {
    let (sign, unsigned) =
        text.strip_prefix('-').map_or(("", text.strip_prefix('+').unwrap_or(text)), |rest| ("-", rest));
    let (digits, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if whole.len() + fraction.len() == 0 || !whole.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    [sign, whole, if fraction.is_empty() { "" } else { "." }, fraction, exponent].concat().parse().ok()
}

/// `None` if it is not a number, or is past [`MAX_DIGITS`].
pub fn exact(text: &str) -> Option<BigDecimal> {
    let number: BigDecimal = Some(text).filter(|text| text.len() <= MAX_DIGITS)?.parse().ok()?;
    (number.fractional_digit_count().unsigned_abs() <= MAX_DIGITS as u64).then_some(number)
}

#[test]
fn only_the_spelling_that_json_forbids_is_changed() {
    for (text, json) in [("+007.10", "7.10"), ("-.5", "-0.5"), ("5.", "5"), ("99999999999999.99", "99999999999999.99")]
    {
        assert_eq!(parse(text).unwrap().as_str(), json);
    }
    for text in ["", ".", "-", "--1", "+-1", "1.2.3", "1e", "NaN", "1,5"] {
        assert_eq!(parse(text), None, "{text}");
    }
}
