//! What `raincheckd` and its clients both know: the control API, its types, and a client.
//!
//! The types' JSON is the wire format and also what `raincheck --json` prints, so a field's name is a promise.

pub mod api;
pub mod change;
pub mod client;
pub mod data;
pub mod file;
pub mod item;
pub mod numbers;
pub mod overview;
pub mod rate;
pub mod select;
pub mod text;
pub mod tls;
pub mod trial;

/// A moment, written as RFC 3339.
pub type Time = chrono::DateTime<chrono::Utc>;
