//! A configuration's names and texts, made fit for Java source.

use std::collections::HashSet;

/// Java's own words, and the methods of every object.
const RESERVED: &str = "_ abstract assert boolean break byte case catch char class clone const continue default do \
    double else enum equals extends false final finalize finally float for getClass goto hashCode if implements import \
    instanceof int interface long native new notify notifyAll null package private protected public return short \
    static strictfp super switch synchronized this throw throws toString transient true try void volatile wait while yield";

pub fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_alphabetic() || c.is_ascii_digit() || c == '_')
        && !RESERVED.split(' ').any(|word| word == text)
}

/// The names in use in one scope.
#[derive(Default)]
pub struct Names(HashSet<String>);

impl Names {
    pub fn with(taken: &[&str]) -> Self {
        Self(taken.iter().map(|name| (*name).to_owned()).collect())
    }

    /// `wanted`, with underscores for what Java would refuse and after a name that is taken.
    pub fn claim(&mut self, wanted: &str) -> String {
        let mut name = wanted.replace(|c: char| !c.is_alphabetic() && !c.is_ascii_digit(), "_");
        if !name.starts_with(char::is_alphabetic) {
            name.insert(0, '_');
        }
        while !is_identifier(&name) || !self.0.insert(name.clone()) {
            name.push('_');
        }
        name
    }

    /// For a method, a field or a parameter.
    pub fn member(&mut self, name: &str) -> String {
        self.claim(&heck::AsLowerCamelCase(name).to_string())
    }
}

/// Every JSON string is a Java one.
pub fn literal(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Text that can neither end a Javadoc comment nor be taken for its markup.
pub fn comment(text: &str) -> String {
    text.chars().map(|c| if "*\\<>&@".contains(c) { format!("&#{};", u32::from(c)) } else { c.into() }).collect()
}

/// Source that reads the same whatever charset the compiler assumes.
pub fn ascii(source: &str) -> String {
    let unit = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    source.encode_utf16().map(unit).collect()
}
