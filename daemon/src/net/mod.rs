//! What several modules need of the network: HTTP and AMQP clients, TLS settings and signatures.

pub mod amqp;
pub mod case;
mod client;
mod connection;
mod deadline;
mod dial;
mod explain;
mod headers;
mod idle;
mod provider;
mod reply;
pub mod signature;
pub mod tls;
mod tolerant;
mod upload;

pub use client::{Client, Exchange};
pub use deadline::Deadline;
pub use dial::dial;
pub use headers::{basic_credentials, client_credentials, secret_header, strip_hop_by_hop};
pub use reply::{Reading, SHORT_BODY, SHORT_PAUSE};
