use std::path::Path;

use tokio::time::{Instant, advance};

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn connector(settings: &str, previous: Option<&Connector>) -> Connector {
    let text = format!("[connector.c]\nurl = 'http://127.0.0.1:1'\n{settings}");
    let config = config::parse(&text, Path::new("/c.toml"), config::Secrets::Read).unwrap();
    Connector::new(&"c".into(), &config.connectors["c"], 1024, previous).unwrap()
}

async fn held_for(connector: &Connector) -> Option<Duration> {
    match connector.admit(Duration::ZERO, 1).await {
        Err(Failure::Held { wait, .. }) => Some(wait),
        _ => None,
    }
}

#[tokio::test(start_paused = true)]
async fn turns_are_evenly_spaced_and_shared_among_nodes() {
    let connector = connector("rate = '10/s'", None);
    let began = Instant::now();
    for turn in 0..4 {
        connector.admit(SECOND, 2).await.unwrap();
        assert_eq!(began.elapsed(), turn * SECOND / 5);
    }
}

#[tokio::test(start_paused = true)]
async fn a_held_call_takes_no_turn_and_a_pause_earns_no_burst() {
    let slow = connector("rate = '1/s'", None);
    assert_eq!(
        [held_for(&slow).await, held_for(&slow).await, held_for(&slow).await],
        [None, Some(SECOND), Some(SECOND)]
    );
    advance(60 * SECOND).await;
    assert_eq!(held_for(&slow).await, None);
    let fast = connector("rate = '10/s'", Some(&slow));
    assert!(held_for(&fast).await.is_some_and(|wait| wait <= SECOND / 10));
}

#[tokio::test(start_paused = true)]
async fn only_one_probe_decides_whether_the_breaker_closes() {
    let settings = "breaker = { failures = 2, cooldown = '10s' }";
    let old = connector(settings, None);
    let late = old.admit(SECOND, 1).await.unwrap();
    for (healthy, state) in [(false, "closed"), (true, "closed"), (false, "closed"), (false, "open")] {
        old.admit(SECOND, 1).await.unwrap().report(healthy);
        assert_eq!(old.breaker(), Some(state));
    }
    late.report(true);
    let connector = connector(settings, Some(&old));
    assert_eq!(held_for(&connector).await, Some(10 * SECOND));

    for (healthy, state) in [(false, "open"), (true, "closed")] {
        advance(10 * SECOND).await;
        drop(connector.admit(SECOND, 1).await.unwrap());
        assert!(!connector.is_open());
        let probe = connector.admit(SECOND, 1).await.unwrap();
        assert!(connector.is_open() && held_for(&connector).await.is_some());
        assert_eq!(connector.breaker(), Some("half-open"));
        probe.report(healthy);
        assert_eq!(connector.breaker(), Some(state));
    }
}
