use raincheck_common::overview::{Agent, Pool, Queue};

use super::*;

/// A queue of 31,904 whose backend has long been down, and whose backlog grows at this rate.
fn outage(growth: f64) -> Vec<String> {
    let (name, hour) = (String::from("invoices"), Duration::from_secs(3600));
    let queue =
        Queue { name: name.clone(), scheduled: 31_904, broken: 2_500, max_depth: Some(30_000), ..Queue::default() };
    let pool = Pool { node: "a".into(), active: 1_024, waiting: 5_000, exhausted_seconds: 600.0, ..Pool::default() };
    let agent = Agent { queues: vec![name.clone()], ..Agent::default() };
    let cause = |broken, cause: &str, count| CauseCount {
        queue: name.as_str().into(),
        broken,
        cause: cause.into(),
        count,
        first_at: 0,
        last_at: 0,
    };
    let evidence = Evidence {
        overview: &Overview { queues: vec![queue], pools: vec![pool], agents: vec![agent], ..Overview::default() },
        limits: &Thresholds::default(),
        endpoints: &Endpoints::default(),
        requestors: &[],
        causes: &[cause(true, "HTTP 404", 1_200), cause(false, "HTTP 503", 31_000)],
        retrying_for: [((name.as_str().into(), "HTTP 503".into()), hour)].into(),
        blocking_keys: &[(name.as_str().into(), 1_001)].into(),
        growth: [(name.clone(), (hour, growth))].into(),
        unknown_targets: Vec::new(),
        oldest_transaction: None,
        damage: None,
        incidents: &[],
        is_restored: false,
        overloads: Vec::new(),
    };
    all(&evidence).into_iter().map(|warning| warning.text).collect()
}

#[test]
fn the_worst_come_first_and_their_numbers_are_grouped() {
    let texts = [
        "1,001 broken items are holding up later items with their keys",
        "is at its max_depth of 30,000, so new requests get 503",
        "its backlog of 31,904 has grown by 1,240/s for 60m: HTTP 503",
        "2,500 items broken, 1,200 of them by HTTP 404",
        "all 1,024 requestors on a busy for 10m; 5,000 waiting",
    ];
    assert_eq!(outage(1240.0), texts);
}

#[test]
fn retries_are_warned_of_once_no_growing_backlog_names_their_cause() {
    assert_eq!(outage(0.0)[2], "31,000 items retrying for 60m with no headway: HTTP 503");
}
