use std::path::Path;

use futures::FutureExt;
use futures::stream::{FuturesUnordered, StreamExt};

use super::gate::Gate;
use super::*;
use crate::net::basic_credentials;

const NEAR: &str = "::ffff:127.0.0.1";
const FAR: &str = "192.0.2.1";

async fn status(package: &str, address: &str, tls: bool, authorization: HeaderValue) -> u16 {
    static HASH: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| hash_password("pä:ss").unwrap());
    let text = format!("[package.p]\n{package}\n[operator.ann]\npassword_hash = '{}'", *HASH);
    let config = config::parse(&text, Path::new("/c.toml"), config::Secrets::Read).unwrap();
    let peer = Peer { tls, ..Peer::plain(address.parse().unwrap()) };
    let mut headers = HeaderMap::from_iter([(AUTHORIZATION, authorization)]);
    let authenticators = Authenticators::new(&config).unwrap();
    authenticators
        .identify(&config.packages["p"], &peer, &mut headers, None)
        .await
        .map_or_else(|denied| denied.status.as_u16(), |_| 200)
}

#[tokio::test]
async fn a_password_crosses_the_network_in_the_clear_only_by_choice() {
    for (package, address, tls, expected) in [
        ("auth = 'basic'", NEAR, false, 200),
        ("auth = 'basic'", FAR, false, 403),
        ("auth = 'basic'", FAR, true, 200),
        ("auth = 'passthrough'", FAR, false, 403),
        ("auth = 'basic'\nrequire_tls = false", FAR, false, 200),
        ("auth = 'none'", FAR, false, 200),
        ("auth = 'none'\nrequire_tls = true", NEAR, false, 403),
    ] {
        let credentials = basic_credentials(b"ann", "pä:ss".as_bytes());
        assert_eq!(status(package, address, tls, credentials).await, expected, "{package} {address} {tls}");
    }
}

#[tokio::test]
async fn the_header_is_read_however_it_is_written() {
    for (header, expected) in [
        ("bAsIc  YW5uOnDDpDpzcw", 200),
        ("BasicYW5uOnDDpDpzcw==", 401),
        ("Bearer YW5uOnDDpDpzcw==", 401),
        ("Basic YW5u", 401),
        ("Basic !", 401),
        ("", 401),
    ] {
        assert_eq!(status("auth = 'basic'", NEAR, false, HeaderValue::from_static(header)).await, expected, "{header}");
    }
    let unknown_name = basic_credentials(b"bob", "pä:ss".as_bytes());
    assert_eq!(status("auth = 'basic'", NEAR, false, unknown_name).await, 401);
}

#[tokio::test(start_paused = true)]
async fn a_flood_holds_few_places_ahead_of_others() {
    let gate = Gate::new(1);
    let flooder: IpAddr = FAR.parse().unwrap();
    let others: Vec<IpAddr> = (2..12).map(|host| [192, 0, 2, host].into()).collect();
    let first = gate.turn(flooder, b"ann").await;
    let mut line = FuturesUnordered::new();
    for &address in [flooder; 100].iter().chain(&others) {
        line.push(gate.turn(address, b"ann").map(move |turn| (address, turn.unwrap())));
        assert!(tokio::task::coop::unconstrained(line.next()).now_or_never().is_none());
    }
    drop(first);
    let served: Vec<_> = line.map(|(address, _turn)| address).collect().await;
    // Lines are shared by hash, so a few of the others may be in the flooder's.
    assert!(served[..20].iter().filter(|address| **address != flooder).count() >= 5, "{served:?}");
}
