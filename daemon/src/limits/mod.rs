//! What the whole process shares, and must not run out of: memory, connections, file descriptors and cores.
//!
//! A small request on an open connection touches none of this.

mod buffer;
mod connection_limit;
mod overload;
pub mod threads;

pub use buffer::{Budget, Buffer, REPLIES, REQUESTS, SMALL, as_one_holder};
pub use connection_limit::{CALLERS, ConnectionLimit, ConnectionPermit, TURNED_AWAY};
pub use overload::Overload;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::config::Daemon;

/// Call it once, at start.
pub fn apply(settings: &Daemon) -> nix::Result<()> {
    let wanted = u64::from(settings.max_connections.get());
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let descriptors = soft.max(wanted * 4 + 4096).min(hard);
    setrlimit(Resource::RLIMIT_NOFILE, descriptors, hard)?;
    // Callers get half at most, so that there are always some left for the store, backends and the console.
    let allowed = wanted.min(descriptors / 2);
    if allowed < wanted {
        tracing::info!("only {descriptors} files may be open, so at most {allowed} connections are served at once");
    }
    CALLERS.resize(allowed as usize);
    TURNED_AWAY.resize((descriptors / 16).min(1024) as usize);
    for budget in [&REQUESTS, &REPLIES] {
        budget.resize(settings.max_buffered.0);
    }
    Ok(())
}
