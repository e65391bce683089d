//! Bad files, bad requests and bad replies.

use raincheck_tests::prelude::*;

#[test]
fn a_bad_file_stops_the_start_and_says_where_and_why() {
    let front = Front::to("http://127.0.0.1:1", "queue-on-error");
    for (bad, hint) in [
        (front.clone().service("order_bye = 'request.path'"), "order_by"),
        (front.clone().service("processor = 'quik'"), "quick"),
        (front.clone().steps("{ forward = 'cor' }"), "core"),
        (front.clone().service("mode = 'asynch'"), "async"),
        (front.clone().service("queue_when = 'result.status =='"), "result.status =="),
        (front.clone().service("queue_when = 'request.data.big'"), "async_when"),
        (front.clone().service("rest = 'GET /_items/mine'"), "/_"),
        (front.clone().service("schema = 'absent.json'"), "absent.json"),
        (front.clone().connector("timeout = 'soon'"), "soon"),
        (front.clone().connector("url = { env = 'CORE_URL_THAT_IS_UNSET' }"), "CORE_URL_THAT_IS_UNSET"),
        (
            front
                .clone()
                .and("[service.twin]\npackage = 'loans'\nrest = 'POST /loans/{id}'\nsteps = [{ forward = 'core' }]"),
            "/loans/",
        ),
        (front.clone().and("[agent.nightly]\nqueues = ['service']\nschedule = '99 * * * *'"), "99"),
        (front.clone().and("[queue.service"), "unclosed table"),
    ] {
        let daemon = Daemon::new(bad).on_sqlite();
        for ran in [daemon.check(), daemon.refusal()] {
            ran.says(1, hint);
            ran.says(1, "raincheck.toml:");
        }
        assert!(!daemon.path("raincheck.db").exists());
    }
    Daemon::new(front).check().ok();
}

#[test]
fn a_file_saved_on_windows_is_accepted() {
    let daemon = Daemon::new(Front::to("http://127.0.0.1:1", "async"));
    let check = daemon.program(&["check"]);
    let text = std::fs::read_to_string(daemon.config()).unwrap();
    daemon.write("raincheck.toml", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    run(check, "").ok();
}

#[test]
fn a_second_daemon_on_the_same_store_socket_or_port_is_refused() {
    let backend = Backend::start();
    let front = Front::new(&backend, "async");
    let first = Daemon::new(&front).on_sqlite().started();
    for (setting, named) in [
        (format!("store = 'sqlite:{}'", first.path("raincheck.db").display()), "raincheck.db".into()),
        (format!("socket = '{}'", first.socket().display()), "raincheck.sock".into()),
        (format!("listen = '{}'", first.address()), first.address().to_string()),
    ] {
        Daemon::new(&front).on_sqlite().setting(&setting).refusal().says(1, &named);
        first.succeeded(&first.submit("/loans/1", json!({})));
    }
}

#[test]
fn a_file_that_is_no_store_is_refused_and_left_alone() {
    let notes = "These are somebody's notes. ".repeat(100);
    let daemon = Daemon::new(Front::to("http://127.0.0.1:1", "async")).on_sqlite().file("raincheck.db", &notes);
    daemon.refusal().says(1, "raincheck.db");
    assert_eq!(std::fs::read_to_string(daemon.path("raincheck.db")).unwrap(), notes);
}

#[test]
fn a_bad_request_gets_a_problem_document_and_is_not_stored() {
    let backend = Backend::start();
    let front = Front::new(&backend, "async").service("max_body = '1KiB'\norder_by = 'request.data.number'");
    let daemon = Daemon::start(front);
    let post = || daemon.request("POST", "/loans/1");
    post().body("application/json", [b' '; 1025]).send().problem(413);
    post().body("application/json", "{\"number\": ").send().problem(400);
    post().header("content-encoding", "gzip").json(json!({ "number": 1 })).send().problem(400);
    assert!(post().json(json!({})).send().problem(400).contains("order_by"));
    for path in ["/loans/..", "/loans/%2e%2E", "/loans/.", "/x/../loans/1"] {
        daemon.post(path, json!({ "number": 1 })).problem(400);
    }
    daemon.get("/_nothing").problem(404);
    assert_eq!(daemon.raw().send("not HTTP\r\n\r\n").reply().status, 400);
    assert_eq!((daemon.items().len(), backend.count()), (0, 0));
}

#[test]
fn an_oversized_body_is_refused_before_it_has_all_come() {
    let backend = Backend::start();
    let daemon = Daemon::new(Front::new(&backend, "async")).setting("max_body = '1KiB'").started();
    let head = "POST /loans/1 HTTP/1.1\r\nHost: front.test\r\n";
    daemon.raw().send(format!("{head}Expect: 100-continue\r\nContent-Length: 1025\r\n\r\n")).reply().problem(413);
    daemon.raw().send(format!("{head}Transfer-Encoding: chunked\r\n\r\n401\r\n{:1025}\r\n", "")).reply().problem(413);
    daemon.request("POST", "/loans/1").body("text/plain", [b'x'; 1024]).send().receipt();
}

#[test]
fn a_request_that_is_cut_short_is_not_stored() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let mut caller = daemon.raw();
    caller.send("POST /loans/1 HTTP/1.1\r\nHost: front.test\r\nContent-Length: 10\r\n\r\nhalf");
    caller.stream().shutdown(std::net::Shutdown::Write).unwrap();
    assert!(!caller.rest().contains("HTTP/1.1 202"));
    assert!(daemon.items().is_empty());
}

