//! Random mixes of accepts, failures, cancels, requeues and kills, checked against what must always hold.
//!
//! `RAINCHECK_SEED` picks the first seed and `RAINCHECK_SEEDS` how many are run.

use std::collections::{HashMap, HashSet};

use raincheck_tests::prelude::*;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::faults::setting;

const QUEUES: [&str; 2] = ["even", "odd"];

/// A request lists the statuses of its first attempts. After those it succeeds.
fn status_for(call: &Call) -> u16 {
    let attempt: usize = call.header("raincheck-attempt").parse().unwrap();
    call.json()["fails"][attempt - 1].as_u64().map_or(200, |status| status.try_into().unwrap())
}

struct Model {
    daemon: Daemon,
    backend: Backend,
    random: StdRng,
    /// Each receipt's ID, path and turn, in the order given.
    receipts: Vec<(String, String, u64)>,
    ever_cancelled: HashSet<String>,
}

impl Model {
    fn new(seed: u64) -> Self {
        let backend = Backend::start();
        backend.answer(|call| {
            std::thread::sleep(millis(call.json()["takes"].as_u64().unwrap()));
            status_for(call)
        });
        let front = Front::new(&backend, "queue-on-error")
            .service("order_by = 'request.params.number'\nasync_when = 'request.data.later'")
            .processor("queues = [{ name = 'even', when = 'request.data.turn % 2 == 0' }, { name = 'odd' }]");
        let (daemon, random) = (Daemon::start(front), StdRng::seed_from_u64(seed));
        Self { daemon, backend, random, receipts: Vec::new(), ever_cancelled: HashSet::new() }
    }

    fn accept(&mut self, turn: u64) {
        let fates: [&[u16]; 8] = [&[], &[], &[], &[], &[503], &[404], &[423, 404], &[503; 3]];
        let path = format!("/loans/{}", self.random.random_range(0..12));
        let (fails, later) = (fates.choose(&mut self.random), self.random.random_bool(0.7));
        let body = json!({ "turn": turn, "fails": fails, "later": later, "takes": self.random.random_range(0..15) });
        let reply = self.daemon.post(&path, body);
        if !matches!(reply.status, 200 | 404) {
            self.receipts.push((reply.receipt(), path, turn));
        }
    }

    fn act_on_one(&mut self, verb: &str) {
        let recent = &self.receipts[self.receipts.len().saturating_sub(25)..];
        let Some((id, ..)) = recent.choose(&mut self.random) else { return };
        if self.daemon.ask(["items", verb, id])["done"] == 1 && verb == "cancel" {
            self.ever_cancelled.insert(id.clone());
        }
    }

    fn step(&mut self, turn: u64) {
        match self.random.random_range(0..100) {
            0..70 => self.accept(turn),
            70..80 => self.act_on_one("cancel"),
            80..90 => self.act_on_one("requeue"),
            90..93 => drop(self.daemon.ask("items requeue --service loan --yes")),
            93..95 => drop(self.daemon.ask("items requeue --status cancelled --yes")),
            95..98 => self.daemon.restart(),
            _ => self.check_counts(),
        }
    }

    /// The kept counts are a second old, so the queues are held still until they have caught up.
    fn check_counts(&self) {
        self.daemon.ask("drain");
        let differences = || {
            let (items, rows) = (self.daemon.items(), self.daemon.rows("queues list"));
            let mut differences = Vec::new();
            for row in rows.iter().filter(|row| QUEUES.iter().any(|name| row["name"] == *name)) {
                for column in ["scheduled", "running", "broken", "blocked"] {
                    let counts = |item: &&raincheck_common::item::Item| match column {
                        "blocked" => item.blocked_by.is_some(),
                        status => item.status.to_string() == status,
                    };
                    let listed = items.iter().filter(|item| row["name"] == item.queue).filter(counts).count();
                    if row[column] != listed {
                        differences.push(format!("{} {column}: {} kept, {listed} listed", row["name"], row[column]));
                    }
                }
            }
            differences.join("; ")
        };
        until_equal(differences, "");
        self.daemon.ask("drain --undo");
    }

    fn check_receipts(&self) {
        until("every item to succeed or be cancelled", || {
            self.daemon.ask("items requeue --service loan --yes");
            self.daemon.items().iter().all(|item| matches!(item.status, Status::Succeeded | Status::Cancelled))
        });
        for (id, ..) in &self.receipts {
            let item = self.daemon.item(id);
            assert!(item.status == Status::Succeeded || self.ever_cancelled.contains(id), "{item:?}");
        }
    }

    /// A call comes only after each earlier item of its key has succeeded or been cancelled, and before any later one
    /// succeeds. A call whose outcome is unknown may land at any time.
    fn check_order(&self) {
        let histories: HashMap<_, _> =
            self.daemon.items().into_iter().map(|item| (item.id.clone(), self.daemon.verdicts(&item.id))).collect();
        let mut succeeded: HashMap<String, Vec<u64>> = HashMap::new();
        for call in self.backend.calls() {
            let attempt: usize = call.header("raincheck-attempt").parse().unwrap();
            if histories
                .get(call.header("raincheck-item"))
                .is_some_and(|history| history[attempt - 1] == Verdict::Unknown)
            {
                continue;
            }
            let (turn, done) = (call.json()["turn"].as_u64().unwrap(), succeeded.entry(call.path.clone()).or_default());
            assert!(done.iter().all(|other| *other < turn), "turn {turn} came after {done:?}");
            for (id, _, earlier) in self.receipts.iter().filter(|(_, path, other)| *path == call.path && *other < turn)
            {
                assert!(done.contains(earlier) || self.ever_cancelled.contains(id), "turn {turn} overtook {earlier}");
            }
            if status_for(&call) == 200 {
                done.push(turn);
            }
        }
    }
}

#[test]
fn no_receipt_is_lost_each_key_keeps_its_order_and_the_counts_are_true() {
    let first = setting("RAINCHECK_SEED", 1);
    for seed in first..first + setting("RAINCHECK_SEEDS", 2) {
        println!("seed {seed}");
        let mut model = Model::new(seed);
        (0..250).for_each(|turn| model.step(turn));
        model.check_counts();
        model.check_receipts();
        model.check_counts();
        model.check_order();
    }
}
