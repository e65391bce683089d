//! Faults, read from replies and written for callers.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::is_name;
use crate::model::xml;

/// A code and its subcodes, by local name and with dots between them in either version: `Server.Busy`, `Sender`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
pub struct FaultCode(pub(super) String);

impl TryFrom<String> for FaultCode {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let code = xml::local_name(&text);
        let usable = code.split('.').all(is_name).then(|| Self(code.to_owned()));
        usable.ok_or_else(|| format!("`{text}` is not a fault code such as \"Client\" or \"Server.Locked\""))
    }
}

/// Each standard code, as SOAP 1.1 and as SOAP 1.2 spell it.
type Class = [&'static str; 2];
pub(super) const CLIENT: Class = ["Client", "Sender"];
pub(super) const SERVER: Class = ["Server", "Receiver"];
const MUST_UNDERSTAND: Class = ["MustUnderstand"; 2];
const VERSION_MISMATCH: Class = ["VersionMismatch"; 2];

impl FaultCode {
    pub fn must_understand() -> Self {
        Self(MUST_UNDERSTAND[0].into())
    }

    pub(super) fn version_mismatch() -> Self {
        Self(VERSION_MISMATCH[0].into())
    }

    /// Whether the trouble was the receiver's, so that the same request may yet succeed.
    pub fn is_transient(&self) -> bool {
        self.class() == Some(SERVER)
    }

    /// `None` for an application's own code.
    pub(super) fn class(&self) -> Option<Class> {
        let first = self.0.split('.').next()?;
        let classes = [CLIENT, SERVER, MUST_UNDERSTAND, VERSION_MISMATCH];
        classes.into_iter().find(|class| class.iter().any(|name| name.eq_ignore_ascii_case(first)))
    }

    /// Those that XML can spell: a backend's code may be any text.
    pub(super) fn subcodes(&self) -> Vec<&str> {
        self.0.split('.').skip(self.class().map_or(0, |_| 1)).filter(|name| is_name(name)).take(16).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Fault {
    pub code: FaultCode,
    pub reason: String,
    /// Of a fault that was read: the children of its detail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<Value>,
}

impl fmt::Display for FaultCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Fault {
    pub fn new(code: FaultCode, reason: impl ToString) -> Self {
        Self { code, reason: reason.to_string(), detail: None }
    }

    pub fn client(reason: impl ToString) -> Self {
        Self::new(FaultCode(CLIENT[0].into()), reason)
    }

    pub fn server(reason: impl ToString) -> Self {
        Self::new(FaultCode(SERVER[0].into()), reason)
    }
}
