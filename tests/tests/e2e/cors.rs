//! Callers in a web page from another origin.

use raincheck_tests::prelude::*;

const APP: &str = "https://app.example";
const ALLOWED: &str = "access-control-allow-origin";

fn front(backend: &Backend, mode: &str) -> Front {
    Front::new(backend, mode)
        .package("auth = 'passthrough'\ncors = { origins = ['https://APP.example:443/'], credentials = true }")
}

#[test]
fn a_preflight_is_answered_with_no_credentials_and_no_call() {
    let backend = Backend::start();
    let daemon = Daemon::start(front(&backend, "async"));
    let preflight = |path, method, origin| {
        let asked =
            daemon.request("OPTIONS", path).header("origin", origin).header("access-control-request-method", method);
        asked.header("access-control-request-headers", "authorization,idempotency-key").send()
    };
    for (path, method) in [("/loans/1", "POST"), ("/_items/any", "DELETE")] {
        let reply = preflight(path, method, APP);
        let allowed = ["origin", "methods", "headers", "credentials"]
            .map(|what| reply.header(&format!("access-control-allow-{what}")));
        assert_eq!((reply.status, allowed), (204, [APP, method, "authorization,idempotency-key", "true"]));
        assert!(!preflight(path, method, "https://other.example").has(ALLOWED));
    }
    assert!(backend.count() == 0 && daemon.items().is_empty());
}

#[test]
fn a_page_can_read_its_results_receipts_errors_and_items_and_a_stranger_cannot() {
    let backend = Backend::start();
    backend.always(Reply::new(200).with_header(ALLOWED, "*"));
    let daemon = Daemon::start(front(&backend, "queue-on-error"));
    let from = |origin, method, path: &str| daemon.request(method, path).header("origin", origin).basic("ann", "a");
    let receipt = from(APP, "POST", "/loans/1").header("prefer", "respond-async").send();
    assert!(
        ["location", "raincheck-item"]
            .iter()
            .all(|name| receipt.header("access-control-expose-headers").contains(name))
    );
    assert_eq!(daemon.loan().header("origin", APP).send().header(ALLOWED), APP);
    for (method, path) in
        [("POST", "/loans/1"), ("GET", receipt.header("location")), ("GET", "/_items/none"), ("GET", "/none")]
    {
        let (ours, theirs) = (from(APP, method, path).send(), from("https://other.example", method, path).send());
        assert_eq!(ours.headers.get_all(ALLOWED).iter().collect::<Vec<_>>(), [APP], "{path}");
        assert!(ours.header("vary") == "Origin" && !theirs.has(ALLOWED), "{path}");
    }
}
