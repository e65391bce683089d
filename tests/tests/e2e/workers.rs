//! Worker processes.

use raincheck_tests::prelude::*;

/// It does what the request's body says. Each start and each child leaves its process ID in `pids`.
const WORKER: &str = r#"
echo $$ >> pids
while read -r line; do
    printf '%s\n' "$line" > asked.json
    case $line in
        *do-die*) exit 3 ;;
        *do-hang*) sleep 300 & echo $! >> pids; wait ;;
        *do-babble*) echo hello ;;
        *do-flood*) tr -d '\n' < /dev/zero ;;
        *do-twice*) printf '{"data": %s}\n{"data": "stray"}\n' $$ ;;
        *do-lock*) echo '{"status": 423}' ;;
        *do-tell*) env > env.txt; printf 'note \033[2J\n' >&2; echo '{"clipboard": {"a": null, "c": 3}}' ;;
        *) echo "{\"data\": $$}" ;;
    esac
done
"#;

fn front(mode: &str) -> Front {
    Front::to("http://127.0.0.1:1", mode).package("worker = ['sh', 'worker.sh']").steps("{ worker = 'act' }")
}

fn prepared(front: Front) -> Daemon {
    Daemon::new(front).file("worker.sh", WORKER)
}

fn ask(daemon: &Daemon, what: &str) -> Reply {
    daemon.post("/loans/7", json!(format!("do-{what}")))
}

fn read(daemon: &Daemon, name: &str) -> String {
    std::fs::read_to_string(daemon.path(name)).unwrap_or_default()
}

fn living(daemon: &Daemon) -> Vec<i32> {
    let is_alive = |pid: &&str| {
        read(daemon, &format!("/proc/{pid}/stat")).contains(") ")
            && !read(daemon, &format!("/proc/{pid}/stat")).contains(") Z")
    };
    read(daemon, "pids").lines().filter(is_alive).map(|pid| pid.parse().unwrap()).collect()
}

#[test]
fn a_worker_gets_the_request_and_the_clipboard_but_none_of_the_daemons_secrets() {
    let front = front("sync").package("worker_env = { OWN = { env = 'GIVEN' } }");
    let front = front
        .steps("{ set = { a = '1', b = '2' } }, { worker = 'act' }")
        .and("[[service.loan.response]]\njson = 'clipboard'");
    let daemon = prepared(front).env("STORE_PASSWORD", "hidden").env("GIVEN", "shown").started();
    assert_eq!(ask(&daemon, "tell").json(), json!({ "b": 2, "c": 3 }));
    let asked: Value = read(&daemon, "asked.json").parse().unwrap();
    let parts = ["/activity", "/item/attempt", "/request/params/number", "/request/data", "/clipboard/a"];
    assert_eq!(json!(parts.map(|part| asked.pointer(part))), json!(["act", 1, "7", "do-tell", 1]));
    let environment = read(&daemon, "env.txt");
    assert!(environment.contains("OWN=shown") && environment.contains("PATH=") && !environment.contains("hidden"));
    daemon.logs("note ");
    assert!(!daemon.log().contains('\x1b'));
}

#[test]
fn a_worker_that_dies_hangs_or_talks_nonsense_is_replaced() {
    let daemon = prepared(front("sync").package("worker_timeout = '2s'")).setting("max_body = '1KiB'").started();
    let warm = ask(&daemon, "well").json();
    assert_eq!((ask(&daemon, "lock").status, ask(&daemon, "well").json()), (423, warm));
    for (what, status, cause) in
        [("die", 502, "exit status: 3"), ("babble", 502, "nonsense"), ("flood", 502, "max_body"), ("hang", 504, "2s")]
    {
        let problem = ask(&daemon, what).problem(status);
        assert!(problem.contains(cause), "{problem}");
        until_equal(|| living(&daemon).len(), 0);
        assert_eq!(ask(&daemon, "well").status, 200);
    }
}

