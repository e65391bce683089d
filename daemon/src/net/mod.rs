//! What several modules need of the network: HTTP and AMQP clients, TLS settings and signatures.

pub mod amqp;
mod client;
mod connection;
mod headers;
mod idle;
pub mod signature;
pub mod tls;

pub use client::{Client, Deadline};
pub use headers::{basic_credentials, client_credentials, secret_header, strip_hop_by_hop};
