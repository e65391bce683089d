//! XML Schema's simple types, between their text and JSON.

use std::borrow::Cow;
use std::sync::OnceLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use bigdecimal::BigDecimal;
use regex::Regex;
use serde_json::{Number, Value};

use super::Mismatch;
use crate::model::number;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Simple(usize);

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Text,
    /// Tabs and line breaks become spaces.
    OneLine,
    /// Runs of white space become one space.
    Words,
    Boolean,
    Integer(i128, i128),
    Decimal,
    Float,
    Base64,
    /// `DATE`, `TIME` and `ZONE` stand for those parts.
    Pattern(&'static str),
}

/// The integers that JSON and CEL hold exactly.
const LEAST: i128 = i64::MIN as i128;
const MOST: i128 = u64::MAX as i128;

const TYPES: [(&str, Form); 35] = [
    ("string", Form::Text),
    ("int", Form::Integer(i32::MIN as i128, i32::MAX as i128)),
    ("long", Form::Integer(LEAST, i64::MAX as i128)),
    ("short", Form::Integer(-32_768, 32_767)),
    ("byte", Form::Integer(-128, 127)),
    ("integer", Form::Integer(LEAST, MOST)),
    ("nonNegativeInteger", Form::Integer(0, MOST)),
    ("positiveInteger", Form::Integer(1, MOST)),
    ("nonPositiveInteger", Form::Integer(LEAST, 0)),
    ("negativeInteger", Form::Integer(LEAST, -1)),
    ("unsignedLong", Form::Integer(0, MOST)),
    ("unsignedInt", Form::Integer(0, u32::MAX as i128)),
    ("unsignedShort", Form::Integer(0, 65_535)),
    ("unsignedByte", Form::Integer(0, 255)),
    ("decimal", Form::Decimal),
    ("double", Form::Float),
    ("float", Form::Float),
    ("boolean", Form::Boolean),
    ("date", Form::Pattern("DATEZONE")),
    ("dateTime", Form::Pattern("DATE[T]TIMEZONE")),
    ("time", Form::Pattern("TIMEZONE")),
    ("duration", Form::Pattern(r"-?P\B(\d+Y)?(\d+M)?(\d+D)?(T\B(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?")),
    ("gYear", Form::Pattern(r"-?\d{4,}ZONE")),
    ("gYearMonth", Form::Pattern(r"-?\d{4,}-(0[1-9]|1[0-2])ZONE")),
    ("gMonth", Form::Pattern("--(0[1-9]|1[0-2])ZONE")),
    ("gMonthDay", Form::Pattern(r"--(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])ZONE")),
    ("gDay", Form::Pattern(r"---(0[1-9]|[12]\d|3[01])ZONE")),
    ("base64Binary", Form::Base64),
    ("hexBinary", Form::Pattern("([[:xdigit:]]{2})*")),
    ("normalizedString", Form::OneLine),
    ("token", Form::Words),
    ("anyURI", Form::Words),
    ("language", Form::Pattern("[a-zA-Z]{1,8}(-[a-zA-Z0-9]{1,8})*")),
    ("NCName", Form::Pattern(r"(?u)[\pL_][\w.-]*")),
    ("NMTOKEN", Form::Pattern(r"(?u)[\w.:-]+")),
];

impl Simple {
    pub const STRING: Self = Self(0);
    pub const INT: Self = Self(1);

    pub(super) const NAMES: [&str; TYPES.len()] = {
        let (mut names, mut at) = ([""; TYPES.len()], 0);
        while at < TYPES.len() {
            names[at] = TYPES[at].0;
            at += 1;
        }
        names
    };

    pub fn named(name: &str) -> Option<Self> {
        TYPES.iter().position(|(known, _)| *known == name).map(Self)
    }

