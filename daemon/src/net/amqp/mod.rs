//! AMQP 1.0, for listeners and connectors alike: connections to a broker, and messages as headers and a body.

mod connection;
mod id;
mod message;
mod value;

pub use connection::{Connection, Dialer, Explain};
pub use message::{Incoming, Outgoing, Read, read, write};
