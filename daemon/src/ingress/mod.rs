//! The protocols that callers speak. Each only translates, to a `Submission` and from an `Answered`.

mod body;
mod items;
mod prefer;
mod rest;
mod router;
mod server;

pub use server::serve;
