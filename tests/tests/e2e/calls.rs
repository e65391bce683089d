//! Queued outbound calls, and notifications.

use raincheck_tests::prelude::*;

fn with_mail(front: Front, mail: &Backend) -> Front {
    front.and(format!("[connector.mail]\nurl = '{}'\nmode = 'queue'\nprocessor = 'quick'", mail.url()))
}

#[test]
fn a_queued_call_is_stored_before_the_caller_is_answered() {
    let (core, mail) = (Backend::start(), Backend::start());
    core.always(json!({ "saved": 1 }));
    mail.script([503, 200]);
    let steps = r#"{ forward = "core" }, { call = "mail", path = "/send", json = "{'about': result.data.saved}" }"#;
    let daemon = Daemon::start(with_mail(Front::new(&core, "sync").steps(steps), &mail));
    daemon.ask("agents stop process-connect-queue");
    assert_eq!(daemon.post("/loans/1", json!({})).json(), json!({ "saved": 1 }));
    daemon.restart();
    daemon.ask("agents start process-connect-queue");

    let [call] = &daemon.settled()[..] else { panic!("one item") };
    assert_eq!((call.connector.as_deref(), call.queue.as_str(), call.attempts), (Some("mail"), "connect", 2));
    assert_eq!((mail.paths(), mail.calls()[1].json()), (vec!["/send".into(); 2], json!({ "about": 1 })));
}

#[test]
fn a_queued_call_is_stored_once_and_only_if_its_activity_succeeds() {
    let (core, mail) = (Backend::start(), Backend::start());
    core.script([503, 404, 200]);
    let steps = "{ call = 'mail', save = 'letter' }, { call = 'core', json = 'clipboard.letter.id' }";
    let daemon = Daemon::start(with_mail(Front::new(&core, "queue-on-error").steps(steps), &mail));
    let id = daemon.broken(&daemon.submit("/loans/1", json!({}))).id;
    assert_eq!(daemon.items().len(), 1);

    daemon.ask(["items", "requeue", &id]);
    daemon.succeeded(&id);
    assert_eq!((daemon.settled().len(), mail.count()), (2, 1));
    assert!(core.calls().iter().all(|call| call.json() == mail.calls()[0].header("raincheck-item")));
}

#[test]
fn a_steps_mode_overrides_its_connectors() {
    let (core, mail) = (Backend::start(), Backend::start());
    mail.always(json!({ "sent": true }));
    let steps = "{ call = 'mail', mode = 'run' }, { call = 'core', mode = 'queue' }";
    let daemon = Daemon::start(with_mail(Front::new(&core, "sync").steps(steps), &mail));
    assert_eq!(daemon.post("/loans/1", json!({})).json(), json!({ "sent": true }));
    assert_eq!(daemon.settled().iter().map(|item| item.target()).collect::<Vec<_>>(), ["core"]);
}

#[test]
fn a_delayed_call_waits() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "sync").steps("{ call = 'core', mode = 'queue', delay = '2h' }"));
    assert_eq!(daemon.post("/loans/1", json!({})).status, 204);
    let later = &daemon.items()[0];
    assert!((119..=120).contains(&(later.next_attempt_at.unwrap() - later.created_at).num_minutes()));

    daemon.write("note.json", r#"{"soon": true}"#);
    let asked = std::time::Instant::now();
    let receipt = daemon.ask("call core --path /notes?to=all --data note.json --delay 300ms");
    daemon.succeeded(receipt["id"].as_str().unwrap());
    let [call] = &backend.calls()[..] else { panic!("one call") };
    assert_eq!((call.path.as_str(), call.header("content-type")), ("/notes?to=all", "application/json"));
    assert!(call.at - asked >= millis(299) && call.json() == json!({ "soon": true }));
}

#[test]
fn queued_calls_keep_the_order_of_their_key() {
    let backend = Backend::start();
    backend.script([404, 200]);
    let step = "{ call = 'core', mode = 'queue', order_by = 'request.params.number', path = '/{{ request.data }}' }";
    let daemon = Daemon::start(Front::new(&backend, "sync").steps(step));
    daemon.post("/loans/1", json!("first"));
    let first = daemon.broken(&daemon.items()[0].id);
    daemon.post("/loans/1", json!("second"));
    daemon.post("/loans/2", json!("other"));
    backend.wait_for(2);
    daemon.ask(["items", "requeue", &first.id]);
    daemon.settled();
    assert_eq!(backend.paths(), ["/first", "/other", "/first", "/second"]);
}

#[test]
fn an_ended_item_notifies_once_and_a_notification_never_does() {
    let (core, mail) = (Backend::start(), Backend::start());
    core.script([503, 200, 404]);
    mail.always(400);
    let daemon = Daemon::start(with_mail(Front::new(&core, "async").processor("notify = 'mail'"), &mail));
    for (count, status) in [(1, Status::Succeeded), (2, Status::Broken)] {
        let id = daemon.ended(&daemon.submit("/loans/1", json!({})), status).id;
        assert_eq!((daemon.settled().len(), mail.count()), (2 * count, count));
        let told = mail.calls()[count - 1].json();
        assert_eq!((&told["id"], &told["status"]), (&json!(id), &json!(status)));
    }
}
