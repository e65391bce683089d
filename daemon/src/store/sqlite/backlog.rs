//! About how much the unfinished items will add to the store before they have all ended.

use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::model::Lane;

/// For each item: a short result, and some twenty failed attempts.
const LEAST_BYTES: i64 = 2 << 10;

#[derive(Default)]
pub struct Backlog(Mutex<Totals>);

#[derive(Default)]
struct Totals {
    lanes: HashMap<Lane, Estimate>,
    /// The sum of theirs.
    bytes: i64,
}

#[derive(Default)]
struct Estimate {
    items: i64,
    /// A moving average. One service's long results say nothing of another's.
    outcome_bytes: i64,
}

impl Estimate {
    fn bytes(&self) -> i64 {
        self.items.max(0) * self.outcome_bytes.max(LEAST_BYTES)
    }
}

impl Backlog {
    pub fn bytes(&self) -> i64 {
        self.0.lock().bytes
    }

    pub fn set(&self, lane: &Lane, items: u64) {
        self.change(lane, |estimate| estimate.items = items.cast_signed());
    }

    pub fn add(&self, lane: &Lane, items: i64) {
        self.change(lane, |estimate| estimate.items += items);
    }

    pub fn note_outcome(&self, lane: &Lane, bytes: i64) {
        self.change(lane, |estimate| estimate.outcome_bytes += (bytes - estimate.outcome_bytes) / 128);
    }

    fn change(&self, lane: &Lane, change: impl FnOnce(&mut Estimate)) {
        let Totals { lanes, bytes } = &mut *self.0.lock();
        let estimate = lanes.entry_ref(lane).or_default();
        *bytes -= estimate.bytes();
        change(estimate);
        *bytes += estimate.bytes();
    }
}

#[test]
fn each_lane_is_judged_by_its_own_results() {
    let [long, short] = ["long", "short"].map(|name| Lane::new("q".into(), crate::model::Target(name.into())));
    let backlog = Backlog::default();
    (0..1000).for_each(|_| backlog.note_outcome(&long, 1 << 20));
    backlog.add(&short, 1000);
    assert_eq!(backlog.bytes(), 1000 * LEAST_BYTES);
    backlog.set(&long, 100);
    assert_eq!(backlog.bytes() >> 20, 101);
}
