//! Who may control the daemon, and what an observer sees.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::unistd::{Group, User};
use raincheck_common::api::{Login, RefusalCode, Role};
use raincheck_common::client::{self, Address, Error, answer, within};
use raincheck_tests::prelude::*;

const ROLES: &str = "administrators = ['admins']\nobservers = ['watchers']";

struct Remote {
    daemon: Daemon,
    server: String,
}

impl Remote {
    fn start(front: Front) -> Self {
        let server = format!("127.0.0.1:{}", free_port());
        let daemon = Daemon::new(Self::rules(front, &server, ROLES)).with_tls(&Authority::generate(), free_port());
        Self { daemon: daemon.started(), server }
    }

    fn rules(front: Front, server: &str, roles: &str) -> Front {
        let people = [("ada", "admins"), ("olive", "watchers"), ("app", "lenders")];
        let operators = people.map(|(name, group)| operator(name, &format!("{name}-pw"), group));
        front.and(format!("[control]\nlisten = '{server}'\n{roles}\n{}", operators.concat()))
    }

    fn log_in(&self, user: &str, password: &str) -> Result<client::Client, Error> {
        let login = Login { user: user.into(), password: password.into() };
        let address = Address::Tls { server: self.server.clone(), ca: Some(self.daemon.path("ca.pem")), login };
        block_on(client::Client::connect(&address))
    }

    /// `raincheck --json WORDS`, as that operator.
    fn command(&self, user: &str, words: &[&str]) -> Ran {
        let mut command = raincheck();
        command.args(["--server", &self.server, "--user", user, "--json", "--ca"]).arg(self.daemon.path("ca.pem"));
        command.env("RAINCHECK_PASSWORD", format!("{user}-pw")).args(words);
        run(command, "")
    }
}

fn is_forbidden<T>(outcome: &Result<T, Error>) -> bool {
    matches!(outcome, Err(Error::Refused(refusal)) if refusal.code == RefusalCode::Forbidden)
}

#[test]
fn an_operator_logs_in_over_tls_and_their_changes_are_audited() {
    let remote = Remote::start(Front::new(&Backend::start(), "async"));
    for (user, password) in [("ada", "wrong"), ("ada", ""), ("nobody", "ada-pw"), ("app", "app-pw")] {
        assert!(is_forbidden(&remote.log_in(user, password)), "{user}");
    }
    remote.daemon.logs("from 127.0.0.1 was refused");
    assert_eq!(remote.log_in("olive", "olive-pw").unwrap().welcome.role, Role::Observer);
    remote.command("ada", &["queues", "pause", "service"]).ok();
    remote.command("ada", &["items", "export"]).ok();
    let audit = remote.daemon.rows("audit");
    assert!(audit.len() == 2 && audit.iter().all(|entry| entry["who"].as_str().unwrap().contains("ada")), "{audit:?}");
}

#[test]
fn a_reload_takes_a_role_from_a_connection_that_is_already_open() {
    let front = Front::new(&Backend::start(), "async");
    let remote = Remote::start(front.clone());
    let ada = remote.log_in("ada", "ada-pw").unwrap();
    let audit = || answer(block_on(ada.rpc.overview(within(PATIENCE))));
    assert!(audit().is_ok());
    remote.daemon.reload(Remote::rules(front, &remote.server, ""));
    assert!(audit().is_err());
}

/// Every method, with arguments that would work for an administrator, and whether an observer may call it.
fn every_method(id: &str, record: &Value) -> Vec<(&'static str, Value, bool)> {
    let (all, paging) = (json!({ "filter": {} }), json!({ "limit": 10 }));
    let mut calls = vec![
        (
            "hello",
            json!({ "protocol": raincheck_common::api::PROTOCOL, "login": { "user": "olive", "password": "olive-pw" } }),
            true,
        ),
        ("items", json!({ "selection": all, "paging": paging }), true),
        ("items", json!({ "selection": { "filter": { "key": "1" } }, "paging": paging }), false),
        ("item", json!({ "id": id }), true),
        ("wait", json!({ "id": id, "timeout_ms": 1 }), true),
        ("audit", json!({ "limit": 10 }), true),
        ("prepare", json!({ "action": { "action": "delete" }, "selection": all }), false),
        ("job", json!({ "id": 1, "verb": { "verb": "start" } }), false),
        ("edit", json!({ "id": id, "body": "{}" }), false),
        ("export", json!({ "selection": all, "paging": paging }), false),
        ("import", json!({ "records": [record] }), false),
        ("call", json!({ "call": { "connector": "core" } }), false),
        ("trial", json!({ "request": { "service": "loan" } }), false),
        ("change", json!({ "change": { "action": "pause-queue", "name": "service" } }), false),
        ("change", json!({ "change": { "action": "reload" } }), false),
    ];
    calls.extend(["overview", "endpoints", "requestors", "causes"].map(|method| (method, json!({}), true)));
    calls
}

