//! Following the store's clock through its steps, so that one which was wrong for a while strands nothing.

use std::sync::Arc;
use std::time::Duration;

use raincheck_common::numbers::{several, span};
use tokio::time::{sleep, timeout};

use crate::agent::DispatchRules;
use crate::store::Incident;

const SYNC: Duration = Duration::from_millis(500);
/// Times are corrected again after each of these pauses, for writes and nodes that had yet to hear of the step.
const PAUSES: [Duration; 3] = [Duration::from_secs(2), Duration::from_secs(10), Duration::from_secs(60)];

pub async fn follow_clock(rules: Arc<DispatchRules>) {
    let (queue, store) = (&rules.engine.queue, &rules.engine.queue.store);
    let (mut to_tell, mut to_correct) = (store.clock.steps.subscribe(), store.clock.steps.subscribe());
    let sync = async {
        loop {
            sleep(SYNC).await;
            _ = store.sync_clock().await;
        }
    };
    let tell = async {
        while to_tell.changed().await.is_ok() {
            let step = *to_tell.borrow_and_update();
            queue.look_again();
            // Schedules are worked out again when they hear of this.
            rules.apply();
            let (direction, size) = (if step < 0 { "back" } else { "forward" }, span(step.abs() as f64 / 1000.0));
            store.report(Incident::Clock, &format!("its clock has stepped {direction} by {size}")).await;
        }
    };
    let correct = async {
        // The clock may have stepped back before this start.
        let mut pauses = [].iter();
        loop {
            let Ok(moved) = store.correct_times().await else {
                sleep(PAUSES[0]).await;
                continue;
            };
            if moved > 0 {
                queue.look_again();
                let text = format!(
                    "its clock has stepped back, so the due times of {} were corrected",
                    several(moved, "item")
                );
                store.report(Incident::Clock, &text).await;
            }
            if timeout(pauses.next().copied().unwrap_or(Duration::MAX), to_correct.changed()).await.is_ok() {
                pauses = PAUSES.iter();
            }
        }
    };
    tokio::join!(sync, tell, correct);
}
