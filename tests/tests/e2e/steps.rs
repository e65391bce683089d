//! Activities of several steps.

use raincheck_tests::prelude::*;

#[test]
fn steps_share_a_clipboard_and_the_last_result_is_the_reply() {
    let backend = Backend::start();
    backend.script([json!({ "limit": 40 }), json!({ "granted": true })]);
    let daemon = Daemon::start(Front::new(&backend, "sync").steps(
        r#"{ call = "core", method = "GET", path = "/limits/{{ request.params.number }}", save = "looked" },
           { set = { room = "clipboard.looked.data.limit - request.data.sum" } },
           { call = "core", path = "/refusals", when = "clipboard.room < 0" },
           { call = "core", path = "/grants", json = "{'left': clipboard.room + 1}", when = "result.status == 200" },
           { set = { done = "true" } }"#,
    ));
    assert_eq!(daemon.post("/loans/7", json!({ "sum": 15 })).json(), json!({ "granted": true }));
    let calls = backend.calls();
    assert_eq!(backend.paths(), ["/limits/7", "/grants"]);
    assert_eq!(
        [&calls[0].method, &calls[1].method, calls[1].header("content-type")],
        ["GET", "POST", "application/json"]
    );
    assert_eq!(calls[1].json(), json!({ "left": 26 }));
}

#[test]
fn an_activity_with_no_result_answers_no_content() {
    let daemon = Daemon::start(Front::to("http://127.0.0.1:1", "sync").steps("{ set = { one = '1' } }"));
    assert_eq!(daemon.post("/loans/1", json!({})).status, 204);
}

#[test]
fn each_hole_is_escaped_for_where_it_lands() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "sync").steps(
        r#"{ call = "core", path = "/a/{{ request.data.text }}?q={{ request.data.text }}" },
           { call = "core", headers = { content-type = "application/json" }, body = '{"t": "{{ request.data.text }}"}' },
           { call = "core", headers = { content-type = "text/xml" }, body = '<t>{{ request.data.text }}</t>' },
           { call = "core", json = "sha256('abc')" }"#,
    ));
    let text = "x/y?&<\"é";
    assert_eq!(daemon.post("/loans/1", json!({ "text": text })).status, 200);
    let calls = backend.calls();
    assert_eq!(calls[0].path, "/a/x%2Fy%3F%26%3C%22%C3%A9?q=x%2Fy%3F%26%3C%22%C3%A9");
    assert_eq!(calls[1].json(), json!({ "t": text }));
    assert_eq!(calls[2].text(), "<t>x/y?&amp;&lt;&quot;é</t>");
    assert_eq!(calls[3].json(), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

#[test]
fn a_hole_cannot_climb_out_of_a_path_or_start_a_header() {
    let backend = Backend::start();
    let step =
        r#"{ call = "core", path = "/a/{{ request.data.part }}/b", headers = { x-note = "{{ request.data.note }}" } }"#;
    let daemon = Daemon::start(Front::new(&backend, "async").steps(step));
    let climbing = daemon.broken(&daemon.submit("/loans/1", json!({ "part": "..", "note": "" })));
    assert_eq!((climbing.reason, backend.count()), (Some(Reason::Rejected), 0));
    daemon.succeeded(&daemon.submit("/loans/1", json!({ "part": "p", "note": "a\r\nx-added: 1" })));
    assert!(!backend.calls()[0].has("x-added"));
}

#[test]
fn an_expression_that_fails_rejects_the_attempt_and_names_itself() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "async").steps("{ call = 'core', json = 'request.data.sum / 0' }"));
    for body in [json!({ "sum": 1 }), json!({})] {
        let item = daemon.broken(&daemon.submit("/loans/1", body));
        assert_eq!((item.attempts, item.reason), (1, Some(Reason::Rejected)));
        assert!(item.error.as_ref().unwrap().contains("request.data.sum / 0"), "{item:?}");
    }
}

const CHARGE: &str = r#"{ call = "core", path = "/charge", save = "charge" }"#;
const SHIP: &str = r#"{ call = "core", path = "/ship/{{ clipboard.charge.data.id }}/{{ result.data.id }}" }"#;

#[test]
fn a_retry_resumes_at_the_step_that_failed_even_after_a_restart() {
    let backend = Backend::start();
    backend.script([Answer::from(json!({ "id": "c1" })), 503.into(), 200.into()]);
    let front = Front::new(&backend, "queue-on-error").processor("backoff = { first = '1h', max = '1h' }");
    let daemon = Daemon::start(front.steps(&format!("{CHARGE}, {SHIP}")));
    let id = daemon.submit("/loans/1", json!({}));
    daemon.restart();
    daemon.ask(["items", "requeue", &id]);
    daemon.succeeded(&id);

    assert_eq!(backend.paths(), ["/charge", "/ship/c1/c1", "/ship/c1/c1"]);
    let keys: Vec<_> = backend.calls().iter().map(|call| call.headers["idempotency-key"].clone()).collect();
    assert!(keys[0] != keys[1] && keys[1] == keys[2], "{keys:?}");
}

#[test]
fn the_step_that_failed_may_be_mended_but_a_finished_one_needs_force() {
    let backend = Backend::start();
    backend.answer(|call| {
        Reply::new(if call.path.starts_with("/ship") { 404 } else { 200 }).with_json(json!({ "id": 1 }))
    });
    let front = |steps: String| Front::new(&backend, "async").steps(&steps);
    let daemon = Daemon::start(front(format!("{CHARGE}, {SHIP}")));
    let [first, second] = [(); 2].map(|()| daemon.broken(&daemon.submit("/loans/1", json!({}))).id);
    let send = "{ call = 'core', path = '/send' }";

    daemon.reload(front(format!("{CHARGE}, {send}")));
    daemon.ask(["items", "requeue", &first]);
    daemon.succeeded(&first);

    daemon.reload(front(format!("{}, {send}", CHARGE.replace("/charge", "/bill"))));
    daemon.ask(["items", "requeue", &second]);
    assert!(daemon.broken(&second).error.unwrap().contains("changed"));
    daemon.ask(["items", "requeue", &second, "--force"]);
    daemon.succeeded(&second);
    assert_eq!(backend.paths()[4..], ["/send", "/bill", "/send"]);
}

#[test]
fn the_item_step_looks_up_an_item_and_its_request() {
    let backend = Backend::start();
    let lookup =
        "[service.lookup]\npackage = 'loans'\nrest = 'GET /tickets/{id}'\nsteps = [{ item = 'request.params.id' }]";
    let daemon = Daemon::start(Front::new(&backend, "async").and(lookup));
    let id = daemon.succeeded(&daemon.submit("/loans/1", json!({ "rate": 4 }))).id;
    let found = daemon.get(&format!("/tickets/{id}")).json();
    assert_eq!((&found["status"], &found["request"]["data"]), (&json!("succeeded"), &json!({ "rate": 4 })));
    assert_eq!(daemon.get("/tickets/absent").status, 404);
}
