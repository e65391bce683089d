//! Finding broken items and putting them right.

use raincheck_common::api::RefusalCode;
use raincheck_common::change::{ItemAction, JobState, JobVerb};
use raincheck_common::select::{Filter, Paging};
use raincheck_tests::prelude::*;

#[test]
fn the_mend_for_a_wrong_address_is_fix_reload_requeue() {
    let backend = Backend::start();
    backend.script([503, 503, 200]);
    let daemon = Daemon::start(Front::to(&format!("http://127.0.0.1:{}", free_port()), "async"));
    let id = daemon.submit("/loans/1", json!({}));
    assert_eq!(daemon.command(["items", "wait", &id]).code, 1);
    until_equal(|| daemon.queue("service").broken, 1);

    daemon.reload(Front::new(&backend, "async"));
    assert_eq!(daemon.ask(["items", "requeue", &id]), json!({ "done": 1, "skipped": 0 }));
    assert_eq!(daemon.ask(["items", "wait", &id])["attempts"], 6);
    assert_eq!(daemon.detail(&id).history.iter().map(|entry| entry.attempt).collect::<Vec<_>>(), [1, 2, 3, 4, 5, 6]);
    assert_eq!(daemon.ask(["items", "requeue", &id]), json!({ "done": 0, "skipped": 1 }));
    assert!(daemon.rows("audit").iter().any(|entry| entry["action"].as_str().unwrap().contains("requeue")));
}

/// Three broken items with one cause, one with another, and two that will be tried again.
fn troubled(backend: &Backend) -> Daemon {
    backend.answer(|call| {
        let number = call.json()["number"].as_u64().unwrap();
        let status = [404, 404, 404, 422, 423, 423][usize::try_from(number).unwrap()];
        Reply::new(status).with_body("text/plain", format!("trouble with loan {}", 7000 + number))
    });
    let front = Front::new(backend, "async").service("order_by = 'request.params.number'");
    let daemon = Daemon::start(front.processor("backoff = { first = '1h', max = '1h' }"));
    for number in 0..6 {
        let id =
            daemon.submit(&format!("/loans/L{number}"), json!({ "number": number, "note": format!("{number}0%_off") }));
        until("its first attempt", || daemon.item(&id).error);
    }
    daemon
}

#[test]
fn causes_fold_numbers_and_keep_the_status() {
    let backend = Backend::start();
    let daemon = troubled(&backend);
    let causes = || daemon.rpc(async |rpc, context| rpc.causes(context).await).unwrap();
    let groups = || causes().iter().map(|cause| (cause.status, cause.count)).collect::<Vec<_>>();
    until_equal(groups, [(Status::Broken, 3), (Status::Broken, 1), (Status::Scheduled, 2)]);
    for (cause, status) in causes().iter().zip(["404", "422", "423"]) {
        assert!(cause.cause.contains(status) && !cause.cause.contains("700"), "{cause:?}");
    }
}

#[test]
fn filters_narrow_the_list() {
    let backend = Backend::start();
    let daemon = troubled(&backend);
    let third = daemon.items()[3].created_at.to_rfc3339().replace("+00:00", "Z");
    for (filter, keys) in [
        ("--queue service --service loan", "L5 L4 L3 L2 L1 L0"),
        ("--limit 2", "L5 L4"),
        ("--status scheduled", "L5 L4"),
        ("--reason rejected --cause 404", "L2 L1 L0"),
        ("--key L3", "L3"),
        ("--search 7001", "L1"),
        ("--search 20%_off", "L2"),
        ("--search 2%off", ""),
        (&format!("--since {third}"), "L5 L4 L3 L2"),
        (&format!("--until {third}"), "L1 L0"),
        ("--connector core", ""),
        ("--reason exhausted", ""),
    ] {
        assert_eq!(keys_listed(&daemon, filter), keys, "{filter}");
    }
}

