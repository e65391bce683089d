//! Replies as real servers send them, and the connections that they come over.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use raincheck_tests::prelude::*;

#[test]
fn a_reply_that_curl_reads_is_a_reply() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error"));
    let many: String = (0..500).map(|nth| format!("X-{nth}: 1\r\n")).collect();
    let with = |headers: &str| format!("HTTP/1.1 200 OK\r\n{headers}Connection: close\r\nContent-Length: 2\r\n\r\nok");
    let replies = [
        with("X-A: 1;\r\n\t2\r\n"),
        with("X-A : 1\r\n"),
        with("no colon\r\nbad name: 1\r\nX-B: a\x01b\r\n"),
        with(&many),
        with("").replace("\r\n", "\n").replace(" OK", ""),
        with("").replace(" 200", "   200"),
        with("").replace("HTTP/1.1", "HTTP/2"),
        format!("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n{}", with("Content-Length: 2\r\n")),
        "HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n".into(),
        "HTTP/1.0 200 OK\r\n\r\nok".into(),
    ];
    for reply in &replies {
        backend.always(Answer::Garbage(reply.clone().into_bytes()));
        let got = daemon.raw().send("POST /loans/1 HTTP/1.1\r\nHost: x\r\n\r\n").message().unwrap();
        assert_eq!((got.status(), &got.body[..]), (200, &b"ok"[..]), "{reply:.100}");
    }
    assert_eq!(backend.count(), replies.len());
}

#[test]
fn a_refusal_that_comes_before_the_body_is_read_is_the_reply() {
    for last_header in ["Connection: close", "X-Stays: open"] {
        let backend = RawBackend::start(move |connection| {
            connection.head();
            connection.send(format!("HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n{last_header}\r\n\r\n"));
        });
        for mode in ["queue-on-error", "sync"] {
            let daemon = Daemon::start(Front::to(&backend.url(), mode));
            for _ in 0..5 {
                let head = format!("POST /loans/1 HTTP/1.1\r\nHost: x\r\nContent-Length: {}\r\n\r\n", 9 << 20);
                assert_eq!(daemon.raw().send(head).send(vec![0; 9 << 20]).reply().status, 413, "{mode}");
            }
        }
    }
}

