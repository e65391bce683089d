//! Connections, memory and descriptors: past a limit comes a clear refusal, and then all is as it was.

use std::io::Write;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use raincheck_tests::prelude::*;

use crate::messages::Orders;

const MIB: usize = 1 << 20;
const HEALTH: &str = "GET /_health HTTP/1.1\r\nHost: x\r\n\r\n";

fn head(length: usize) -> String {
    format!("POST /loans/1 HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n")
}

#[track_caller]
fn assert_modest_peak(daemon: &Daemon) {
    let mib = daemon.peak_mib();
    println!("peak RSS: {mib} MiB");
    assert!(mib < 256, "the peak RSS was {mib} MiB");
}

#[test]
fn callers_past_the_limit_get_503_until_others_leave() {
    let backend = Backend::start();
    let daemon = Daemon::new(Front::new(&backend, "sync")).setting("max_connections = 8").started();
    let crowd: Vec<_> = (0..8).map(|_| daemon.raw()).collect();
    let refusal = until("a refusal", || Some(daemon.raw().send(head(0)).reply()).filter(|reply| reply.status != 200));
    assert!(refusal.problem(503).contains("too many connections") && refusal.has("retry-after"));
    assert_eq!(daemon.raw().send(HEALTH).reply().status, 200);
    assert!(daemon.warning(WarningCode::Overloaded).text.contains("max_connections"));
    drop(crowd);
    until_equal(|| daemon.raw().send(head(0)).reply().status, 200);
}

#[test]
fn callers_cannot_take_the_descriptors_that_the_work_needs() {
    let backend = Backend::start();
    let daemon = Daemon::new(Front::new(&backend, "async")).under(&["prlimit", "--nofile=64:256"]).started();
    daemon.logs("at most 128 connections");
    let _crowd: Vec<_> = (0..400).map(|_| daemon.raw()).collect();
    daemon.warning(WarningCode::Overloaded);
    assert_eq!(daemon.succeeded(&daemon.submit("/loans/1", json!({}))).attempts, 1);
}

#[test]
fn with_no_memory_to_spare_a_long_body_gets_503_and_a_short_one_is_served() {
    let backend = Backend::start();
    let gate = backend.hold();
    let front = Front::new(&backend, "queue-on-error").connector("timeout = '10m'");
    let daemon = Daemon::new(front).setting("max_buffered = '1MiB'").started();
    let long = daemon.request("POST", "/loans/1").body("text/plain", vec![b'x'; 3 * MIB]);
    let first = long.clone().spawn();
    backend.wait_for(1);
    let refusal = long.send();
    assert!(refusal.problem(503).contains("memory") && refusal.has("retry-after"));
    assert!(daemon.warning(WarningCode::Overloaded).text.contains("max_buffered"));
    daemon.request("POST", "/loans/2").header("prefer", "respond-async").json(json!({})).send().receipt();
    gate.open();
    assert_eq!((first.join().unwrap().status, long.send().status), (200, 200));
}

#[test]
fn a_body_that_is_only_announced_holds_no_memory() {
    let backend = Backend::start();
    let daemon = Daemon::new(Front::new(&backend, "sync")).setting("max_buffered = '1MiB'").started();
    let mut idlers: Vec<_> = (0..20).map(|_| daemon.raw()).collect();
    idlers.iter_mut().for_each(|idler| _ = idler.send(head(10 * MIB)));
    assert_eq!(daemon.request("POST", "/loans/1").body("text/plain", vec![b'x'; MIB]).send().status, 200);
}

#[test]
fn attempts_that_each_hold_several_long_replies_all_finish() {
    let backend = Backend::start();
    backend.always(Reply::new(200).with_body("text/plain", vec![b'r'; MIB]));
    let front = Front::new(&backend, "sync").steps(&["{ forward = 'core' }"; 3].join(", "));
    let daemon = Daemon::new(front).setting("max_buffered = '1MiB'").started();
    for reply in in_parallel(16, 16, |_| daemon.post("/loans/1", json!({}))) {
        assert_eq!((reply.status, reply.body.len()), (200, MIB));
    }
}

#[test]
#[ignore = "needs 6,000 file descriptors"]
fn five_thousand_idle_connections_take_modest_memory() {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let mut crowd: Vec<_> = (0..5000).map(|_| daemon.raw()).collect();
    crowd.iter_mut().for_each(|caller| _ = caller.send(HEALTH));
    crowd.iter_mut().for_each(|caller| assert_eq!(caller.reply().status, 200));
    daemon.succeeded(&daemon.submit("/loans/1", json!({})));
    assert_modest_peak(&daemon);
}

