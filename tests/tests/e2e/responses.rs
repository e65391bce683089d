//! Response rows, and schemas.

use raincheck_tests::prelude::*;

#[test]
fn the_first_matching_row_for_each_condition_replaces_the_reply() {
    let backend = Backend::start();
    backend.script([Answer::from(json!({ "name": "a<b" })), 404.into(), 410.into(), 423.into()]);
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error").service(
        r#"order_by = "request.data.key"
        response = [
            { when = "result.status == 200", status = 201, headers = { content-type = "text/xml" }, body = "<n>{{ result.data.name }}</n>" },
            { when = "result.status <= 404", status = 200, json = "{'found': false}" },
            { on = "queued", status = 200, headers = { x-ticket = "{{ item.id }}" }, json = "{'ticket': item.id}" },
            { on = "mapping-error", status = 418, body = "send a key" },
        ]"#,
    ));
    let post = |body| Some(daemon.post("/loans/1", body)).map(|reply| (reply.status, reply.text())).unwrap();
    assert_eq!(post(json!({ "key": 1 })), (201, "<n>a&lt;b</n>".into()));
    assert_eq!(post(json!({ "key": 2 })), (200, r#"{"found":false}"#.into()));
    assert_eq!(post(json!({ "key": 3 })), (410, "{}".into()));
    assert_eq!(post(json!({})), (418, "send a key".into()));
    let queued = daemon.post("/loans/1", json!({ "key": 4 }));
    assert_eq!((queued.status, queued.json()), (200, json!({ "ticket": daemon.broken(queued.header("x-ticket")).id })));
}

#[test]
fn a_service_error_row_answers_when_there_is_no_result() {
    let front = Front::to(&format!("http://127.0.0.1:{}", free_port()), "sync");
    let daemon = Daemon::start(front.service("response = [{ on = 'service-error', status = 503, body = 'later' }]"));
    let reply = daemon.post("/loans/1", json!({}));
    assert_eq!((reply.status, reply.text().as_str()), (503, "later"));
}

#[test]
fn a_stored_result_goes_through_the_rows_too() {
    let backend = Backend::start();
    backend.always(json!({ "sum": 3 }));
    let row = "response = [{ json = '[request.params.number, result.data.sum]' }]";
    let daemon = Daemon::start(Front::new(&backend, "async").service(row));
    let id = daemon.succeeded(&daemon.submit("/loans/7", json!({}))).id;
    assert_eq!(daemon.get(&format!("/_items/{id}/result")).json(), json!(["7", 3]));
}

#[test]
fn a_request_that_breaks_the_schema_is_refused_before_it_is_stored() {
    let backend = Backend::start();
    let schema = json!({ "type": "object", "required": ["rate"], "properties": { "rate": { "type": "number" } } });
    let front = Front::new(&backend, "async").service("schema = 'loan.json'");
    let daemon = Daemon::new(front).file("loan.json", format!("\u{feff}{schema}")).started();
    for body in [json!({}), json!({ "rate": "high" })] {
        assert!(daemon.post("/loans/1", body).problem(400).contains("rate"));
    }
    daemon.request("POST", "/loans/1").body("application/json", "{").send().problem(400);
    daemon.request("POST", "/loans/1").send().problem(400);
    assert!(daemon.items().is_empty());
    daemon.succeeded(&daemon.submit("/loans/1", json!({ "rate": 4.5 })));
}
