//! Generated requests go to a backend directly and through `init --url`. Neither side can tell which way they came,
//! but by the headers that the manual lists.

use std::sync::Arc;

use parking_lot::Mutex;
use raincheck_tests::prelude::*;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const CASES: u64 = 400;
/// Made anew on each connection.
const HOP: [&str; 4] = ["host", "connection", "content-length", "transfer-encoding"];
/// A request gains these, if it has none of the name.
const ADDED: [&str; 8] = [
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "via",
    "user-agent",
    "raincheck-item",
    "raincheck-attempt",
    "idempotency-key",
];

const SEGMENTS: [&str; 14] = [
    "loans",
    "L1",
    "a%2Fb",
    "%61dmin",
    "",
    "a;v=1",
    "_search",
    "a%20b",
    "caf%c3%a9",
    "x.json",
    "a:b@c",
    "100%",
    "*",
    "~a",
];
const QUERIES: [&str; 6] = ["", "", "?", "?a=1&a=2", "?q=%E9+x&&=", "?next=/a/../b?c"];
const REQUEST_HEADERS: [&[u8]; 16] = [
    b"Accept: */*",
    b"accept-language: de, en;q=0.5",
    b"Accept-Encoding: gzip, deflate, br, zstd",
    b"Authorization: Bearer abc",
    b"Cookie: a=1; b=2",
    b"SOAPAction: \"urn:a\"",
    b"X-API-Key: k",
    b"x_under_score: 1",
    b"X-Empty:",
    b"X-Twice: 1\r\nX-Twice: 2",
    b"X-Name: Zo\xeb",
    b"If-None-Match: W/\"1\"",
    b"Range: bytes=0-9",
    b"Origin: https://app.example",
    b"User-Agent: test/1",
    b"Prefer: return=minimal",
];
const REPLY_HEADERS: [&[u8]; 11] = [
    b"ETag: \"1\"",
    b"set-cookie: a=1\r\nset-cookie: b=2; Path=/",
    b"WWW-Authenticate: Basic realm=\"a\"",
    b"Location: https://elsewhere.example/a?b",
    b"Content-Location: /loans/7",
    b"Access-Control-Allow-Origin: *",
    b"cache-control: no-store",
    b"Date: Wed, 21 Oct 2026 07:28:00 GMT",
    b"X-RateLimit-Left: 3",
    b"X-Name: Zo\xeb",
    b"Content-Encoding: br",
];
const BODIES: [(&str, &[u8]); 8] = [
    ("application/json", br#"{"id": 89445001021983048261, "sum": 1.10}"#),
    ("application/json", b"{\"cut\": \"\xff"),
    ("text/xml; charset=latin1", b"\n<a>\xe9</a>"),
    ("application/x-www-form-urlencoded", b"a=%E9&b"),
    ("multipart/form-data; boundary=b", b"--b\r\n\r\n1"),
    ("application/pdf", b"%PDF\0\xff"),
    ("text/event-stream", b"data: 1\n\n"),
    ("text/plain", b""),
];

/// The headers and the body of a message, with a length or in chunks.
fn content(chance: &mut StdRng, headers: &[&[u8]], is_sent: bool) -> Vec<u8> {
    let count = chance.random_range(0..6);
    let mut bytes: Vec<u8> = headers.sample(chance, count).flat_map(|header| [header, &b"\r\n"[..]].concat()).collect();
    let (content_type, body) = BODIES.choose(chance).unwrap();
    let body = body.repeat(*[1, 1, 1, 1, 900, 30_000].choose(chance).unwrap());
    bytes.extend(format!("Content-Type: {content_type}\r\n").bytes());
    let framed = if chance.random_bool(0.3) && is_sent {
        bytes.extend(b"Transfer-Encoding: chunked\r\n\r\n");
        let chunks = body.chunks(chance.random_range(500..50_000)).chain([&b""[..]]);
        chunks.flat_map(|chunk| [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat()).collect()
    } else {
        bytes.extend(format!("Content-Length: {}\r\n\r\n", body.len()).bytes());
        body
    };
    bytes.extend(framed.into_iter().filter(|_| is_sent));
    bytes
}

/// A request, and the reply that the backend is to give it.
fn case(seed: u64) -> (Vec<u8>, Vec<u8>) {
    let chance = &mut StdRng::seed_from_u64(seed);
    let method =
        *["GET", "HEAD", "POST", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND"].choose(chance).unwrap();
    let segments: Vec<_> = (0..chance.random_range(0..4)).map(|_| *SEGMENTS.choose(chance).unwrap()).collect();
    let (path, query) = (segments.join("/"), QUERIES.choose(chance).unwrap());
    let key = if chance.random_bool(0.3) { format!("Idempotency-Key: \"k{seed}\"\r\n") } else { String::new() };
    let line = format!("{method} /{path}{query} HTTP/1.1\r\nHost: a.example\r\nX-Case: {seed}\r\n{key}");
    let request = [line.into_bytes(), content(chance, &REQUEST_HEADERS, true)].concat();
    // A write that gets one of the statuses that are retried gets a receipt, which is what the daemon is for.
    let statuses: &[u16] = if ["POST", "PUT", "PATCH", "DELETE"].contains(&method) { &[501] } else { &[429, 500, 503] };
    let status = *[&[200, 200, 200, 201, 202, 204, 206, 302, 304, 400, 401, 404, 409, 422], statuses]
        .concat()
        .choose(chance)
        .unwrap();
    let has_body = method != "HEAD" && ![204, 304].contains(&status);
    (request, [format!("HTTP/1.1 {status} So\r\n").into_bytes(), content(chance, &REPLY_HEADERS, has_body)].concat())
}

/// Without the headers that may differ. The order of different names means nothing in HTTP.
fn comparable(mut message: Wire, direct: &Wire, added: &[&str]) -> Wire {
    let is_among = |names: &[&str], name: &str| names.contains(&name.to_lowercase().as_str());
    message
        .headers
        .retain(|(name, _)| !is_among(&HOP, name) && !(is_among(added, name) && direct.header(name).is_empty()));
    message.headers.sort_by_key(|(name, _)| name.to_lowercase());
    message
}

#[test]
fn nothing_differs_but_the_documented_headers() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let calls = seen.clone();
    let backend = RawBackend::start(move |connection| {
        while let Some(call) = connection.message() {
            let (_, reply) = case(call.header("x-case").parse().unwrap());
            calls.lock().push(call);
            connection.send(reply);
        }
    });
    let daemon = crate::init::init(&["--url", &backend.url()]);
    let mut ways = [Raw::connect(backend.address), daemon.raw()];
    for seed in 0..CASES {
        let (request, _) = case(seed);
        let [direct, fronted] = ways.each_mut().map(|way| {
            let head = way.send(&request).head().unwrap();
            let has_body = !request.starts_with(b"HEAD") && ![204, 304].contains(&head.status());
            let reply = if has_body { way.body_of(head).unwrap() } else { head };
            Wire { first: reply.status().to_string(), ..reply }
        });
        if request.starts_with(b"HEAD") && direct.first == "200" {
            assert_eq!(fronted.header("content-length"), direct.header("content-length"), "case {seed}");
        }
        let same = |direct: Wire, fronted: Wire, added: &[&str]| {
            let (fronted, direct) = (comparable(fronted, &direct, added), comparable(direct.clone(), &direct, added));
            assert_eq!((&fronted.first, &fronted.headers), (&direct.first, &direct.headers), "case {seed}");
            assert!(fronted.body == direct.body, "case {seed}: the bodies differ");
        };
        same(direct, fronted, &["date"]);
        let [direct, fronted]: [Wire; 2] = std::mem::take(&mut *seen.lock()).try_into().unwrap();
        same(direct, fronted, &ADDED);
    }
}
