//! A package's `cors`.

use http::HeaderValue;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cors {
    pub origins: Vec<Origin>,
    /// Whether pages may send cookies and saved passwords.
    #[serde(default)]
    pub credentials: bool,
}

impl Cors {
    pub fn allows(&self, origin: &HeaderValue) -> bool {
        self.allows_any()
            || self.origins.iter().any(|allowed| allowed.0.as_bytes().eq_ignore_ascii_case(origin.as_bytes()))
    }

    pub(super) fn allows_any(&self) -> bool {
        self.origins.iter().any(|allowed| allowed.0 == "*")
    }
}

/// Such as `https://app.example`, or `*` for any.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Origin(String);

impl TryFrom<String> for Origin {
    type Error = &'static str;

    /// It is kept as a browser would send it, with no default port and no last slash.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_bare = |url: &url::Url| {
            url.has_host() && matches!(&url[url::Position::AfterPort..], "" | "/") && !text.contains(['*', '@'])
        };
        match url::Url::parse(&text).ok().filter(is_bare) {
            Some(url) => Ok(Self(url[..url::Position::AfterPort].to_owned())),
            None if text == "*" => Ok(Self(text)),
            None => Err("an origin is a scheme and a host, such as \"https://app.example\", or \"*\" for any"),
        }
    }
}
