//! What connectors and authentication both need of the network: an HTTP client, TLS settings and signatures.

mod client;
mod connection;
mod headers;
pub mod signature;
pub mod tls;

pub use client::{Client, Deadline};
pub use headers::{basic_credentials, client_credentials, secret_header, strip_hop_by_hop};
