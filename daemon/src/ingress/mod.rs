//! The protocols that callers speak. Each only translates, to a `Submission` and from an `Answered`.

mod amqp;
mod arrival;
mod body;
mod cors;
mod describe;
mod forwarding;
mod items;
mod prefer;
mod rest;
mod router;
mod scrape;
mod server;
mod soap;

pub use amqp::listen;
pub use scrape::serve_metrics;
pub use server::{Doors, serve};
