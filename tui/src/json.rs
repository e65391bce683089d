//! JSON that is safe to print.

use raincheck_common::text::is_unsafe;
use serde::Serialize;

/// The value on one line, with nothing in it that a terminal would obey.
///
/// serde escapes only what JSON forbids, and copies a raw value with its line ends. What is left unsafe is therefore
/// either space between tokens or part of a string, and rewriting it changes no value.
pub fn line(value: &impl Serialize) -> serde_json::Result<String> {
    let written = serde_json::to_string(value)?;
    if !written.contains(is_unsafe) {
        return Ok(written);
    }
    let mut safe = String::with_capacity(written.len());
    for c in written.chars() {
        match c {
            '\n' | '\r' | '\t' => safe.push(' '),
            _ if is_unsafe(c) => safe.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => safe.push(c),
        }
    }
    Ok(safe)
}

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;

    use super::*;

    #[test]
    fn a_raw_value_keeps_its_digits_and_loses_its_line_ends() {
        let raw = RawValue::from_string("{\r\n\"id\": 12345678901234567890123.10}".into()).unwrap();
        assert_eq!(line(&raw).unwrap(), "{  \"id\": 12345678901234567890123.10}");
    }

    proptest::proptest! {
        #[test]
        fn any_text_comes_back_and_none_is_unsafe(text in "[\\x00-\\xa0日\u{202e}\u{2028}]*") {
            let written = line(&text).unwrap();
            assert!(!written.contains(is_unsafe));
            assert_eq!(serde_json::from_str::<String>(&written).unwrap(), text);
        }
    }
}