fn keys_listed(daemon: &Daemon, filter: &str) -> String {
    let rows = daemon.rows(format!("items list {filter}"));
    rows.iter().map(|row| row["key"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_time_finds_an_item_whose_id_was_made_at_another() {
    let (backend, elsewhere) = (Backend::start(), Backend::start());
    let exported = troubled(&backend).command("items export").ok().stdout;
    let redated = exported.lines().zip(["2021", "2099", "2022"]).map(|(line, year)| {
        let mut record: Value = serde_json::from_str(line).unwrap();
        record["item"]["created_at"] = format!("{year}-06-01T00:00:00Z").into();
        format!("{record}\n")
    });
    let daemon = Daemon::start(Front::new(&elsewhere, "async"));
    daemon.write("redated.jsonl", redated.collect::<String>());
    assert_eq!(daemon.ask("items import redated.jsonl")["done"], 3);
    for (filter, keys) in [
        ("--until 2023-01-01", "L2 L0"),
        ("--since 2022-01-01 --until 2023-01-01", "L2"),
        ("--since 2098-01-01", "L1"),
        ("--since 1h --until 2098-01-01", ""),
    ] {
        assert_eq!(keys_listed(&daemon, filter), keys, "{filter}");
    }
}

#[test]
fn a_key_is_found_page_after_page_in_either_order() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "async").service("order_by = 'request.params.number'"));
    daemon.ask("queues pause service");
    let ids: Vec<_> =
        (0..21).map(|nth| daemon.submit(["/loans/a", "/loans/ab", "/loans/b"][nth % 3], json!({}))).collect();
    let mut wanted: Vec<_> = ids.into_iter().step_by(3).collect();
    for id in wanted.drain(1..5) {
        daemon.ask(["items", "cancel", &id]);
    }
    let filter = Filter { key: Some("a".into()), status: Some(Status::Scheduled), ..Filter::default() };
    for oldest_first in [true, false] {
        let (mut found, mut cursor) = (Vec::new(), None);
        loop {
            let paging = Paging { cursor, limit: 2, oldest_first };
            let page =
                daemon.rpc(async |rpc, context| rpc.items(context, filter.clone().into(), paging).await).unwrap();
            found.extend(page.rows.into_iter().map(|item| item.id));
            cursor = page.next;
            if cursor.is_none() {
                break;
            }
        }
        assert_eq!(found, wanted);
        wanted.reverse();
    }
}

#[test]
fn an_action_by_filter_needs_consent_and_takes_only_broken_items_unless_told() {
    let backend = Backend::start();
    let daemon = troubled(&backend);
    assert_ne!(daemon.command("items delete --queue service").code, 0);
    daemon.ask("items delete --queue service --dry-run");
    assert_eq!(daemon.items().len(), 6);
    assert_eq!(daemon.ask("items cancel --cause 422 --yes")["done"], 1);
    assert_eq!(daemon.ask("items delete --queue service --yes")["done"], 3);
    assert_eq!(daemon.ask("items delete --queue service --yes")["done"], 0);

    backend.always(200);
    assert_eq!(daemon.ask("items requeue --status scheduled --yes")["done"], 2);
    let statuses: Vec<_> = daemon.settled().iter().map(|item| item.status).collect();
    assert_eq!(statuses, [Status::Succeeded, Status::Succeeded, Status::Cancelled]);
}

#[test]
fn a_misspelt_name_matches_nothing_and_says_so() {
    let backend = Backend::start();
    let daemon = troubled(&backend);
    for (filter, hint) in [
        ("--queue servise", "no queue `servise`; did you mean `service`?"),
        ("--queue service --service lone", "no service `lone`; did you mean `loan`?"),
        ("--connector Core", "no connector `Core`; did you mean `core`?"),
    ] {
        for verb in ["list", "export", "requeue --yes", "delete --dry-run"] {
            assert!(daemon.command(format!("items {verb} {filter}")).ok().stderr.contains(hint), "{verb} {filter}");
        }
        assert_eq!(daemon.ask(format!("items list {filter}")), json!([]));
    }
    daemon.command("services list --package lones").says(0, "the packages are: loans");
    assert_eq!(daemon.command("items list --queue connect --connector core").ok().stderr, "");
}

