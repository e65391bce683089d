use std::collections::VecDeque;
use std::time::Duration;

use futures::FutureExt;
use http::header::COOKIE;
use proptest::prelude::*;
use serde_json::json;

use super::*;

fn package(settings: &str, previous: Option<&Package>) -> Package {
    let config = toml::from_str(&format!("auth = 'none'\n{settings}")).unwrap();
    Package::new(&"p".into(), &Arc::new(config), Path::new("/"), "n", previous)
}

fn limited(max_active: usize, previous: Option<&Package>) -> Package {
    package(&format!("pool = {{ max_active = {max_active}, max_idle = 2 }}"), previous)
}

proptest! {
    #[test]
    fn the_line_is_fair_and_the_counts_are_true(moves in prop::collection::vec((0..8u8, 0..64usize), 0..80)) {
        let mut most = 3;
        let package = limited(most, None);
        let (mut held, mut line) = (Vec::new(), VecDeque::new());
        for (kind, at) in moves {
            match kind {
                0..3 => line.push_back(Box::pin(package.requestor(PoolKind::Batch))),
                3 | 4 if !held.is_empty() => drop(held.swap_remove(at % held.len())),
                5 if !line.is_empty() => drop(line.remove(at % line.len())),
                6 => package.clear(),
                _ => {
                    most = 1 + at % 4;
                    limited(most, Some(&package));
                }
            }
            while held.len() < most && let Some(first) = line.pop_front() {
                held.push(first.now_or_never().flatten().expect("the first in line is served"));
            }
            assert!(line.iter_mut().all(|later| later.now_or_never().is_none()));
            let [_, pool] = package.pools();
            assert_eq!((pool.active, pool.waiting), (held.len() as u64, line.len() as u64));
            assert!(pool.idle <= 2);
            assert_eq!(package.requestors().len() as u64, pool.active + pool.idle);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_requestor_handed_to_a_caller_who_has_left_goes_to_the_next() {
    let package = limited(1, None);
    let held = package.requestor(PoolKind::Service).await;
    let [mut left, mut next] = [(); 2].map(|()| Box::pin(package.requestor(PoolKind::Service)));
    assert!((&mut left).now_or_never().is_none() && (&mut next).now_or_never().is_none());
    drop((held, left));
    let _held = next.await.unwrap();
    assert!(package.requestor(PoolKind::Service).await.is_none());
    let [pool, _] = package.pools();
    assert_eq!((pool.created, pool.timeouts, pool.longest_wait_ms, pool.waiting), (1, 1, 10_000, 0));
}

async fn open(package: &Package, cookie: &str, owner: u8) -> Result<Session, SessionError> {
    let mut headers = HeaderMap::from_iter([(COOKIE, format!("a=1; {cookie};b=2").parse().unwrap())]);
    let session = package.session(&mut headers, Some([owner; 16]), false).await;
    assert!(cookie.is_empty() || headers[COOKIE] == "a=1; b=2");
    session.map(Option::unwrap)
}

async fn start(package: &Package) -> String {
    let set = open(package, "", 1).await.unwrap().finish(json!({"n": 1}).as_object().cloned(), false);
    set.unwrap().unwrap().to_str().unwrap().split(';').next().unwrap().to_owned()
}

#[tokio::test(start_paused = true)]
async fn a_session_has_one_owner_one_request_at_a_time_and_limits() {
    let package = package("stateful = true\nmax_sessions = 1\nmax_session_size = '10B'", None);
    drop(open(&package, "", 1).await);
    let cookie = start(&package).await;
    assert_eq!(open(&package, "", 1).await.err(), Some(SessionError::TooMany));
    assert_eq!(open(&package, &cookie, 2).await.err(), Some(SessionError::NotYours));
    let held = open(&package, &cookie, 1).await.unwrap();
    assert_eq!(open(&package, &cookie, 1).await.err(), Some(SessionError::Busy));
    assert_eq!(held.finish(json!({"n": "too long"}).as_object().cloned(), false), Err(SessionError::TooLarge));
    assert_eq!(open(&package, &cookie, 1).await.unwrap().clipboard()["n"], 1);
}

#[tokio::test(start_paused = true)]
async fn a_session_ends_when_told_to_or_when_left_alone() {
    let package = package("stateful = true\nsession_timeout = '1m'", None);
    let cookie = start(&package).await;
    let held = open(&package, &cookie, 1).await.unwrap();
    let (behind, _) = tokio::join!(biased; open(&package, &cookie, 1), async { held.finish(None, true) });
    assert!(behind.unwrap().clipboard().is_empty());

    let cookie = start(&package).await;
    for (seconds, is_kept) in [(40, true), (40, true), (61, false)] {
        tokio::time::advance(Duration::from_secs(seconds)).await;
        assert_eq!(open(&package, &cookie, 1).await.unwrap().clipboard().contains_key("n"), is_kept);
        package.tidy();
        assert_eq!(package.pools()[0].sessions, u64::from(is_kept));
    }
}
