//! The kinds of value that several tables share.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use raincheck_common::file;
use raincheck_common::rate::Rate;
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::Secrets;
use crate::model::Spelling;

thread_local! {
    /// Serde hands a value no context, and reading a secret as it is parsed is what gives its error a line.
    static READING: RefCell<(PathBuf, Secrets)> = const { RefCell::new((PathBuf::new(), Secrets::Read)) };
}

pub(super) fn reading<T>(folder: &Path, secrets: Secrets, parse: impl FnOnce() -> T) -> T {
    READING.set((folder.to_owned(), secrets));
    parse()
}

/// A path; a relative one starts at the configuration's folder.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(from = "PathBuf")]
pub struct FilePath(PathBuf);

impl From<PathBuf> for FilePath {
    fn from(path: PathBuf) -> Self {
        Self(READING.with_borrow(|(folder, _)| folder.join(path)))
    }
}

impl FilePath {
    pub fn read_text(&self) -> Result<String, String> {
        file::read_text(self).map_err(|cause| cause.to_string())
    }
}

impl Deref for FilePath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

/// Text, or where to find it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "this must be text in quotes, { env = \"NAME\" } or { file = \"PATH\" }"
)]
pub enum Source {
    Text(String),
    Env { env: String },
    File { file: PathBuf },
}

impl Source {
    /// `None` if secrets are being skipped. White space around a secret is left by editors and shells, so it is dropped.
    pub(super) fn read(&self) -> Result<Option<String>, String> {
        match self {
            Self::Text(text) => Ok(Some(text.clone())),
            _ if READING.with_borrow(|(_, secrets)| *secrets == Secrets::Skip) => Ok(None),
            Self::Env { env } => {
                let advice = "a running daemon needs a restart to see a new one, and `check --no-secrets` needs none";
                std::env::var(env)
                    .map(|text| Some(text.trim().to_owned()))
                    .map_err(|_| format!("the environment variable {env} is not set; {advice}"))
            }
            Self::File { file } => Ok(Some(FilePath::from(file.clone()).read_text()?.trim().to_owned())),
        }
    }
}

/// Text that is never shown.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Source")]
#[schemars(with = "Source")]
pub struct Secret(Option<String>);

impl TryFrom<Source> for Secret {
    type Error = String;

    fn try_from(source: Source) -> Result<Self, String> {
        match source.read()? {
            Some(text) if text.is_empty() => Err("this must not be empty".into()),
            text => Ok(Self(text)),
        }
    }
}