    pub fn name(self) -> &'static str {
        TYPES[self.0].0
    }

    /// The least and the greatest value of an integer type.
    pub fn range(self) -> Option<(i128, i128)> {
        let Form::Integer(least, most) = self.form() else { return None };
        Some((least, most))
    }

    pub(super) fn is_base64(self) -> bool {
        self.form() == Form::Base64
    }

    fn form(self) -> Form {
        TYPES[self.0].1
    }

    /// Numbers and booleans become JSON's own; the rest stay text.
    pub(super) fn read(self, text: &str) -> Result<Value, Mismatch> {
        let trimmed = text.trim_ascii();
        let value = match self.form() {
            Form::Text => Some(text.into()),
            Form::OneLine => Some(text.replace(['\t', '\n', '\r'], " ").into()),
            Form::Words => Some(text.split_ascii_whitespace().collect::<Vec<_>>().join(" ").into()),
            Form::Boolean => {
                ["false", "true", "0", "1"].iter().position(|is| *is == trimmed).map(|at| (at % 2 == 1).into())
            }
            Form::Integer(least, most) => {
                let number = trimmed.parse().ok().filter(|number| (least..=most).contains(number));
                number.and_then(Number::from_i128).map(Value::Number)
            }
            Form::Float => trimmed
                .parse()
                .ok()
                .filter(|float: &f64| float.is_finite())
                .and(number::parse(trimmed))
                .map(Value::Number),
            Form::Decimal if is_decimal(trimmed) => number::parse(trimmed).map(Value::Number),
            Form::Decimal => None,
            Form::Base64 => {
                let letters: String = text.split_ascii_whitespace().collect();
                BASE64_STANDARD.decode(&letters).ok().map(|_| letters.into())
            }
            Form::Pattern(pattern) => self.matches(pattern, trimmed).then(|| trimmed.into()),
        };
        value.ok_or_else(|| self.mismatch())
    }

    /// Takes text for any type, since a backend's XML gives nothing else, and a number or a boolean for text.
    pub(super) fn write(self, value: &Value) -> Result<Cow<'_, str>, Mismatch> {
        let text: Cow<'_, str> = match value {
            Value::String(text) => text.into(),
            // A decimal has no exponent, and an integer no `.0`.
            Value::Number(written)
                if matches!(self.form(), Form::Integer(..)) || written.as_str().contains(['e', 'E']) =>
            {
                let exact: BigDecimal = number::exact(written.as_str()).ok_or_else(|| self.mismatch())?;
                exact.normalized().to_plain_string().into()
            }
            Value::Number(_) | Value::Bool(_) => value.to_string().into(),
            _ => return Err(self.mismatch()),
        };
        match self.form() {
            Form::Text => {}
            Form::Decimal if is_decimal(text.trim_ascii()) => {}
            Form::Float if ["INF", "-INF", "NaN"].contains(&&*text) => {}
            _ => drop(self.read(&text)?),
        }
        Ok(text)
    }

    /// It does not quote the value, which may be one that `redact` hides.
    fn mismatch(self) -> Mismatch {
        let name = self.name();
        Mismatch::new(match self.form() {
            Form::Integer(least, most) => format!("must be of type {name}, a whole number from {least} to {most}"),
            Form::Float => format!("must be of type {name}, and finite"),
            _ => format!("must be of type {name}"),
        })
    }

    fn matches(self, pattern: &str, text: &str) -> bool {
        static COMPILED: [OnceLock<Regex>; TYPES.len()] = [const { OnceLock::new() }; TYPES.len()];
        let regex = COMPILED[self.0].get_or_init(|| {
            let whole = pattern
                .replace("DATE", r"\d{4}-\d\d-\d\d")
                .replace("TIME", r"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?|24:00:00(\.0+)?)")
                .replace("ZONE", r"(Z|[+-]((0\d|1[0-3]):[0-5]\d|14:00))?");
            Regex::new(&format!("^(?-u:{whole})$")).expect("the patterns are valid")
        });
        regex.is_match(text) && (!pattern.starts_with("DATE") || text[..10].parse::<chrono::NaiveDate>().is_ok())
    }
}

fn is_decimal(text: &str) -> bool {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    whole.len() + fraction.len() > 0 && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
}
