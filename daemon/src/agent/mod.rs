//! Work that nobody is waiting for: queued items, schedules and retention, and the rules that they run under.

mod attempts;
mod dispatch_rules;
mod retention;
mod runs;
mod schedule;
mod settings;
mod suspects;

pub use attempts::run_started;
pub use dispatch_rules::{DispatchRules, Sharing};
pub use retention::prune_forever;
pub use schedule::{run_now, run_on_schedule};
pub use settings::{Key, PAUSED_BY_RESTORE, Settings, Switch};