#[test]
fn a_name_that_has_left_the_configuration_still_finds_its_items() {
    let backend = Backend::start();
    backend.always(404);
    let daemon = Daemon::start(Front::new(&backend, "async").processor("queues = [{ name = 'bulk' }]"));
    daemon.broken(&daemon.submit("/loans/1", json!({})));
    daemon.reload("");
    assert_eq!(daemon.rows("items list --queue bulk --service loan").len(), 1);
    assert_eq!(daemon.command("items list --queue bulk --service loan --status running").ok().stderr, "");
    daemon.command("items list --service lone").says(0, "did you mean `loan`?");
    assert_eq!(daemon.ask("items delete --queue bulk --service loan --yes")["done"], 1);
}

#[test]
fn an_operator_is_told_how_to_reach_items_that_are_retrying() {
    let backend = Backend::start();
    let daemon = troubled(&backend);
    let points_to_them = |words: &str| daemon.command(words).ok().stderr.contains("--status scheduled");
    assert!(points_to_them("causes") && points_to_them("items requeue --cause 423 --yes"));
    assert!(points_to_them("items cancel --key L5 --status broken --dry-run"));
    assert!(points_to_them("items requeue --cause 42 --dry-run"), "some are broken, and some retrying");
    for words in ["--cause 404", "--cause nothing", "--cause 423 --status scheduled", "--queue service"] {
        assert!(!points_to_them(&format!("items requeue {words} --dry-run")), "{words}");
    }
    daemon.command("items list --status Retrying").says(2, "is `scheduled`");
}

#[test]
fn an_action_takes_the_items_that_matched_when_it_began_once_each() {
    let backend = Backend::start();
    backend.always(404);
    let daemon = Daemon::start(Front::new(&backend, "async"));
    in_parallel(600, 8, |_| daemon.submit("/loans/1", json!({})));
    daemon.settled();
    let requeue = ItemAction::Requeue { rate: None, force: false };
    let job = daemon.rpc(async |rpc, context| rpc.prepare(context, requeue, Filter::default().into()).await).unwrap();
    let late = daemon.broken(&daemon.submit("/loans/2", json!({})));

    let tell = |verb| daemon.rpc(async |rpc, context| rpc.job(context, job.id, verb).await).unwrap();
    tell(JobVerb::Start { rate: None });
    until_equal(|| tell(JobVerb::Watch).state, JobState::Finished);
    assert!(daemon.settled().iter().all(|item| item.attempts == if item.id == late.id { 1 } else { 2 }));
    assert_eq!(backend.count(), 1201);
}

#[test]
fn a_running_item_is_left_alone() {
    let backend = Backend::start();
    let gate = backend.hold();
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let id = daemon.submit("/loans/1", json!({}));
    backend.wait_for(1);
    daemon.write("body", "{}");
    for verb in ["requeue", "cancel", "delete"] {
        assert_eq!(daemon.command(["--json", "items", verb, &id]).json()["skipped"], 1, "{verb}");
    }
    assert_eq!(daemon.command(["items", "edit", &id, "--body", "body"]).code, 1);
    gate.open();
    assert_eq!(daemon.succeeded(&id).attempts, 1);
}

