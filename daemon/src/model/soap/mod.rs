//! SOAP 1.1 and 1.2 as data: envelopes, faults, and the typed fields of document/literal operations.

mod envelope;
mod fault;
mod fault_xml;
mod fields;
mod mtom;
mod read;
mod simple;
pub mod status;
mod write;

#[cfg(test)]
mod tests;

pub use envelope::{Envelope, Source, Version, is_envelope};
pub use fault::{Fault, FaultCode};
pub use fields::{Field, Fields, Kind, Occurs, is_name};
pub(super) use mtom::is_multipart;
pub use simple::Simple;

/// The element that carries a receipt, in a response or in a fault's detail.
pub const QUEUE_ITEM_ID: &str = "QueueItemID";

/// Of an attribute such as `nil` or `mustUnderstand`.
fn is_true(attribute: Option<&str>) -> bool {
    matches!(attribute.map(str::trim), Some("true" | "1"))
}

/// A value that is not what its field declares.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{path} {cause}")]
pub struct Mismatch {
    /// Such as `Borrower.Phone[1]`.
    path: String,
    cause: String,
}

impl Mismatch {
    fn new(cause: impl Into<String>) -> Self {
        Self { path: String::new(), cause: cause.into() }
    }

    /// The path is built on the way out, so that a value that fits costs no text.
    fn under(mut self, name: &str, index: Option<usize>) -> Self {
        let index = index.map(|index| format!("[{index}]")).unwrap_or_default();
        let dot = if self.path.is_empty() { "" } else { "." };
        self.path = format!("{name}{index}{dot}{}", self.path);
        self
    }
}
