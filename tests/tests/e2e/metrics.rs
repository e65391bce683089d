//! Prometheus metrics, the rules and the dashboard that read them, and the log.

use std::process::Command;

use raincheck_tests::prelude::*;

const MONITORING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/monitoring");

/// The metrics after one item has succeeded and one has broken.
fn scrape() -> String {
    let (backend, port) = (Backend::start(), Port::reserve());
    backend.script([200, 404]);
    let daemon = Daemon::new(Front::new(&backend, "async")).setting(&format!("metrics = '{}'", port.address()));
    let (daemon, scraper) = (daemon.on_sqlite().started(), Client::new(format!("http://{}", port.address())));
    daemon.succeeded(&daemon.submit("/loans/first-loan", json!({})));
    daemon.broken(&daemon.submit("/loans/second-loan", json!({})));
    assert_eq!(scraper.get("/").status, 404);
    until("the warning", || Some(scraper.get("/metrics").text()).filter(|text| text.contains("items-breaking")))
}

#[test]
fn the_metrics_say_what_happened_and_nothing_that_a_caller_sent() {
    let text = scrape();
    for series in [
        r#"raincheck_queue_broken{queue="service"} 1"#,
        r#"raincheck_service_requests_total{service="loan",outcome="queued"} 2"#,
        r#"raincheck_connector_calls_total{connector="core",outcome="answered"} 2"#,
        r#"raincheck_warnings{level="warning",code="items-breaking",target="queue service"} 1"#,
        "raincheck_store_up 1",
    ] {
        assert!(text.lines().any(|line| line.trim_end_matches(".0") == series), "no {series} in:\n{text}");
    }
    assert!(text.lines().filter(|line| line.contains("+Inf")).map(|line| line.ends_with(" 2")).eq([true, true]));
    assert!(!text.contains("first-loan"));
}

#[test]
fn the_rules_and_the_dashboard_read_only_metrics_that_exist() {
    let text = scrape();
    for file in ["alerts.yml", "dashboard.json"] {
        let source = std::fs::read_to_string(format!("{MONITORING}/{file}")).unwrap();
        let words = source.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let names: Vec<_> = words.filter(|word| word.starts_with("raincheck_")).collect();
        let unknown = |name: &&&str| !text.lines().any(|line| line.split([' ', '{']).next() == Some(name));
        assert!(names.len() > 3 && names.iter().find(unknown).is_none(), "{file}: {:?}", names.iter().find(unknown));
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_the_rules_and_the_dashboards_queries() {
    let promtool = |words: [&str; 3], input: String| {
        let mut command = Command::new("promtool");
        command.args(words.into_iter().filter(|word| !word.is_empty())).current_dir(MONITORING);
        run(command, input).ok();
    };
    promtool(["check", "metrics", ""], scrape());
    promtool(["check", "rules", "alerts.yml"], String::new());

    let dashboard = std::fs::read(format!("{MONITORING}/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_slice(&dashboard).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rules = targets.enumerate().map(|(nth, target)| {
        let expr = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        json!({ "record": format!("query{nth}"), "expr": expr })
    });
    let rules = json!({ "groups": [{ "name": "dashboard", "rules": rules.collect::<Vec<_>>() }] });
    promtool(["check", "rules", "/dev/stdin"], rules.to_string());
}

#[test]
fn the_log_is_json_on_request_and_quiet_through_an_outage() {
    let backend = Backend::start();
    backend.always(503);
    let daemon = Daemon::new(Front::new(&backend, "async")).env("RAINCHECK_LOG_FORMAT", "json").started();
    in_parallel(100, 4, |_| daemon.submit("/loans/1", json!({})));
    daemon.settled();
    daemon.logs("broken");
    let lines: Vec<Value> = daemon.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.len() < 10 && lines.iter().all(|line| line["message"].is_string()), "{lines:#?}");
}

#[test]
fn a_fault_in_every_request_does_not_flood_the_log() {
    let front = Front::to("http://127.0.0.1:9", "sync").steps("{ worker = 'any' }");
    let daemon =
        Daemon::start(front.package(r#"worker = ['sh', '-c', 'while read question; do printf "{}\n{}\n"; done']"#));
    in_parallel(100, 4, |_| daemon.post("/loans/1", json!({})));
    assert!((1..100).contains(&daemon.log().matches("is replaced").count()));
}
