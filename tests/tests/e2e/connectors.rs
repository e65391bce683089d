//! A connector's credentials and connections.

use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering};

use raincheck_tests::prelude::*;

#[test]
fn a_connectors_credentials_and_headers_replace_the_callers() {
    let backend = Backend::start();
    let in_url = format!("url = 'http://ann:p%40ss@{}/v1/?key=k'", backend.address());
    let daemon = Daemon::new(Front::new(&backend, "sync")).env("TOKEN", "t-1").started();
    for (keys, expected) in [
        ("auth = { type = 'basic', user = 'ann', password = 'p@ss' }", "Basic YW5uOnBAc3M="),
        ("auth = { type = 'bearer', token = { env = 'TOKEN' } }", "Bearer t-1"),
        ("headers = { Authorization = 'Key k', Host = 'core.example' }", "Key k"),
        (&in_url, "Basic YW5uOnBAc3M="),
    ] {
        daemon.reload(Front::new(&backend, "sync").connector(keys));
        daemon.request("POST", "/loans/1?a=b").header("authorization", "Bearer mine").send();
        let call = backend.calls().pop().unwrap();
        assert_eq!(call.headers.get_all("authorization").iter().collect::<Vec<_>>(), [expected]);
        assert_eq!(call.header("content-length"), "0");
    }
    let calls = backend.calls();
    assert_eq!((calls[2].header("host"), &*calls[3].path), ("core.example", "/v1/loans/1?key=k&a=b"));
    assert_eq!(daemon.rows("connectors list")[0]["url"], format!("{}/v1/", backend.url()));
}

/// It grants `t1`, `t2` and so on.
fn provider(expires_in: Value) -> Backend {
    let (provider, granted) = (Backend::start(), AtomicU32::new(1));
    provider.answer(move |_| {
        json!({ "access_token": format!("t{}", granted.fetch_add(1, Ordering::Relaxed)), "expires_in": expires_in })
    });
    provider
}

fn with_tokens(backend: &Backend, mode: &str, provider: &Backend, more: &str) -> Front {
    let client = "client_id = 'id', client_secret = 's&cret', scope = 'a b'";
    let auth = format!("auth = {{ type = 'oauth2', token_url = '{}/token', {client}{more} }}", provider.url());
    Front::new(backend, mode).connector(&auth)
}

#[test]
fn a_token_is_fetched_once_and_renewed_when_it_is_refused() {
    let (backend, provider) = (Backend::start(), provider(json!(3600)));
    let daemon = Daemon::start(with_tokens(&backend, "sync", &provider, ""));
    for (good, fetches) in [("Bearer t1", 1), ("Bearer t2", 2)] {
        backend.answer(move |call| if call.header("authorization") == good { 200 } else { 401 });
        assert_eq!((in_parallel(32, 16, |_| daemon.loan().send().status), provider.count()), (vec![200; 32], fetches));
    }
    let asked = &provider.calls()[0];
    assert_eq!(asked.text(), "grant_type=client_credentials&scope=a+b");
    assert_eq!(asked.header("authorization"), "Basic aWQ6cyUyNmNyZXQ=");

    backend.always(401);
    let before = backend.count();
    assert_eq!((daemon.loan().send().status, backend.count() - before), (401, 2));
}

#[test]
fn a_connectors_credential_that_a_result_echoes_is_not_shown() {
    let (backend, provider) = (Backend::start(), Backend::start());
    provider.answer(|_| json!({ "access_token": "whisper-token" }));
    backend.answer(|call| {
        let echo = json!({ "you_sent": [call.header("authorization"), call.header("x-api-key")] });
        let moved = Reply::new(302).with_header("location", format!("/login?key={}", call.header("x-api-key")));
        moved.with_body("application/json", echo.to_string())
    });
    let front = with_tokens(&backend, "async", &provider, "").connector("headers = { x-api-key = 'whisper-key' }");
    let daemon = Daemon::start(front);
    let id = daemon.broken(&daemon.submit("/loans/1", json!({}))).id;
    let (status, tried) =
        (daemon.get(&format!("/_items/{id}")).json(), daemon.command("try loan --path /loans/1").stdout);
    for shown in [json!(daemon.detail(&id)).to_string(), status["error"].to_string(), tried] {
        assert!(shown.contains("you_sent") && !shown.contains("whisper"), "{shown}");
    }
    assert!(!daemon.log().contains("whisper"));
}

#[test]
fn a_token_is_renewed_when_it_runs_out() {
    let (backend, provider) = (Backend::start(), provider(json!("1")));
    let daemon = Daemon::start(with_tokens(&backend, "sync", &provider, ", credentials_in = 'body'"));
    until("a second token", || daemon.loan().send().status == 200 && provider.count() > 1);
    assert_eq!(backend.calls().pop().unwrap().header("authorization"), "Bearer t2");
    assert!(provider.calls()[0].text().ends_with("&client_id=id&client_secret=s%26cret"));
}

/// The error of an item that ran out of attempts, none of which can have reached the backend.
#[track_caller]
fn never_sent(daemon: &Daemon) -> String {
    let item = daemon.broken(&daemon.loan().send().receipt());
    assert_eq!(daemon.verdicts(&item.id), [Verdict::Retry; 3], "{item:?}");
    item.error.unwrap()
}

