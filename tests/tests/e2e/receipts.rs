//! What a caller can do with a receipt.

use chrono::DateTime;
use raincheck_tests::prelude::*;

#[test]
fn a_receipt_leads_to_the_status_and_then_the_result() {
    let backend = Backend::start();
    let exact = r#"{"z":12345678901234567890123,"a":1.10}"#;
    backend.always(Reply::new(201).with_header("etag", "\"v2\"").with_body("application/json", exact));
    let gate = backend.hold();
    let daemon = Daemon::start(Front::new(&backend, "async"));

    let receipt = daemon.post("/loans/1", json!({}));
    let (id, location) = (receipt.receipt(), receipt.header("location"));
    assert_eq!((receipt.json(), location), (json!({ "id": id, "status": "scheduled" }), &*format!("/_items/{id}")));
    assert!(receipt.header("retry-after").parse::<u32>().is_ok());
    assert_eq!(daemon.get(location).json()["result"], Value::Null);
    assert_eq!(daemon.get(&format!("{location}/result")).receipt(), id);

    gate.open();
    daemon.succeeded(&id);
    let status = daemon.get(location);
    let fields =
        ["status", "service", "queue", "attempts", "next_attempt_at", "error"].map(|key| status.json()[key].take());
    assert_eq!(json!(fields), json!(["succeeded", "loan", "service", 1, null, null]));
    assert!(DateTime::parse_from_rfc3339(status.json()["created_at"].as_str().unwrap()).is_ok());
    assert!(status.text().contains(exact), "{status:?}");
    let result = daemon.get(&format!("{location}/result"));
    assert_eq!((result.status, result.header("etag"), result.text().as_str()), (201, "\"v2\"", exact));
}

#[test]
fn a_broken_item_gives_its_last_result_or_a_conflict() {
    let backend = Backend::start();
    backend.script([Answer::from(404), Answer::HangUp]);
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let result = || daemon.get(&format!("/_items/{}/result", daemon.broken(&daemon.submit("/loans/1", json!({}))).id));
    assert_eq!(result().status, 404);
    result().problem(409);
}

#[test]
fn only_a_scheduled_or_broken_item_can_be_cancelled() {
    let backend = Backend::start();
    backend.script([404, 200]);
    let daemon = Daemon::start(Front::new(&backend, "async").and("[queue.service]\nconcurrency = 1"));
    let broken = daemon.broken(&daemon.submit("/loans/1", json!({}))).id;
    let gate = backend.hold();
    let running = daemon.submit("/loans/2", json!({}));
    backend.wait_for(2);
    let scheduled = daemon.submit("/loans/3", json!({}));

    let cancel = |id: &str| daemon.request("DELETE", &format!("/_items/{id}")).send();
    for id in [&broken, &scheduled] {
        let reply = cancel(id);
        assert_eq!((reply.status, &reply.json()["status"]), (200, &json!("cancelled")));
    }
    cancel(&running).problem(409);
    gate.open();
    daemon.succeeded(&running);
    cancel(&running).problem(409);
    daemon.get(&format!("/_items/{scheduled}/result")).problem(409);
    assert_eq!(backend.count(), 2);
}

#[test]
fn an_id_that_is_nearly_right_is_unknown() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let id = daemon.submit("/loans/1", json!({}));
    let mut near = id.clone();
    let at = id.len() - 3;
    near.replace_range(at..=at, if id[at..].starts_with('2') { "3" } else { "2" });
    for wrong in [&near, &id[..id.len() / 2], "%00", &"%C3%A9".repeat(13)] {
        daemon.get(&format!("/_items/{wrong}")).problem(404);
        daemon.request("DELETE", &format!("/_items/{wrong}")).send().problem(404);
    }
}

#[test]
fn look_ups_at_once_each_get_their_own_item_whole() {
    let backend = Backend::start();
    backend.answer(|call| Reply::new(200).with_body("text/plain", &call.body));
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let bodies: Vec<_> = (0..12).map(|nth| nth.to_string().repeat(if nth % 3 == 0 { 40_000 } else { 1 })).collect();
    let send = |body: &String| daemon.request("POST", "/loans/1").body("text/plain", body).send().receipt();
    let ids: Vec<_> = bodies.iter().map(|body| daemon.succeeded(&send(body)).id).collect();
    in_parallel(240, 24, |turn| {
        let nth = turn / 2 % ids.len();
        assert!(daemon.get(&format!("/_items/{}/result", ids[nth])).body == bodies[nth].as_bytes(), "item {nth}");
    });
}

#[test]
fn prefer_wait_holds_a_status_request_until_the_item_ends() {
    let backend = Backend::start();
    let gate = backend.hold();
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let status = daemon.request("GET", &format!("/_items/{}", daemon.submit("/loans/1", json!({}))));
    let patient = status.clone().header("prefer", "wait=60").spawn();
    backend.wait_for(1);
    assert_eq!(status.header("prefer", "wait=1").send().json()["status"], "running");
    assert!(!patient.is_finished());
    gate.open();
    assert_eq!(patient.join().unwrap().json()["status"], "succeeded");
}

#[test]
fn prefer_wait_gives_a_queued_request_its_result_if_it_succeeds_in_time() {
    let backend = Backend::start();
    backend.script([Answer::from(423), json!({ "saved": true }).into(), 423.into()]);
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error").processor("keep_succeeded = false"));
    let request = daemon.request("POST", "/loans/1").header("prefer", "wait=60");
    assert_eq!(request.send().json(), json!({ "saved": true }));
    daemon.broken(request.send().header("raincheck-item"));
}
