//! Bodies that stream, and bodies that are too long to keep.

use std::io::Write;
use std::sync::mpsc;

use parking_lot::Mutex;
use raincheck_tests::prelude::*;

const MIB: usize = 1 << 20;
const POST: &str = "POST /loans/1 HTTP/1.1\r\nHost: x\r\n";
const CHUNKED: &str = "Transfer-Encoding: chunked\r\n\r\n";

#[test]
fn a_gibibyte_goes_up_and_comes_down_in_little_memory() {
    let length = format!("Content-Length: {}\r\n\r\n", 1024 * MIB);
    let send = |to: &mut Raw| (0..1024).for_each(|nth| _ = to.send(vec![nth as u8; MIB]));
    let receive = |from: &mut Raw| (0..1024).for_each(|nth| assert!(from.bytes(MIB).unwrap() == vec![nth as u8; MIB]));
    let head = format!("HTTP/1.1 200 OK\r\n{length}");
    let backend = RawBackend::start(move |connection| {
        connection.head().into_iter().for_each(|_| receive(connection));
        send(connection.send(&head));
    });
    let daemon = Daemon::start(Front::to(&backend.url(), "sync"));
    let (before, mut caller) = (daemon.peak_mib(), daemon.raw());
    send(caller.send(format!("{POST}{length}")));
    assert_eq!(caller.head().unwrap().header("content-length"), (1024 * MIB).to_string());
    receive(&mut caller);
    assert!(daemon.peak_mib() < before + 16, "the peak went from {before} to {} MiB", daemon.peak_mib());
}

/// It answers each call with this head, and then sends what it is given as it is given it.
fn dripping(head: &'static str) -> (RawBackend, mpsc::Sender<&'static str>) {
    let (drip, drops) = mpsc::channel();
    let drops = Mutex::new(drops);
    let backend = RawBackend::start(move |connection| {
        connection.message();
        connection.send(head);
        drops.lock().iter().take_while(|piece: &&str| !piece.is_empty()).for_each(|piece| _ = connection.send(piece));
    });
    (backend, drip)
}

#[test]
fn events_reach_the_caller_as_they_come_even_with_a_key_or_a_condition() {
    let events = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";
    let lines = "HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\nTransfer-Encoding: chunked\r\n\r\n";
    for (head, service, key) in [
        (lines, "", ""),
        (events, "", "Idempotency-Key: k\r\n"),
        (events, "queue_when = \"result.data.status == 'locked'\"", ""),
    ] {
        let (backend, drip) = dripping(head);
        let daemon = Daemon::start(Front::to(&backend.url(), "queue-on-error").service(service));
        let mut caller = daemon.raw();
        assert_eq!(caller.send(format!("{POST}{key}\r\n")).head().unwrap().status(), 200);
        for (sent, received) in [("1\r\na\r\n", "a"), ("2\r\nbc\r\n", "bc"), ("0\r\n\r\n", "")] {
            drip.send(sent).unwrap();
            assert_eq!(caller.chunk().unwrap(), received.as_bytes());
        }
    }
}

#[test]
fn a_stream_that_stalls_or_breaks_off_is_never_taken_for_whole() {
    for last_word in [None, Some("")] {
        let (backend, drip) = dripping(
            "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n",
        );
        let daemon = Daemon::start(Front::to(&backend.url(), "sync").connector("timeout = '2s'"));
        let mut caller = daemon.raw();
        caller.send(format!("{POST}\r\n")).head();
        assert_eq!(caller.chunk().unwrap(), b"a");
        last_word.into_iter().for_each(|word| drip.send(word).unwrap());
        assert_eq!(caller.rest(), "");
    }
}

#[test]
fn an_upload_reaches_the_backend_as_it_comes_and_its_failure_is_not_the_backends() {
    let (seen, chunks) = mpsc::channel();
    let backend = RawBackend::start(move |connection| {
        connection.head();
        while let Some(chunk) = connection.chunk().filter(|chunk| !chunk.is_empty()) {
            seen.send(chunk).unwrap();
        }
        _ = connection.stream().write_all(b"HTTP/1.1 204 OK\r\nConnection: close\r\n\r\n");
    });
    let daemon = Daemon::start(Front::to(&backend.url(), "sync").connector("breaker = { failures = 1 }"));
    for (end, status) in [("nonsense\r\n", 400), ("0\r\n\r\n", 204)] {
        let mut caller = daemon.raw();
        caller.send(format!("{POST}{CHUNKED}1\r\na\r\n"));
        assert_eq!(chunks.recv().unwrap(), b"a");
        assert_eq!(caller.send(end).reply().status, status);
    }
}

#[test]
fn a_limit_that_is_set_holds_for_a_service_that_could_stream() {
    let backend = Backend::start();
    let daemon = Daemon::new(Front::new(&backend, "sync")).setting("max_body = '100KiB'").started();
    daemon.raw().send(format!("{POST}Content-Length: {MIB}\r\n\r\n")).reply().problem(413);
}

#[test]
fn a_result_that_is_too_long_to_keep_reaches_its_caller_and_is_never_served_in_part() {
    let backend = Backend::start();
    backend.always(Reply::new(200).with_body("application/pdf", vec![7; MIB]));
    let front = Front::new(&backend, "queue-on-error").service("queue_when = \"result.data.status == 'locked'\"");
    let daemon = Daemon::new(front).setting("max_body = '100KiB'").started();
    let keyed = daemon.request("POST", "/loans/1").header("idempotency-key", "k");
    assert_eq!(keyed.send().body.len(), MIB);
    let queued = daemon.request("POST", "/loans/1").header("prefer", "respond-async").send().receipt();
    assert!(daemon.succeeded(&queued).result.unwrap().cut);
    for reply in [keyed.send(), daemon.get(&format!("/_items/{queued}/result"))] {
        assert!(reply.problem(502).contains("carried out, with the status 200") && reply.has("raincheck-cut"));
    }
    assert_eq!(backend.count(), 2);

    backend.always(json!({ "pad": "x".repeat(MIB), "status": "locked" }));
    assert!(daemon.post("/loans/1", json!({})).problem(500).contains("over max_body"));
}

#[test]
fn a_caller_on_http_1_0_is_reset_when_its_stream_breaks_off() {
    let (backend, drip) =
        dripping("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n");
    let daemon = Daemon::start(Front::to(&backend.url(), "sync"));
    let mut caller = std::net::TcpStream::connect(daemon.address()).unwrap();
    caller.write_all(b"POST /loans/1 HTTP/1.0\r\nContent-Length: 0\r\n\r\n").unwrap();
    ["1\r\na\r\n", ""].into_iter().for_each(|piece| drip.send(piece).unwrap());
    assert_eq!(std::io::read_to_string(caller).unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
}