#[test]
fn what_happens_to_an_idle_worker_costs_no_caller_anything() {
    let daemon = prepared(front("sync")).started();
    let first = ask(&daemon, "twice").json();
    let second = ask(&daemon, "well").json();
    assert!(second.is_number() && second != first, "{second}");
    assert_eq!(daemon.rows("requestors list")[0]["worker_pid"], second);
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(second.as_i64().unwrap() as i32), Signal::SIGKILL).unwrap();
    until_equal(|| living(&daemon).len(), 0);
    assert_eq!(ask(&daemon, "well").status, 200);
}

#[test]
fn a_worker_that_dies_at_work_is_an_unknown_outcome_and_one_that_cannot_start_is_not() {
    let breaking = front("async").processor("on_unknown = 'break'");
    let daemon = prepared(breaking.clone()).started();
    assert_eq!(daemon.broken(&ask(&daemon, "die").receipt()).reason, Some(Reason::Unknown));
    daemon.reload(breaking.package("worker = ['./absent']"));
    let item = daemon.broken(&ask(&daemon, "well").receipt());
    assert!(item.reason == Some(Reason::Exhausted) && item.error.unwrap().contains("./absent"));
}

#[test]
fn a_reload_keeps_a_worker_warm_unless_its_command_has_changed() {
    let daemon = prepared(front("sync")).started();
    let warm = ask(&daemon, "well").json();
    daemon.reload(front("sync").package("worker_timeout = '1m'"));
    assert_eq!(ask(&daemon, "well").json(), warm);
    daemon.reload(front("sync").package("worker = ['sh', './worker.sh']"));
    until_equal(|| living(&daemon).len(), 0);
    assert_ne!(ask(&daemon, "well").json(), warm);
    daemon.ask("pools clear loans");
    until_equal(|| living(&daemon).len(), 0);
}

#[test]
fn neither_a_stopped_requestor_nor_a_killed_daemon_leaves_a_process_behind() {
    let daemon = prepared(front("async").package("worker_timeout = '5m'")).started();
    let id = ask(&daemon, "hang").receipt();
    let hung = || until("a worker and its child", || Some(living(&daemon)).filter(|pids| pids.len() == 2));
    let first = hung();
    daemon.ask(["requestors", "stop", daemon.rows("requestors list")[0]["id"].as_str().unwrap()]);
    until("them to end", || living(&daemon).iter().all(|pid| !first.contains(pid)));
    hung();
    assert_eq!(daemon.verdicts(&id), [Verdict::Unknown]);
    daemon.kill();
    until_equal(|| living(&daemon).len(), 0);
}

#[test]
#[ignore = "needs python3 and jq"]
fn the_example_workers_do_what_their_page_says() {
    let daemon = Daemon::new(include_str!("../../../examples/workers/raincheck.toml"))
        .file("quote.py", include_str!("../../../examples/workers/quote.py"))
        .file("greet.sh", include_str!("../../../examples/workers/greet.sh"))
        .started();
    let quote = |months| daemon.post("/quotes", json!({ "amount": 12000, "months": months }));
    assert_eq!(quote(json!(24)).json(), json!({ "monthly": "531.85" }));
    assert_eq!([json!(0), json!("many")].map(|months| quote(months).status), [422; 2]);
    assert_eq!(daemon.get("/greetings/Zo%C3%AB%22%5C").json(), json!({ "greeting": "Hello, Zoë\"\\" }));
}

#[test]
fn the_three_calls_of_a_purchase_share_a_clipboard() {
    let backend = Backend::start();
    let config = include_str!("../../../examples/purchase/raincheck.toml");
    let daemon = Daemon::start(config.replace("http://127.0.0.1:9000", backend.url()));
    let chosen = daemon.post("/purchase/item", json!({ "sku": "lamp", "quantity": 2 }));
    let cookie = chosen.header("set-cookie").split(';').next().unwrap();
    let step =
        |name, body| daemon.request("POST", &format!("/purchase/{name}")).header("cookie", cookie).json(body).send();
    assert_eq!(step("address", json!({ "city": "Leeds" })).json()["item"]["sku"], "lamp");
    assert_eq!(step("confirm", json!({})).status, 200);
    assert_eq!(
        backend.calls()[0].json(),
        json!({ "address": { "city": "Leeds" }, "item": { "quantity": 2, "sku": "lamp" } })
    );
    assert_eq!((step("confirm", json!({})).status, backend.count()), (409, 1));
}