#[test]
fn an_observer_who_calls_every_method_changes_nothing_and_sees_no_body_or_id() {
    let backend = Backend::start();
    backend.always(Reply::new(422).with_json(json!({ "why": "private result" })));
    let remote = Remote::start(Front::new(&backend, "async").service("order_by = 'request.params.number'"));
    let daemon = &remote.daemon;
    let submit = |path| daemon.submit(path, json!({ "note": "private body" }));
    let broken = daemon.broken(&submit("/loans/1")).id;
    backend.hold();
    let ids = [broken.clone(), submit("/loans/1"), submit("/loans/2")];
    backend.wait_for(2);
    daemon.command_with(["items", "edit", &broken, "--body", "/dev/stdin"], "\"private edit\"").ok();
    let record = daemon.command("items export --status broken").ok().json();
    daemon.warning(WarningCode::KeyBlocked);
    let state = || json!([daemon.items(), daemon.rows("audit"), backend.count()]);
    let before = state();

    let handle = remote.command("olive", &["items", "list", "--status", "broken"]).ok().json()[0]["id"].take();
    let calls = every_method(handle.as_str().unwrap(), &record);
    for (method, arguments, is_allowed) in &calls {
        let ran = remote.command("olive", &["rpc", method, &arguments.to_string()]);
        ran.says(i32::from(!is_allowed), if *is_allowed { "" } else { "observer" });
        let shows = |secret: &str| ran.stdout.contains(secret) || ran.stderr.contains(secret);
        assert!(!shows("private") && !ids.iter().any(|id| shows(id)), "{method}: {ran:#?}");
    }
    assert_eq!(remote.command("olive", &["items", "list", "--search", "private"]).ok().json(), json!([]));
    assert_eq!(state(), before);
    daemon.get(&format!("/_items/{}", handle.as_str().unwrap())).problem(404);

    let declared = include_str!("../../../common/src/api.rs").split("async fn ").skip(1);
    let declared: BTreeSet<_> = declared.filter_map(|rest| rest.split('(').next()).collect();
    assert_eq!(calls.iter().map(|(method, ..)| *method).collect::<BTreeSet<_>>(), declared);
}

#[test]
fn a_redacted_field_is_not_shown_as_an_ordering_key() {
    let backend = Backend::start();
    let front = Front::new(&backend, "async").service("order_by = 'request.data.who.ssn'");
    let front = front.steps("{ call = 'core', mode = 'queue', order_by = 'request.data.who.ssn' }");
    let daemon = Daemon::start(front.clone().service("redact = ['SSN']"));
    let id = daemon.succeeded(&daemon.submit("/loans/1", json!({ "who": { "ssn": "078-05" } }))).id;
    assert!(!json!([daemon.detail(&id), daemon.items()]).to_string().contains("078-05"));
    daemon.reload(front.service("redact = ['pin']"));
    assert_eq!(daemon.item(&id).key.unwrap(), "078-05");
}

#[test]
#[ignore = "needs root, to act as a second Unix user"]
fn a_unix_group_gives_a_role() {
    let nobody = User::from_name("nobody").unwrap().unwrap();
    let group = Group::from_gid(nobody.gid).unwrap().unwrap().name;
    let daemon = Daemon::start("");
    // Wherever the build is, it may be closed to other users.
    fs::set_permissions(daemon.folder(), Permissions::from_mode(0o755)).unwrap();
    let mut copy = Command::new("cp");
    copy.arg(raincheck().get_program()).arg(daemon.path("raincheck"));
    run(copy, "").ok();
    let is_allowed = |words: &str| {
        let mut command = Command::new(daemon.path("raincheck"));
        command.current_dir(daemon.folder()).uid(nobody.uid.as_raw()).gid(nobody.gid.as_raw());
        command.arg("--socket").arg(daemon.socket()).args(words.split(' '));
        run(command, "").code == 0
    };
    for (role, expected) in [("observers", [true, false]), ("administrators", [true, true])] {
        daemon.reload(format!("[control]\n{role} = ['{group}']"));
        assert_eq!(["queues list", "queues pause service"].map(is_allowed), expected, "{role}");
    }
    assert_eq!(daemon.rows("audit")[0]["who"], "nobody");
    daemon.reload("[control]\nobservers = ['root']");
    assert!(!is_allowed("queues list"));
}

#[test]
fn a_credential_that_a_result_echoes_is_not_shown() {
    let backend = Backend::start();
    backend.answer(|call| json!({ "you_sent": call.header("authorization"), "locked": call.path == "/loans/1" }));
    let front = Front::new(&backend, "queue-on-error").service("queue_when = 'result.data.locked'");
    let daemon = Daemon::start(front.processor("max_attempts = 1"));
    let request = |path| daemon.request("POST", path).header("authorization", "Bearer whisper22");
    let tried_first = request("/loans/1").send().receipt();
    let stored_first = request("/loans/2").header("prefer", "respond-async").send().receipt();
    let ids = [daemon.broken(&tried_first).id, daemon.succeeded(&stored_first).id];
    for id in &ids {
        let shown = json!([daemon.detail(id), daemon.items()]).to_string();
        assert!(shown.contains("you_sent") && !shown.contains("whisper22"), "{shown}");
    }
    assert_eq!(daemon.get(&format!("/_items/{}/result", ids[1])).json()["you_sent"], "Bearer whisper22");
}
