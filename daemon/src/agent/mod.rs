//! Work that nobody is waiting for: running claimed items, schedules, recovery and retention.

mod attempts;
mod recovery;
mod retention;
mod runs;
mod schedule;
mod settings;
mod steering;

pub use attempts::run_claimed;
pub use recovery::recover;
pub use retention::prune_forever;
pub use schedule::{run_now, run_on_schedule};
pub use settings::{Key, Settings, Switch};
pub use steering::{Sharing, Steering};
