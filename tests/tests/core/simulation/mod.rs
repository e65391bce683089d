//! The real scheduler, writer, transitions and store decisions, on several nodes, with simulated time and faults.
//!
//! A seed replays exactly: `RAINCHECK_SEED=N` runs only that one. `RAINCHECK_FAULTS=N` runs seeds until so many faults
//! have been injected.

mod checks;
mod faults;
mod node;
mod world;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use world::World;

const SEEDS: u64 = 300;

fn setting(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().unwrap())
}

#[test]
fn no_fault_loses_strands_reorders_or_repeats_work() {
    if let Some(seed) = setting("RAINCHECK_SEED") {
        return println!("{:?}", World::run(seed));
    }
    let (seeds, faults, events) = (AtomicU64::new(0), AtomicU64::new(0), AtomicU64::new(0));
    let wanted = setting("RAINCHECK_FAULTS");
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while wanted.map_or(seeds.load(Relaxed) < SEEDS, |wanted| faults.load(Relaxed) < wanted) {
                    let totals = World::run(seeds.fetch_add(1, Relaxed));
                    faults.fetch_add(totals.faults, Relaxed);
                    events.fetch_add(totals.events, Relaxed);
                }
            });
        }
    });
    println!("{seeds:?} seeds, {faults:?} faults, {events:?} events");
    assert!(faults.into_inner() > 10 * SEEDS);
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!([1, 2, 3].map(World::run), [1, 2, 3].map(World::run));
}
