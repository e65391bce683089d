//! Which route a path meets, and what a backend is told of how it was reached.

use raincheck_tests::prelude::*;

fn status(daemon: &Daemon, line: &str) -> u16 {
    daemon.raw().send(format!("{line} HTTP/1.1\r\nHost: x\r\n\r\n")).head().unwrap().status()
}

#[test]
fn no_spelling_of_a_path_passes_its_packages_authentication() {
    let backend = Backend::start();
    let guarded = |name: &str, endpoint: &str| {
        format!("[service.{name}]\npackage = 'admin'\n{endpoint}\nsteps = [{{ forward = 'core' }}]")
    };
    let front =
        Front::new(&backend, "sync").service("rest = 'ANY /{*rest}'").and("[package.admin]\nauth = 'passthrough'");
    let front = front.and(guarded("a", "rest = 'ANY /x/admin/{*r}'")).and(guarded("b", "rest = 'GET /caf%c3%a9:menu'"));
    let daemon = Daemon::start(front.and(guarded("c", "soap = { operation = '*', path = '/ws' }")));
    for line in ["GET /x/%61dmin/u", "GET /%78/admin/u", "GET /caf%C3%A9%3Amenu", "HEAD /café:menu", "POST /%77s"] {
        assert_eq!(status(&daemon, line), 401, "{line}");
    }
    let odd = "/x//admin/u //x/admin/u /x/admin;a/u /x;a/admin/u /x%2Fadmin/u /x%5cadmin/u /x/%2561dmin/u /X/Admin/u \
        /x/admin./u /x/admin%20/u /x/admin /x/admin/ /ws/ /ws;a /WS";
    for path in odd.split_whitespace() {
        assert_eq!(status(&daemon, &format!("GET {path}")), 400, "{path}");
    }
    assert_eq!(backend.count(), 0);
    let harmless = ["/x//other;a/b%2Fc", "/x/administer", "/_search"];
    harmless.iter().for_each(|path| assert_eq!(status(&daemon, &format!("GET {path}")), 200));
    assert_eq!(backend.paths(), harmless);
}

#[test]
fn a_catch_all_keeps_its_slashes_and_a_location_leads_back_through_it() {
    let backend = Backend::start();
    backend.always(Reply::new(201).with_header("location", format!("{}/v2/loans/8", backend.url())));
    let steps = "{ forward = 'core', path = '/v2/{{ request.params.rest }}?from={{ request.params.rest }}' }";
    let daemon = Daemon::start(Front::new(&backend, "sync").service("rest = 'ANY /api/{*rest}'").steps(steps));
    assert_eq!(daemon.get("/api/loans/a%2Fb%3F").header("location"), format!("{}/api/loans/8", daemon.url()));
    assert_eq!(backend.paths(), ["/v2/loans/a%2Fb%3F?from=loans%2Fa%2Fb%3F"]);
}

#[test]
fn head_is_served_where_get_is() {
    let backend = Backend::start();
    backend.always(json!({ "ok": true }));
    let front = Front::new(&backend, "sync").service("rest = 'GET /loans/{number}'");
    let daemon = Daemon::start(&front);
    assert_eq!((status(&daemon, "HEAD /loans/1"), daemon.loan().send().header("allow")), (200, "GET, HEAD"));
    daemon.reload(front.service("queue_when = 'result.data.ok != true'"));
    assert_eq!(status(&daemon, "HEAD /loans/1"), 200);
    assert_eq!(backend.calls().iter().map(|call| call.method.as_str()).collect::<Vec<_>>(), ["HEAD", "GET"]);
}

#[test]
fn forwarding_headers_are_believed_only_from_a_trusted_proxy() {
    let backend = Backend::start();
    let claimed = "X-Forwarded-For: 192.0.2.7\r\nX-Forwarded-Host: shop.example\r\nX-Forwarded-Proto: https\r\nX_Real_IP: 192.0.2.7\r\n";
    for (setting, expected) in [
        ("", ["192.0.2.7, 127.0.0.1", "shop.example", "https", "192.0.2.7", "1.1 raincheck"]),
        ("trusted_proxies = ['10.0.0.0/8', '192.0.2.1']", ["127.0.0.1", "inner:81", "http", "", "1.1 raincheck"]),
    ] {
        let daemon = Daemon::new(Front::new(&backend, "sync")).setting(setting).started();
        daemon.raw().send(format!("POST /loans/1 HTTP/1.1\r\nHost: inner:81\r\n{claimed}\r\n")).reply();
        let call = backend.calls().pop().unwrap();
        assert_eq!(
            ["x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x_real_ip", "via"]
                .map(|name| call.header(name)),
            expected
        );
    }
}

#[test]
fn a_query_may_hold_quotes_and_angle_brackets() {
    let backend = Backend::start();
    let daemon = Daemon::start(
        Front::new(&backend, "sync").steps("{ call = 'core', json = '[request.query.q, request.text]' }"),
    );
    let mut caller = daemon.raw();
    for _ in 0..2 {
        let request = "POST /loans/1?q={\"a\":<1>} HTTP/1.1\r\nHost: x\r\nContent-Length: 4\r\n\r\n?<>\n";
        assert_eq!(caller.send(request).message().unwrap().status(), 200);
        assert_eq!(backend.calls().pop().unwrap().json(), json!(["{\"a\":<1>}", "?<>\n"]));
    }
}
