//! The daemon's parsers, compiled from its own files. Linking the whole daemon would instrument SQLite, TLS and the
//! rest for nothing, and would not reach the worker protocol, which is private.

#[path = "../../daemon/src/expr/mod.rs"]
pub mod expr;
#[path = "../../daemon/src/model/mod.rs"]
pub mod model;
#[path = "../../daemon/src/net/headers.rs"]
pub mod net;
#[path = "../../daemon/src/offload.rs"]
pub mod offload;
#[path = "../../daemon/src/package/protocol.rs"]
pub mod protocol;