#[test]
#[ignore = "sends 2 GB"]
fn two_hundred_longest_bodies_at_once_take_modest_memory() {
    let daemon = Daemon::start(Front::to("http://127.0.0.1:9", "async").steps("{ set = { seen = 'true' } }"));
    let body = vec![b'x'; 10 * MIB];
    let replies = in_parallel(200, 200, |_| daemon.raw().send(head(body.len())).send(&body).reply());
    let (taken, refused): (Vec<_>, Vec<_>) = replies.into_iter().partition(|reply| reply.status == 202);
    println!("{} taken, {} refused", taken.len(), refused.len());
    assert!(!taken.is_empty() && refused.iter().all(|reply| reply.problem(503).contains("memory")));
    for reply in taken {
        until_equal(|| daemon.get(reply.header("location")).json()["status"].clone(), "succeeded");
    }
    assert_modest_peak(&daemon);
}

#[test]
#[ignore = "receives 1 GB"]
fn a_hundred_longest_replies_at_once_take_modest_memory() {
    let backend = Backend::start();
    backend.always(Reply::new(200).with_body("text/plain", vec![b'r'; 10 * MIB]));
    let daemon = Daemon::start(Front::new(&backend, "sync").connector("timeout = '10m'"));
    in_parallel(100, 100, |_| assert_eq!(daemon.raw().send(head(0)).reply().body.len(), 10 * MIB));
    assert_modest_peak(&daemon);
}

#[test]
#[ignore = "needs RabbitMQ and Qpid Proton"]
fn the_long_replies_to_a_listeners_messages_take_modest_memory() {
    let orders = Orders::new("success_when = \"result.text.startsWith('r')\"");
    orders.backend.always(Reply::new(200).with_body("text/plain", vec![b'r'; 8 * MIB]));
    let gate = orders.backend.hold();
    let daemon = Daemon::start(&orders);
    orders.inbox.send(vec![json!({ "value": "{}" }); 60]);
    orders.backend.wait_for(60);
    gate.open();
    until_equal(|| daemon.rows("requestors list").iter().filter(|row| row["service"] == "orders").count(), 0);
    assert_modest_peak(&daemon);
    assert_eq!((daemon.items().len(), orders.backend.count()), (0, 60));
    orders.assert_all_settled(&daemon);
}

#[test]
fn each_overrun_is_refused_in_modest_memory() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "sync").service("async_when = 'has(request.data.later)'"));
    let post = |kind: &str, body: &[u8]| daemon.request("POST", "/loans/1").body(kind, body);
    for (kind, body, cause) in [
        ("application/json", format!("[{}0]", "0,".repeat(4 * MIB)), "over 500000 values"),
        ("text/xml", format!("<a>{}</a>", "<b/>".repeat(2 * MIB)), "over 500000 values"),
        ("application/x-www-form-urlencoded", "a&".repeat(4 * MIB), "over 500000 values"),
        ("application/json", "[".repeat(100_000), "EOF while parsing"),
        ("text/xml", "<a>".repeat(100_000), "128 elements deep"),
    ] {
        let problem = post(kind, body.as_bytes()).send().problem(400);
        assert!(problem.contains(cause), "{problem}");
    }
    assert_eq!(daemon.post("/loans/1", json!({ "text": "\",".repeat(MIB) })).status, 200);

    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(&vec![b' '; MIB]).unwrap();
    let bomb = post("application/json", &packer.finish().unwrap().repeat(1000)).header("content-encoding", "gzip");
    assert!(bomb.send().problem(400).contains("once decompressed"));
    assert_eq!(daemon.raw().send(head(11 * MIB)).reply().status, 413);
    let many_headers = format!("GET /_health HTTP/1.1\r\n{}\r\n", "a: b\r\n".repeat(101));
    assert_eq!(daemon.raw().send(many_headers).reply().status, 431);
    assert_modest_peak(&daemon);
}

#[test]
#[ignore = "takes a while unoptimised"]
fn many_bodies_that_swell_when_parsed_take_modest_memory() {
    swelling_bodies_are_bounded("async_when = 'has(request.data.later)'");
    swelling_bodies_are_bounded("schema = 'any.json'");
}

fn swelling_bodies_are_bounded(reader: &str) {
    let backend = Backend::start();
    let gate = backend.hold();
    let front = Front::new(&backend, "sync").service(reader).connector("timeout = '10m'");
    let daemon = Daemon::new(front).file("any.json", "{}").started();
    let body = format!("{{\"a\": [{}0]}}", "0,".repeat(400_000));
    let callers = [(); 30].map(|()| daemon.request("POST", "/loans/1").body("application/json", &body).spawn());
    daemon.warning(WarningCode::Overloaded);
    gate.open();
    assert!(callers.into_iter().all(|caller| [200, 503].contains(&caller.join().unwrap().status)));
    assert_modest_peak(&daemon);
}