#[test]
fn without_a_token_nothing_is_sent() {
    let (backend, provider) = (Backend::start(), Backend::start());
    provider.always(401);
    let daemon = Daemon::start(with_tokens(&backend, "async", &provider, ""));
    assert!(never_sent(&daemon).contains("cannot get a token: HTTP 401"));
    assert_eq!(backend.count(), 0);
}

#[test]
fn a_backend_may_insist_on_a_client_certificate() {
    let authority = Authority::generate();
    let backend = Backend::start_tls(authority.issue("core").server(Some(&authority)));
    let (front, identity) = (Front::new(&backend, "async"), authority.issue("raincheck"));
    let windows = |pem: String| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    let daemon = Daemon::new(&front).file("ca.pem", windows(authority.pem()));
    let daemon = daemon.file("cert.pem", windows(identity.cert)).file("key.pem", windows(identity.key)).started();
    assert!(never_sent(&daemon).contains("TLS: the server's certificate is not from a trusted CA; name"));
    daemon.reload(front.clone().connector("tls = { ca = 'ca.pem' }"));
    daemon.broken(&daemon.loan().send().receipt());
    assert_eq!(backend.count(), 0);
    daemon.reload(front.clone().connector("tls = { ca = 'ca.pem', cert = 'cert.pem', key = 'key.pem' }"));
    daemon.succeeded(&daemon.loan().send().receipt());

    daemon.configure(front.connector("tls = { ca = 'key.pem' }"));
    daemon.check().says(1, "key.pem is not a PEM certificate");
}

#[test]
fn a_time_out_while_connecting_is_not_an_unknown_outcome() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let front = Front::to(&format!("https://{}", silent.local_addr().unwrap()), "async").connector("timeout = '100ms'");
    assert!(never_sent(&Daemon::start(front)).contains("no connection within 100ms"));
}

#[test]
#[ignore = "needs nss_wrapper"]
fn a_name_that_moves_is_followed_and_its_silent_first_address_is_passed_over() {
    let backend = Backend::start();
    let port = backend.address().port();
    // Linux ignores new connections to a listener whose queue is full.
    let silent = SocketAddr::from(([127, 0, 0, 2], port));
    let _listener = block_on(async {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(silent).unwrap();
        socket.listen(0).unwrap()
    });
    let _queued: Vec<_> = std::iter::from_fn(|| TcpStream::connect_timeout(&silent, millis(200)).ok()).collect();

    let daemon = Daemon::new(Front::to(&format!("http://core.test:{port}"), "sync").connector("timeout = '30s'"));
    let hosts = daemon.write("hosts", "127.0.0.3 core.test\n");
    let daemon = daemon.preloading("libnss_wrapper.so").env("NSS_WRAPPER_HOSTS", &hosts).started();
    assert_eq!(daemon.loan().send().status, 502);
    daemon.write("hosts", "127.0.0.2 core.test\n127.0.0.1 core.test\n");
    // nss_wrapper reads the file again only if its time has changed by a whole second.
    std::fs::File::open(hosts).unwrap().set_modified(std::time::UNIX_EPOCH + millis(1000)).unwrap();
    assert_eq!((daemon.loan().send().status, backend.count()), (200, 1));
}

#[test]
fn a_connection_that_was_closed_while_idle_costs_no_attempt() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let daemon = Daemon::start(Front::to(&format!("http://{}", listener.local_addr().unwrap()), "async"));
    for farewell in ["", "HTTP/1.1 408 Request Timeout\r\ncontent-length: 0\r\n\r\n", ""] {
        let id = daemon.loan().send().receipt();
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().map(Result::unwrap).find(String::is_empty).unwrap();
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}").unwrap();
        assert_eq!(daemon.succeeded(&id).attempts, 1);
        stream.write_all(farewell.as_bytes()).ok();
        // Dropping is not enough: a process that another test is starting holds a copy until its `exec`.
        stream.shutdown(Shutdown::Both).ok();
    }
}

#[test]
fn a_reply_is_read_however_it_is_framed_and_one_that_is_cut_off_is_unknown() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "sync").service("rest = 'ANY /loans/{number}'"));
    let send = |method, reply: &str| {
        backend.always(Answer::Garbage(format!("HTTP/1.1 {reply}").into()));
        daemon.request(method, "/loans/1").send()
    };
    let ok = "200 OK\r\nconnection: close";
    for reply in [
        format!("{ok}\r\n\r\nabc"),
        format!("{ok}\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n2\r\nbc\r\n0\r\nx-sum: 1\r\n\r\n"),
        format!("103 Early Hints\r\n\r\nHTTP/1.1 {ok}\r\ncontent-length: 3\r\n\r\nabc"),
    ] {
        assert_eq!(send("GET", &reply).text(), "abc", "{reply}");
    }
    let short = format!("{ok}\r\ncontent-length: 9\r\n\r\n");
    assert_eq!(send("HEAD", &short).header("content-length"), "9");
    assert!(send("GET", &short).problem(502).contains("before the reply was complete"));
    send("GET", "101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: x\r\n\r\n").problem(502);
}