#[test]
fn a_backend_is_offered_only_encodings_that_can_be_read_and_a_result_is_fetched_in_one_that_was_asked_for() {
    let backend = Backend::start();
    let brotli = [&[0x80, 0, 0x10][..], br#"{"ok":1} "#, &[3]].concat();
    backend.always(Reply::new(200).with_body("application/json", &brotli).with_header("content-encoding", "br"));
    let daemon = Daemon::start(Front::new(&backend, "async").service("success_when = 'result.data.ok == 1'"));
    let id = daemon.request("POST", "/loans/1").header("accept-encoding", "dcb, br;q=0.9, *").send().receipt();
    daemon.succeeded(&id);
    assert_eq!(backend.calls()[0].header("accept-encoding"), "br;q=0.9");
    let result = daemon.request("GET", &format!("/_items/{id}/result"));
    assert_eq!(result.send().json(), json!({ "ok": 1 }));
    assert_eq!(result.header("accept-encoding", "gzip, br").send().body, brotli);
}

#[test]
fn names_keep_their_case_through_the_store_and_from_the_configuration() {
    let (seen, calls) = std::sync::mpsc::channel();
    let backend = RawBackend::start(move |connection| {
        while let Some(call) = connection.message() {
            seen.send(call).unwrap();
            connection.send("HTTP/1.1 200 OK\r\nETag: 1\r\nContent-Length: 0\r\n\r\n");
        }
    });
    let steps = "{ forward = 'core', headers = { byStep = '1' } }";
    let daemon =
        Daemon::start(Front::to(&backend.url(), "async").steps(steps).connector("headers = { X-API-Key = 'k' }"));
    let id =
        daemon.raw().send("POST /loans/1 HTTP/1.1\r\nHost: x\r\nSOAPAction: a\r\nlower: 1\r\n\r\n").reply().receipt();
    let has = |message: &Wire, name: &str| message.headers.iter().any(|(given, _)| given == name);
    let call = calls.recv().unwrap();
    assert!(
        ["SOAPAction", "lower", "byStep", "X-API-Key", "Raincheck-Item"].iter().all(|name| has(&call, name)),
        "{call:?}"
    );
    daemon.succeeded(&id);
    assert!(has(
        &daemon.raw().send(format!("GET /_items/{id}/result HTTP/1.1\r\nHost: x\r\n\r\n")).head().unwrap(),
        "ETag"
    ));
}

#[test]
fn a_connection_that_ntlm_has_logged_in_serves_only_its_caller() {
    let backend = RawBackend::start(|connection| {
        let mut user = String::new();
        while let Some(call) = connection.message() {
            user += call.header("authorization").trim_start_matches("NTLM ");
            connection.send(format!("HTTP/1.1 200 OK\r\nX-User: {user}\r\nContent-Length: 0\r\n\r\n"));
        }
    });
    let daemon = Daemon::start(Front::to(&backend.url(), "sync"));
    let user = |caller: &mut Raw, header: &str| {
        caller.send(format!("POST /loans/1 HTTP/1.1\r\nHost: x\r\n{header}\r\n")).reply().header("x-user").to_owned()
    };
    let (mut ann, mut bob) = (daemon.raw(), daemon.raw());
    assert_eq!([user(&mut ann, "Authorization: NTLM an\r\n"), user(&mut bob, "")], ["an", ""]);
    assert_eq!(
        [user(&mut ann, "Authorization: NTLM n\r\n"), user(&mut bob, ""), user(&mut ann, "")],
        ["ann", "", "ann"]
    );
}

#[test]
fn a_busy_connection_is_replaced_so_that_a_name_which_moves_is_followed() {
    let connections = Arc::new(AtomicUsize::new(0));
    let counted = connections.clone();
    let backend = RawBackend::start(move |connection| {
        counted.fetch_add(1, Ordering::SeqCst);
        while connection.message().is_some() {
            connection.send("HTTP/1.1 204 OK\r\n\r\n");
        }
    });
    let daemon = Daemon::start(Front::to(&backend.url(), "sync"));
    until("a second connection", || daemon.loan().send().status == 204 && connections.load(Ordering::SeqCst) > 1);
}

#[test]
fn a_self_signed_certificate_is_trusted_where_it_is_named_and_nowhere_else() {
    let self_signed = |host: &str| {
        let (mut params, key) =
            (rcgen::CertificateParams::new([host.to_owned()]).unwrap(), rcgen::KeyPair::generate().unwrap());
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        Identity { cert: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
    };
    let (ours, misnamed) = (self_signed("127.0.0.1"), self_signed("core.example"));
    // Joined as `cat` would, from files with a byte order mark and no last line end.
    let bundle: String = [&misnamed, &ours].map(|it| format!("\u{feff}{}", it.cert.trim())).concat();
    for (identity, refusal) in [
        (&ours, ""),
        (&misnamed, "is for core.example, not for 127.0.0.1"),
        (&self_signed("127.0.0.1"), "is self-signed"),
    ] {
        let backend = Backend::start_tls(identity.server(None));
        let daemon = Daemon::new(Front::new(&backend, "sync").connector("tls = { ca = 'ca.pem' }"))
            .file("ca.pem", &bundle)
            .started();
        let reply = daemon.loan().send();
        assert!(reply.text().contains(refusal) && (reply.status == 200) == refusal.is_empty(), "{}", reply.text());
    }
}

#[test]
fn a_failure_of_tls_or_of_a_token_endpoint_says_what_to_do() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::to(&backend.url().replace("http:", "https:"), "sync"));
    assert!(daemon.loan().send().problem(502).contains("does not speak TLS on this port"));
    backend.always(
        Reply::new(400).with_json(json!({ "error": "invalid_scope", "error_description": "not for hunter22" })),
    );
    let auth = format!(
        "auth = {{ type = 'oauth2', token_url = '{}', client_id = 'a', client_secret = 'hunter22' }}",
        backend.url()
    );
    daemon.reload(Front::new(&backend, "sync").connector(&auth));
    let problem = daemon.loan().send().problem(502);
    assert!(problem.contains("cannot get a token: HTTP 400, invalid_scope, not for ***; check `scope`"), "{problem}");
    assert!(backend.calls()[0].header("user-agent").starts_with("raincheck/"));
}

#[test]
fn a_compressed_transfer_is_not_handed_on_as_plain_bytes() {
    let backend = Backend::start();
    let reply = "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\nConnection: close\r\n\r\n2\r\nzz\r\n0\r\n\r\n";
    backend.always(Answer::Garbage(reply.into()));
    let daemon = Daemon::start(Front::new(&backend, "sync"));
    assert_eq!(daemon.loan().send().header("content-encoding"), "gzip");
}
