//! Work that nobody is waiting for: running claimed items, schedules, recovery and retention.

mod attempts;
mod clock;
mod recovery;
mod retention;
mod runs;
mod schedule;
mod settings;
mod steering;

pub use attempts::run_claimed;
pub use clock::follow_clock;
pub use recovery::{recover, recover_strays};
pub use retention::prune_forever;
pub use schedule::{run_now, run_on_schedule};
pub use settings::{Key, PAUSED_BY_RESTORE, Settings, Switch};
pub use steering::{Sharing, Steering};
