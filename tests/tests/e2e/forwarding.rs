//! What `forward` sends on, and what it hands back.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use raincheck_tests::prelude::*;

#[test]
fn a_request_and_its_reply_pass_through_and_nothing_is_stored() {
    let backend = Backend::start();
    let cookies = Reply::new(201).with_header("set-cookie", "a=1").with_header("set-cookie", "b=2");
    backend.always(cookies.with_body("text/csv", "x,y"));
    let daemon = Daemon::start(Front::to(&format!("{}/v2", backend.url()), "queue-on-error"));

    let request = daemon.request("POST", "/loans/a%2Fb?tag=1&tag=%20").header("x-desk", "north");
    let reply = request.body("image/png", [0xff, 0, 0x80]).send();

    assert_eq!((reply.status, reply.header("content-type"), reply.text().as_str()), (201, "text/csv", "x,y"));
    assert_eq!(reply.headers.get_all("set-cookie").iter().collect::<Vec<_>>(), ["a=1", "b=2"]);
    let call = &backend.calls()[0];
    assert_eq!((call.method.as_str(), call.path.as_str()), ("POST", "/v2/loans/a%2Fb?tag=1&tag=%20"));
    assert_eq!((call.header("x-desk"), &call.body[..]), ("north", &[0xff, 0, 0x80][..]));
    assert!(daemon.items().is_empty());
}

#[test]
fn routes_match_on_method_parameters_and_tail() {
    let backend = Backend::start();
    let files = "[service.files]\npackage = 'loans'\nrest = 'ANY /files/{*rest}'\nsteps = [{ forward = 'core' }]";
    let daemon = Daemon::start(Front::new(&backend, "sync").and(files));
    for method in ["GET", "PUT", "PATCH", "DELETE"] {
        assert_eq!(daemon.request(method, "/files/a/b.txt").send().status, 200);
        assert_eq!(backend.calls().last().unwrap().method, method);
    }
    daemon.post("/loans/1/more", json!({})).problem(404);
    daemon.get("/loans/1").problem(405);
    assert_eq!(daemon.get("/loans/1").header("allow"), "POST");
    assert_eq!(backend.count(), 4);
}

#[test]
fn the_daemon_vouches_for_its_own_headers() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error"));
    let trace = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let request =
        daemon.request("POST", "/loans/1").header("traceparent", trace).header("x-forwarded-for", "192.0.2.7");
    let request = request.header("raincheck-caller", "root").header("raincheck-attempt", "9");
    let id = request.header("prefer", "respond-async").send().receipt();

    let call = &backend.wait_for(1)[0];
    assert_eq!((call.header("raincheck-item"), call.header("raincheck-attempt")), (id.as_str(), "1"));
    assert_eq!((call.header("traceparent"), call.header("x-forwarded-for")), (trace, "192.0.2.7, 127.0.0.1"));
    assert!(!call.has("raincheck-caller") && !call.has("prefer"), "{call:?}");
}

#[test]
fn a_queued_chunked_request_is_sent_with_fresh_framing() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let mut caller = daemon.raw();
    caller.send("POST /loans/1 HTTP/1.1\r\nHost: front.test\r\nTransfer-Encoding: chunked\r\n");
    caller.send("Expect: 100-continue\r\nConnection: x-hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\n\r\n");
    assert_eq!(caller.reply().status, 100);
    caller.send("4\r\npay \r\n3\r\nnow\r\n0\r\n\r\n").reply().receipt();

    let call = &backend.wait_for(1)[0];
    assert_eq!((call.text().as_str(), call.header("content-length")), ("pay now", "7"));
    assert_eq!(call.header("host"), backend.address().to_string());
    for name in ["transfer-encoding", "expect", "connection", "x-hop", "keep-alive"] {
        assert!(!call.has(name), "{name} was passed on");
    }
}

#[test]
fn conditions_read_decoded_text_while_the_bytes_go_on_untouched() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "sync").service(r#"async_when = "request.data.town == 'Köln'""#));
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(r#"{"town": "Köln"}"#.as_bytes()).unwrap();
    let bodies: [(&str, &str, &[u8]); 5] = [
        ("application/json", "gzip", &gzip.finish().unwrap()),
        ("Application/JSON; charset=ISO-8859-1", "identity", b"{\"town\": \"K\xf6ln\"}"),
        ("application/json", "identity", "\u{feff}{\"town\": \"Köln\"}\r\n".as_bytes()),
        ("application/x-www-form-urlencoded", "identity", b"town=K%C3%B6ln"),
        ("application/xml", "identity", "<loan><town>Köln</town></loan>".as_bytes()),
    ];
    for (content_type, encoding, body) in bodies {
        let request = daemon.request("POST", "/loans/1").header("content-encoding", encoding);
        let reply = request.body(content_type, body).send();
        assert_eq!(reply.status, 202, "{content_type}");
        daemon.succeeded(&reply.receipt());
        assert_eq!(backend.calls().last().unwrap().body, body);
    }
}

#[test]
fn forward_can_set_the_path_and_headers() {
    let backend = Backend::start();
    let steps = r#"{ forward = "core", path = "/accounts/{{ request.params.number }}", headers = { x-was = "{{ request.path }}" } },
                   { forward = "core", path = "" }"#;
    let front = Front::to(&format!("{}/hook", backend.url()), "sync").steps(steps);
    let daemon = Daemon::start(front.connector("headers = { x-tenant = 'east' }"));
    assert_eq!(daemon.post("/loans/7", json!({})).status, 200);
    assert_eq!(backend.paths(), ["/hook/accounts/7", "/hook"]);
    let call = &backend.calls()[0];
    assert_eq!((call.header("x-was"), call.header("x-tenant")), ("/loans/7", "east"));
}

#[test]
fn an_https_backend_is_called_only_if_its_certificate_is_trusted() {
    let authority = Authority::generate();
    let backend = Backend::start_tls(authority.issue("core").server(None));
    let daemon = Daemon::new(Front::new(&backend, "sync")).file("ca.pem", authority.pem()).started();
    daemon.post("/loans/1", json!({})).problem(502);
    assert_eq!(backend.count(), 0);
    daemon.reload(Front::new(&backend, "sync").connector("tls = { ca = 'ca.pem' }"));
    assert_eq!(daemon.post("/loans/1", json!({})).status, 200);
}