#[test]
fn garbage_from_a_backend_costs_one_attempt() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let replies: [&[u8]; 4] = [
        b"\x00\xff\x1b[2J not HTTP",
        b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nshort",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n",
    ];
    for garbage in replies {
        backend.script([Answer::Garbage(garbage.into()), 200.into()]);
        let id = daemon.succeeded(&daemon.submit("/loans/1", json!({}))).id;
        assert_eq!(daemon.verdicts(&id), [Verdict::Unknown, Verdict::Success]);
        assert!(daemon.detail(&id).history[0].error.is_some());
    }
}

#[test]
fn a_success_that_cannot_be_parsed_or_kept_whole_is_still_a_success() {
    let backend = Backend::start();
    let daemon = Daemon::new(Front::new(&backend, "async")).setting("max_body = '1KiB'").started();
    for (body, cut) in [("{ broken".to_owned(), false), (json!(vec![1; 50_000]).to_string(), true)] {
        backend.always(Reply::new(200).with_body("application/json", body));
        let item = daemon.succeeded(&daemon.submit("/loans/1", json!({})));
        assert_eq!((item.attempts, item.result.unwrap().cut), (1, cut));
        assert_eq!(daemon.get(&format!("/_items/{}", item.id)).json()["result"]["status"], 200);
    }
}

#[test]
fn nul_in_an_error_a_query_or_a_key_is_only_text() {
    let backend = Backend::start();
    backend.script([Reply::new(400).with_body("text/plain", "no\0good"), Reply::new(200)]);
    let keys = "order_by = 'request.data.key'\nidempotency_key = 'request.query.once'";
    let daemon = Daemon::start(Front::new(&backend, "async").service(keys));
    let first = daemon.submit("/loans/%00?once=1%00a", json!({ "key": "k\0a" }));
    assert!(daemon.broken(&first).error.unwrap().contains("good"));
    let same_key = daemon.submit("/loans/1?once=1%00b", json!({ "key": "k\0a" }));
    daemon.succeeded(&daemon.submit("/loans/1?once=1%00c", json!({ "key": "k\0b" })));
    assert_eq!(daemon.item(&same_key).blocked_by, Some(first.clone()));

    assert_eq!(daemon.ask("items requeue --search good --yes")["done"], 1);
    daemon.succeeded(&same_key);
    assert_eq!(backend.paths()[2], "/loans/%00?once=1%00a");
}
