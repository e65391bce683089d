//! Conditions on results that are not what they were written for, and numbers that must keep their digits.

use raincheck_tests::prelude::*;

fn page(status: u16, content_type: &str, body: &[u8]) -> Reply {
    Reply::new(status).with_body(content_type, body)
}

#[test]
fn a_reply_with_no_data_equals_nothing() {
    let backend = Backend::start();
    let with = |condition| {
        Daemon::start(Front::new(&backend, "queue-on-error").service(condition).processor("backoff = { first = '1h' }"))
    };
    let not_ok = with("queue_when = \"result.data.status != 'ok'\"");
    let needs_ok = with("success_when = \"result.data.status == 'ok'\"");
    let locked = with("queue_when = \"result.data.status == 'locked' || result.text.contains('LOCKED')\"");
    for reply in [
        page(200, "text/html", b"<html><p>Back soon"),
        page(200, "application/json", b"<html><p>Back soon"),
        page(200, "application/json", br#"{"error": 1}"#),
        page(200, "application/json", b""),
        page(200, "application/pdf", b"%PDF\xff\0"),
    ] {
        backend.always(reply.clone());
        assert_eq!(
            [&not_ok, &needs_ok, &locked].map(|daemon| daemon.loan().send().status),
            [202, 202, 200],
            "{reply:?}"
        );
    }
    backend.always(page(200, "application/json", b"[ERROR] the database is down"));
    assert_eq!([&not_ok, &needs_ok, &locked].map(|daemon| daemon.loan().send().status), [202, 202, 500]);
    backend.always(json!({ "status": "ok" }));
    assert_eq!([&not_ok, &needs_ok].map(|daemon| daemon.loan().send().status), [200, 200]);
}

#[test]
fn where_a_condition_cannot_be_decided_a_failing_status_decides_and_a_success_is_rejected() {
    let backend = Backend::start();
    backend.script([Reply::new(503).with_json(json!({ "score": "none" })), Reply::new(200).with_json(json!({}))]);
    let daemon = Daemon::start(Front::new(&backend, "async").connector("reject_when = 'result.data.score < 600'"));
    let item = daemon.broken(&daemon.loan().send().receipt());
    assert_eq!(daemon.verdicts(&item.id), [Verdict::Retry, Verdict::Rejected]);
    assert!(item.error.unwrap().ends_with("there is no result.data.score"));
    assert!(daemon.check().ok().stderr.contains("without result.data.score this cannot be decided"));
    daemon.configure(
        Front::new(&backend, "async").connector("reject_when = 'has(result.data.score) && result.data.score < 600'"),
    );
    assert_eq!(daemon.check().ok().stderr, "");
}

#[test]
fn a_condition_on_a_fault_does_not_touch_a_reply_that_is_none() {
    let backend = Backend::start();
    let daemon = Daemon::start(
        Front::new(&backend, "sync").service("reject_when = \"!result.fault.reason.contains('locked')\""),
    );
    assert_eq!(daemon.loan().send().status, 200);
}

#[test]
fn a_step_that_has_begun_is_not_skipped_on_a_retry() {
    let backend = Backend::start();
    backend.script([503, 200]);
    let steps = "{ forward = 'core', when = 'item.attempt == 1' }, { call = 'core', path = '/next', when = 'item.attempt == 1' }";
    let daemon = Daemon::start(Front::new(&backend, "async").steps(steps));
    daemon.succeeded(&daemon.loan().send().receipt());
    assert_eq!(backend.paths(), ["/loans/1", "/loans/1"]);
}

#[test]
fn digits_survive_keys_templates_and_a_stored_clipboard() {
    let backend = Backend::start();
    backend.script([503, 200]);
    let steps = "{ set = { kept = 'request.data' } }, { call = 'core', path = '/{{ clipboard.kept.id }}', json = 'clipboard.kept' }";
    let daemon =
        Daemon::start(Front::new(&backend, "async").service("idempotency_key = 'request.data.id'").steps(steps));
    for id in ["89445001021983048261", "89445001021983048262"] {
        let body = format!(r#"{{"fee":1.10,"id":{id},"sum":99999999999999.99}}"#);
        daemon.succeeded(&daemon.loan().body("application/json", &body).send().receipt());
        let call = backend.calls().pop().unwrap();
        assert_eq!((call.text(), call.path), (body, format!("/{id}")));
    }
    assert_eq!(backend.count(), 3);
}

#[test]
fn a_schema_is_read_however_its_parts_were_saved_and_takes_any_number_safely() {
    let backend = Backend::start();
    let utf16: Vec<u8> =
        "\u{feff}{\"type\": \"integer\", \"enum\": [2]}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let daemon = Daemon::new(Front::new(&backend, "sync").service("schema = 'main.json'"));
    let daemon = daemon.file("main.json", r#"{"$ref": "part.json"}"#).file("part.json", utf16).started();
    let status = |body| daemon.loan().body("application/json", body).send().status;
    assert_eq!(["2", "2.00", "2.5", "1e999"].map(status), [200, 200, 400, 400]);
}

#[test]
fn a_form_has_data_however_it_is_sent() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "sync").steps("{ call = 'core', json = 'request.data' }"));
    let data = |content_type: &str, body: &[u8]| {
        assert_eq!(daemon.loan().body(content_type, body).send().status, 200);
        backend.calls().pop().unwrap().json()
    };
    let form = "application/x-www-form-urlencoded";
    assert_eq!(data(form, b"name=Zo%C3%AB"), json!({ "name": "Zoë" }));
    assert_eq!(data(&format!("{form}; charset=ISO-8859-1"), b"name=Zo%EB"), json!({ "name": "Zoë" }));
    let parts = b"--b\r\nContent-Disposition: form-data; name=\"name\"\r\n\r\nZo\xc3\xab\r\n\
        --b\r\nContent-Disposition: form-data; name=\"scan\"; filename=\"a.png\"\r\nContent-Type: image/png\r\n\r\n\
        \x89\xff\0\r\n--b--\r\n";
    assert_eq!(
        data("multipart/form-data; boundary=b", parts),
        json!({ "name": "Zoë", "scan": { "content_type": "image/png", "filename": "a.png", "size": 3 } })
    );
}
