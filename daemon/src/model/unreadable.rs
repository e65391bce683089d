//! Why a body cannot be read.

/// In one body: JSON values, form fields, or XML elements and attributes.
pub const MAX_VALUES: usize = 500_000;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the body {0}")]
pub struct Unreadable(pub String);

pub fn too_many_values() -> Unreadable {
    Unreadable(format!("has over {MAX_VALUES} values, which is too many to read as data"))
}