impl Secret {
    /// Empty if secrets were skipped.
    pub fn expose(&self) -> &str {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn was_read(&self) -> bool {
        self.0.is_some()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// A URL. It is shown without its credentials and query.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Source")]
#[schemars(with = "Source")]
pub struct Url(url::Url);

impl Url {
    const SKIPPED: &str = "skipped";

    pub fn has_scheme(&self, schemes: &[&str]) -> bool {
        self.scheme() == Self::SKIPPED || schemes.contains(&self.scheme())
    }
}

impl TryFrom<Source> for Url {
    type Error = String;

    fn try_from(source: Source) -> Result<Self, String> {
        let text = source.read()?.unwrap_or_else(|| format!("{}://secret", Self::SKIPPED));
        match url::Url::parse(&text) {
            Ok(url) if url.has_host() => Ok(Self(url)),
            Ok(_) => Err("this is not a URL: it must start with a scheme, such as http://".into()),
            Err(cause) => Err(format!("this is not a URL: {cause}")),
        }
    }
}

impl Deref for Url {
    type Target = url::Url;

    fn deref(&self) -> &url::Url {
        &self.0
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme(), &self.0[url::Position::BeforeHost..url::Position::AfterPath])
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A length of time, such as `250ms` or `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value")]
#[schemars(with = "String")]
pub struct Span(pub Duration);

impl Span {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl TryFrom<toml::Value> for Span {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        const NOT_ONE: &str = "this is not a duration such as \"250ms\" or \"1h 30m\"";
        refuse_a_number(&value, "s")?;
        match humantime::parse_duration(value.as_str().ok_or(NOT_ONE)?) {
            Ok(span) if span.as_secs() > 100 * 366 * 86_400 => Err("this is over a hundred years".into()),
            Ok(span) => Ok(Self(span)),
            Err(cause) => Err(format!("{NOT_ONE}: {cause}")),
        }
    }
}

/// A number of bytes, such as `10MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value")]
#[schemars(with = "String")]
pub struct Size(pub usize);

impl TryFrom<toml::Value> for Size {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        refuse_a_number(&value, "B")?;
        let size = value.as_str().and_then(|text| text.parse().ok());
        let size: bytesize::ByteSize = size.ok_or("this is not a size such as \"10MiB\"")?;
        // Both stores refuse a value of about a gigabyte, and an item's reply is stored with its checkpoint.
        (size <= bytesize::ByteSize::mib(256))
            .then_some(Self(size.as_u64() as usize))
            .ok_or("the most is 256MiB".into())
    }
}

/// A list whose elements are checked once they are read. The parser would give such an error the whole list's line.
pub(super) fn each_in_its_place<'de, D: Deserializer<'de>, T: Deserialize<'de>>(list: D) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    struct Placed<T>(T);

    Ok(Vec::deserialize(list)?.into_iter().map(|Placed(element)| element).collect())
}

pub(super) fn rate<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Rate>, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    refuse_a_number(&value, "/s").map_err(D::Error::custom)?;
    let text = value.as_str().ok_or_else(|| D::Error::custom("this is not a rate such as \"50/s\""))?;
    text.parse().map(Some).map_err(D::Error::custom)
}

/// For a value that has a unit, of which `likely` is the one to offer.
fn refuse_a_number(value: &toml::Value, likely: &str) -> Result<(), String> {
    match value.as_integer().filter(|number| *number >= 0) {
        Some(number) => Err(format!("this needs a unit, and quotes: such as \"{number}{likely}\"")),
        None => Ok(()),
    }
}

/// Headers by name, each with a value of the kind `V`, and their names as they were written.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "BTreeMap<String, V>")]
#[schemars(with = "BTreeMap<String, V>")]
pub struct Headers<V>(pub Vec<(HeaderName, V)>, pub Spelling);

impl<V> Default for Headers<V> {
    fn default() -> Self {
        Self(Vec::new(), Spelling::default())
    }
}

impl<V> TryFrom<BTreeMap<String, V>> for Headers<V> {
    type Error = String;

    fn try_from(headers: BTreeMap<String, V>) -> Result<Self, String> {
        let spelling = Spelling::of(headers.keys().map(String::as_str));
        let named = headers.into_iter().map(|(name, value)| match HeaderName::try_from(&name) {
            Ok(http::header::CONTENT_LENGTH | http::header::TRANSFER_ENCODING) => {
                Err(format!("`{name}` is worked out from the body, and cannot be set"))
            }
            Ok(name) => Ok((name, value)),
            Err(_) => Err(format!("`{name}` is not a header name")),
        });
        named.collect::<Result<_, _>>().map(|named| Self(named, spelling))
    }
}

impl<V: Serialize> Serialize for Headers<V> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name.as_str(), value)))
    }
}

/// A header's value.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Source")]
#[schemars(with = "Source")]
pub struct FixedHeader(pub HeaderValue);

impl TryFrom<Source> for FixedHeader {
    type Error = String;

    fn try_from(source: Source) -> Result<Self, String> {
        let text = source.read()?.unwrap_or_default();
        let mut value =
            HeaderValue::from_bytes(text.as_bytes()).map_err(|_| "a header cannot hold a control character")?;
        value.set_sensitive(!matches!(source, Source::Text(_)));
        Ok(Self(value))
    }
}
