//! AMQP 1.0, for listeners and connectors alike: connections to a broker, and messages as headers and a body.

mod connection;
mod id;
mod incoming;
mod outgoing;
mod properties;
mod tap;
mod value;

#[cfg(test)]
mod tests;

pub use connection::{Connection, Dialer, Explain, LOST, unique_name};
pub use incoming::{Read, read};
pub use outgoing::{Outgoing, write};