#[test]
fn an_edit_keeps_the_old_body_and_changes_the_idempotency_key() {
    let backend = Backend::start();
    backend.script([422, 200]);
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let id = daemon.broken(&daemon.submit("/loans/1", json!({ "rate": "for" }))).id;
    daemon.write("mended.json", r#"{"rate": "four"}"#);
    daemon.command(["items", "edit", &id, "--body", "mended.json"]).says(0, &format!("items requeue {id}"));
    daemon.ask(["items", "requeue", &id]);
    daemon.succeeded(&id);

    let calls = backend.calls();
    assert_eq!(calls[1].json(), json!({ "rate": "four" }));
    assert_ne!(calls[0].header("idempotency-key"), calls[1].header("idempotency-key"));
    assert_eq!(daemon.verdicts(&id), [Verdict::Rejected, Verdict::Edited, Verdict::Success]);
    assert_eq!(daemon.detail(&id).history[1].body.clone().unwrap().0, br#"{"rate":"for"}"#);
}

#[test]
fn a_slip_in_an_edit_or_an_id_is_pointed_out() {
    let backend = Backend::start();
    backend.always(422);
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let id = daemon.broken(&daemon.submit("/loans/1", json!({}))).id;
    daemon.write("cut.json", r#"{"rate": 4"#);
    daemon.command(["items", "edit", &id, "--body", "cut.json"]).says(0, "not valid JSON");
    daemon.command(["items", "show", &id[24..]]).says(1, "not a whole ID");
}

#[test]
fn secrets_are_masked_everywhere_but_in_an_export() {
    let backend = Backend::start();
    backend.answer(|call| Reply::new(400).with_body("application/json", &call.body));
    let daemon = Daemon::start(Front::new(&backend, "async").service("redact = ['pin']"));
    let request = daemon.request("POST", "/loans/1").header("authorization", "Bearer whisper-token");
    let id = daemon
        .broken(&request.json(json!({ "cards": [{ "pin": "whisper-pin", "kind": "debit" }] })).send().receipt())
        .id;
    let shown =
        [daemon.ask(["items", "show", &id]), daemon.ask("items list"), daemon.ask("causes"), daemon.log().into()];
    assert!(shown[0].to_string().contains("debit") && !json!(shown).to_string().contains("whisper"), "{shown:#?}");
    let export = daemon.command("items export --queue service").ok().stdout;
    assert!(export.contains("whisper-pin") && export.contains("whisper-token"));
}

#[test]
fn a_masked_body_in_another_charset_is_labelled_as_it_is_shown() {
    let daemon = Daemon::start(Front::to("http://127.0.0.1:1", "async").service("redact = ['pin']"));
    daemon.ask("queues pause service");
    let latin = b"{\"pin\": 1, \"town\": \"K\xf6ln\"}";
    let id = daemon.request("POST", "/loans/1").body("application/json; charset=latin1", latin).send().receipt();
    let shown = daemon.detail(&id).request.unwrap();
    let labels: Vec<_> = shown.headers.iter().filter(|(name, _)| name == "content-type").collect();
    assert_eq!(json!(labels), json!([["content-type", "application/json; charset=utf-8"]]));
    assert!(String::from_utf8(shown.body.0).unwrap().contains("Köln"));
}

#[test]
fn a_trial_runs_the_steps_and_stores_nothing() {
    let backend = Backend::start();
    backend.always(423);
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let trial = daemon.command("--json try loan").json();
    assert_eq!((&trial["verdict"], &trial["steps"][0]["status"]), (&json!("retry"), &json!(423)));
    assert_eq!((backend.count(), daemon.items().len()), (1, 0));
}

#[test]
fn wrong_names_and_versions_are_refused() {
    let daemon = Daemon::start(Front::to("http://127.0.0.1:1", "async"));
    for words in ["queues pause absent", "agents stop absent", "items show absent", "call absent", "try absent"] {
        daemon.command(words).says(1, "absent");
    }
    let hello = daemon.rpc(async |rpc, context| rpc.hello(context, u32::MAX, None).await);
    assert!(matches!(hello, Err(raincheck_common::client::Error::Refused(why)) if why.code == RefusalCode::Version));
    daemon.kill();
    assert_eq!(daemon.command("status").code, 3);
}
