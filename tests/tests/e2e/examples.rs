//! The examples and the demo do what their pages say.

use std::process::Command;

use hmac::{Hmac, KeyInit, Mac};
use raincheck_tests::prelude::*;

fn bank() -> Bank {
    Bank::start(env!("CARGO_BIN_EXE_loans-backend"))
}

#[test]
fn an_update_that_meets_a_lock_lands_when_the_lock_goes() {
    let bank = bank();
    let daemon = Daemon::start(bank.behind(include_str!("../../../examples/loans/raincheck.toml")));
    let update = |status| daemon.request("PUT", "/loans/7").json(json!({ "status": status })).send();
    assert_eq!([update("active").status, update("misspelt").status], [200, 422]);

    bank.client().request("PUT", "/locks/7").send();
    let (older, newer) = (update("frozen").receipt(), update("closed").receipt());
    assert_eq!(
        (daemon.get("/loans/7").json()["status"].as_str(), daemon.item(&newer).blocked_by),
        (Some("active"), Some(older))
    );
    bank.client().request("DELETE", "/locks/7").send();
    daemon.succeeded(&newer);
    assert_eq!(daemon.get("/loans/7").json()["status"], "closed");
}

#[test]
fn a_soap_update_that_outlasts_its_attempts_lands_when_it_is_requeued() {
    let bank = bank();
    let daemon = Daemon::start(bank.behind(include_str!("../../../examples/loans/raincheck.toml")));
    let update =
        daemon.request("POST", "/soap/loans").body("text/xml", include_str!("../../../examples/loans/update.xml"));
    bank.client().request("PUT", "/locks/8").send();
    let fault = update.send();
    assert_eq!(fault.fault().0, "Server.Queued");
    let id = daemon.broken(&fault.element("QueueItemID")).id;
    let status = Soap::V11.look_up(&daemon, &id);
    assert!(status.element("ExecutionStatus") == "broken" && status.element("Text").contains("locked by a clerk"));

    bank.client().request("DELETE", "/locks/8").send();
    daemon.command("items requeue --service update-loan-soap --yes").ok();
    until_equal(|| Soap::V11.look_up(&daemon, &id).element("ExecutionStatus"), "succeeded");
    assert_eq!(Soap::V11.look_up(&daemon, &id).element("UpdateLoanResult"), "frozen");
    assert_eq!(daemon.get("/loans/8").json()["status"], "frozen");
    assert_eq!(update.send().element("UpdateLoanResponse"), "frozen");
}

#[test]
fn notifications_wait_for_a_partner_that_is_down_and_arrive_signed_and_in_order() {
    let (port, config) = (free_port(), include_str!("../../../examples/notifications/raincheck.toml"));
    let daemon = Daemon::new(config.replace(":9000", &format!(":{port}")));
    let daemon = daemon
        .file("event.json", include_str!("../../../examples/notifications/event.json"))
        .env("SIGNING_SECRET", "whsec_c2VjcmV0")
        .started();
    for event in ["approved", "paid-out"] {
        assert_eq!(daemon.post("/loans/7/events", json!({ "type": event })).status, 202);
    }
    assert_eq!(daemon.post("/loans/7/events", json!({})).status, 400);
    until("a failed attempt", || daemon.items().iter().any(|item| item.error.is_some()));

    let partner = Backend::start_on(port);
    let calls = partner.wait_for(2);
    assert_eq!(
        [calls[0].json(), calls[1].json()],
        ["approved", "paid-out"].map(|event| json!({ "loan": "7", "type": event }))
    );
    assert!(calls[0].header("webhook-signature").starts_with("v1,"));
}

#[test]
fn a_webhook_is_taken_once_and_only_with_its_signature() {
    let bank = bank();
    let daemon = Daemon::new(bank.behind(include_str!("../../../examples/webhooks/raincheck.toml")));
    let daemon = daemon.env("WEBHOOK_SECRET", "shared").started();
    let body = r#"{"action":"opened"}"#;
    let deliver = |secret: &str| {
        let signature = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(body).finalize();
        let request =
            daemon.request("POST", "/hooks/github").header("x-github-delivery", "d1").body("application/json", body);
        request.header("x-hub-signature-256", format!("sha256={}", hex::encode(signature.into_bytes()))).send()
    };
    assert_eq!(deliver("guessed").status, 401);
    let id = deliver("shared").receipt();
    assert_eq!(deliver("shared").receipt(), daemon.succeeded(&id).id);
    assert_eq!(bank.client().get("/events").json(), json!([{ "action": "opened" }]));
}

#[test]
fn without_a_terminal_the_demo_tells_its_story_and_leaves_nothing_behind() {
    let scratch = tempfile::tempdir().unwrap();
    let mut demo = Command::new(env!("CARGO_BIN_EXE_demo"));
    demo.arg("--no-build").env("TMPDIR", scratch.path());
    let story = run(demo, "").ok();
    for part in ["202", "succeeded", "frozen", "422", "QueueItemID", "ExecutionStatus succeeded"] {
        story.says(0, part);
    }
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}
