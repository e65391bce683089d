//! Secrets stay out of what is shown and of notifications, and an edit does not lose them.

use raincheck_tests::prelude::*;

#[test]
fn secrets_are_masked_with_no_setting_and_in_notifications_and_survive_an_edit() {
    let (backend, notified) = (Backend::start(), Backend::start());
    backend.script([
        Reply::new(422).with_json(json!({ "echo": { "SSN": "whisper-1", "newPassword": "whisper-2" } })),
        Reply::new(200),
    ]);
    let front = Front::new(&backend, "async").service("redact = ['ssn']").processor("notify = 'desk'");
    let daemon = Daemon::start(front.and(format!("[connector.desk]\nurl = '{}'", notified.url())));
    let body = |state| json!({ "state": state, "card": { "cvv": "whisper-3" }, "inner": r#"{"ssn":"whisper-4"}"#, "ssn": 471_147_114 });
    let id = daemon.broken(&daemon.submit("/loans/1?api_key=whisper-5", body("actve"))).id;
    let shown = daemon.ask(["items", "show", &id]);
    for text in [shown.to_string(), notified.wait_for(1)[0].text(), daemon.log()] {
        assert!(!text.contains("whisper") && !text.contains("471147114"), "{text}");
    }

    let shown = shown["request"]["body"].as_str().unwrap();
    let edit = |body: String| daemon.command_with(["items", "edit", &id, "--body", "-"], body);
    edit(shown.replace("cvv", "code")).says(1, "still holds the mask");
    edit(shown.replace("actve", "active")).ok();
    daemon.ask(["items", "requeue", &id]);
    assert_eq!(backend.wait_for(2)[1].json(), body("active"));
}

#[test]
fn white_space_around_a_secret_is_no_part_of_it() {
    let backend = Backend::start();
    let front = Front::new(&backend, "sync")
        .connector("auth = { type = 'basic', user = { env = 'WHO' }, password = { file = 'pw' } }");
    let daemon = Daemon::new(front).env("WHO", "a\r").file("pw", "\u{feff} b \r\n\r\n").started();
    daemon.loan().send();
    assert_eq!(backend.calls()[0].header("authorization"), "Basic YTpi");
}
