//! Passwords, passthrough, TLS and client certificates.

use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy;
use hyper_util::rt::TokioExecutor;
use raincheck_common::overview::PoolKind;
use raincheck_tests::prelude::*;
use rcgen::{CertificateParams, DistinguishedName, DnType};

fn guarded(backend: &Backend, mode: &str) -> Front {
    Front::new(backend, mode)
        .package("auth = 'basic'\naccess_group = 'lenders'")
        .and(operator("ann", "pä:ss", "lenders"))
}

#[test]
fn every_kind_of_wrong_credentials_gets_the_same_answer_and_is_counted() {
    let backend = Backend::start();
    let daemon = Daemon::start(guarded(&backend, "async").and(operator("guest", "g", "guests")));
    let malformed =
        ["Basic", "Basic !!", "Basic YW5u", "Bearer YW5u"].map(|it| daemon.loan().header("authorization", it));
    let wrong =
        [("ann", "no"), ("ann", ""), ("nobody", "pä:ss")].map(|(user, password)| daemon.loan().basic(user, password));
    let challenge = daemon.loan().send();
    assert!(challenge.header("www-authenticate").starts_with("Basic realm="));
    for request in malformed.iter().chain(&wrong) {
        assert_eq!(request.send().problem(401), challenge.problem(401));
    }
    daemon.loan().basic("guest", "g").send().problem(403);
    until_equal(|| daemon.pool(PoolKind::Service).refused, 9);
    assert_eq!((backend.count(), daemon.items().len()), (0, 0));
}

#[test]
fn a_queued_request_runs_as_its_caller_and_is_theirs_alone() {
    let backend = Backend::start();
    backend.always(404);
    let front = guarded(&backend, "async").and(operator("bob", "b", "lenders"));
    let daemon =
        Daemon::start(front.steps("{ forward = 'core', headers = { x-group = '{{ request.caller.groups[0] }}' } }"));
    let keyed = daemon
        .loan()
        .header("idempotency-key", "k")
        .header("raincheck-caller", "root")
        .header("raincheck_caller", "root");
    let id = daemon.broken(&keyed.clone().basic("ann", "pä:ss").send().receipt()).id;
    for (method, path) in [("GET", ""), ("GET", "/result"), ("DELETE", "")] {
        let look = daemon.request(method, &format!("/_items/{id}{path}"));
        look.send().problem(401);
        look.basic("bob", "b").send().problem(404);
    }
    assert_eq!(daemon.request("GET", &format!("/_items/{id}")).basic("ann", "pä:ss").send().status, 200);
    assert!(!daemon.command("items export").ok().stdout.contains("authorization"));

    backend.always(200);
    daemon.restart();
    daemon.ask(["items", "requeue", &id]);
    daemon.succeeded(&id);
    for call in backend.calls() {
        assert!(!call.has("raincheck_caller"));
        assert_eq!(
            ["raincheck-caller", "x-group", "authorization"].map(|name| call.header(name)),
            ["ann", "lenders", ""]
        );
    }
    assert_ne!(keyed.basic("bob", "b").send().receipt(), id);
}

#[test]
fn the_same_name_from_another_provider_is_another_caller() {
    let (backend, authority, port) = (Backend::start(), Authority::generate(), free_port());
    let lookups = [("near", "basic"), ("far", "certs")].map(|(name, auth)| {
        let service =
            format!("package = '{name}'\nrest = 'GET /{name}/{{id}}'\nsteps = [{{ item = 'request.params.id' }}]");
        format!("[package.{name}]\nauth = '{auth}'\n[service.{name}]\n{service}\n")
    });
    let front = guarded(&backend, "async").and("[auth.certs]\ntype = 'mtls'").and(lookups.concat());
    let daemon = Daemon::new(front).with_tls(&authority, port).started();
    let id = daemon.loan().basic("ann", "pä:ss").send().receipt();
    assert_eq!(daemon.request("GET", &format!("/near/{id}")).basic("ann", "pä:ss").send().status, 200);
    let namesake = Client::tls(format!("https://localhost:{port}"), authority.client(Some(&authority.issue("ann"))));
    namesake.get(&format!("/far/{id}")).problem(404);
}

#[test]
fn a_reload_forgets_a_password_that_has_changed() {
    let backend = Backend::start();
    let front = |password| Front::new(&backend, "sync").package("auth = 'basic'").and(operator("ann", password, "a"));
    let daemon = Daemon::start(front("old"));
    let statuses = || ["old", "new"].map(|password| daemon.loan().basic("ann", password).send().status);
    assert_eq!(statuses(), [200, 401]);
    daemon.reload(front("new"));
    assert_eq!(statuses(), [401, 200]);
}

#[test]
fn a_flood_of_wrong_passwords_neither_starves_good_callers_nor_fills_memory() {
    const FLOODERS: usize = 64;
    let backend = Backend::start();
    let daemon = Daemon::start(guarded(&backend, "sync"));
    let (refused, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    let flood = |turn: usize| {
        if !is_over.load(Relaxed) {
            assert!([401, 503].contains(&daemon.loan().basic("ann", &turn.to_string()).send().status));
            refused.fetch_add(1, Relaxed);
        }
    };
    assert_eq!(daemon.loan().basic("ann", "pä:ss").send().status, 200);
    let (statuses, refused_meanwhile) = std::thread::scope(|scope| {
        scope.spawn(|| in_parallel(2000, FLOODERS, flood));
        let before = until("the flood", || Some(refused.load(Relaxed)).filter(|count| *count > 3));
        let statuses = [(); 20].map(|()| daemon.loan().basic("ann", "pä:ss").send().status);
        is_over.store(true, Relaxed);
        (statuses, refused.load(Relaxed) - before)
    });
    // Had they waited in the flood's line, each would have let a whole round of it go first.
    assert!(statuses == [200; 20] && refused_meanwhile < 5 * FLOODERS, "{statuses:?} {refused_meanwhile}");
    assert!(daemon.peak_mib() < 300, "{} MiB", daemon.peak_mib());
}

#[test]
fn passthrough_keeps_credentials_only_until_they_have_worked() {
    let backend = Backend::start();
    backend.script([404, 200]);
    let daemon = Daemon::start(Front::new(&backend, "async").package("auth = 'passthrough'"));
    assert!(daemon.loan().send().has("www-authenticate"));
    let id = daemon.broken(&daemon.loan().header("authorization", "Bearer my-own").send().receipt()).id;
    assert!(!daemon.command(["items", "show", &id]).ok().stdout.contains("my-own"));
    daemon.ask(["items", "requeue", &id]);
    daemon.succeeded(&id);
    assert_eq!(backend.calls()[1].header("authorization"), "Bearer my-own");
    assert!(!daemon.command("items export").ok().stdout.contains("my-own"));
    let look = |token| daemon.request("GET", &format!("/_items/{id}")).header("authorization", token).send().status;
    assert_eq!([look("Bearer my-own"), look("Bearer theirs")], [200, 404]);
}

#[test]
fn a_security_error_row_replaces_the_refusal_but_keeps_the_challenge() {
    let row = "[[service.loan.response]]\non = 'security-error'\njson = \"{'ok': false}\"";
    let daemon = Daemon::start(guarded(&Backend::start(), "sync").and(row));
    let reply = daemon.loan().send();
    assert_eq!((reply.status, reply.json(), reply.has("www-authenticate")), (401, json!({ "ok": false }), true));
}

#[test]
fn a_client_certificate_names_the_caller_and_their_groups() {
    let (backend, authority, port) = (Backend::start(), Authority::generate(), free_port());
    let front = Front::new(&backend, "sync").package("auth = 'certs'\naccess_group = 'lenders'");
    let daemon = Daemon::new(front.and("[auth.certs]\ntype = 'mtls'")).with_tls(&authority, port).started();
    let call = |identity: Option<Identity>| {
        let client = Client::tls(format!("https://localhost:{port}"), authority.client(identity.as_ref()));
        client.request("POST", "/loans/1").try_send().ok().map(|reply| reply.status)
    };
    let mut lender = CertificateParams::new(["teller.example".into()]).unwrap();
    lender.distinguished_name = DistinguishedName::new();
    lender.distinguished_name.push(DnType::OrganizationalUnitName, "lenders");
    assert_eq!(call(Some(authority.sign(&lender))), Some(200));
    lender.distinguished_name.push(DnType::CommonName, "ann");
    assert_eq!(call(Some(authority.sign(&lender))), Some(200));

    assert_eq!([call(None), call(Some(authority.issue("guest")))], [Some(401), Some(403)]);
    daemon.loan().send().problem(401);
    assert_eq!(call(Some(Authority::generate().sign(&lender))), None);
    lender.not_after = rcgen::date_time_ymd(2001, 1, 1);
    assert_eq!(call(Some(authority.sign(&lender))), None);
    let calls = backend.calls();
    assert_eq!(calls.iter().map(|call| call.header("raincheck-caller")).collect::<Vec<_>>(), ["teller.example", "ann"]);
}

#[test]
fn tls_can_be_required_and_its_certificate_is_renewed_by_a_reload() {
    let (backend, old, new, port) = (Backend::start(), Authority::generate(), Authority::generate(), free_port());
    let front = Front::new(&backend, "sync").package("require_tls = true");
    let daemon = Daemon::new(&front).with_tls(&old, port).started();
    let is_served = |authority: &Authority| {
        let client = Client::tls(format!("https://localhost:{port}"), authority.client(None));
        client.request("POST", "/loans/1").try_send().is_ok_and(|reply| reply.status == 200)
    };
    daemon.loan().send().problem(403);
    daemon.write("cert.pem", new.issue("daemon").cert);
    daemon.check().says(1, "cert.pem");
    daemon.command("reload").says(1, "cert.pem");
    assert_eq!([is_served(&old), is_served(&new)], [true, false]);
    daemon.certify(&new);
    daemon.reload(&front);
    assert_eq!([is_served(&old), is_served(&new)], [false, true]);
}

#[test]
#[ignore = "needs curl"]
fn curl_is_served_over_http2() {
    let (backend, port) = (Backend::start(), free_port());
    let daemon = Daemon::new(guarded(&backend, "sync")).with_tls(&Authority::generate(), port).started();
    let mut curl = Command::new("curl");
    curl.args([
        "-si",
        "--noproxy",
        "*",
        "--http2",
        "-u",
        "ann:pä:ss",
        "-H",
        "Cookie: a=1",
        "-H",
        "Cookie: b=2",
        "-d",
        "{}",
    ]);
    curl.arg("--cacert").arg(daemon.path("ca.pem")).arg(format!("https://127.0.0.1:{port}/loans/1?q"));
    run(curl, "").says(0, "HTTP/2 200");
    let call = &backend.calls()[0];
    assert_eq!((&*call.path, &*call.text(), call.header("cookie")), ("/loans/1?q", "{}", "a=1; b=2"));
}

#[test]
fn requests_that_an_http2_caller_gives_up_on_still_run_but_cannot_pile_up() {
    let (backend, authority, port) = (Backend::start(), Authority::generate(), free_port());
    let gate = backend.hold();
    let front = Front::new(&backend, "sync").package("pool = { max_active = 10, max_wait = -1 }");
    let daemon = Daemon::new(front).with_tls(&authority, port).started();
    let tls = HttpsConnectorBuilder::new().with_tls_config(authority.client(None)).https_only().enable_http2().build();
    let client = legacy::Client::builder(TokioExecutor::new()).http2_only(true).build(tls);
    let post = || {
        let request = http::Request::post(format!("https://localhost:{port}/loans/1")).body(String::new());
        runtime().spawn(client.request(request.unwrap()))
    };
    for round in 1..=4 {
        let given_up = [(); 100].map(|()| post());
        until_equal(|| daemon.pool(PoolKind::Service).waiting, round * 100 - 10);
        given_up.iter().for_each(tokio::task::JoinHandle::abort);
    }
    let one_more = block_on(async { tokio::time::timeout(PATIENCE, post()).await });
    assert_eq!(one_more.unwrap().unwrap().unwrap().status(), 503);
    gate.open();
    backend.wait_for(400);
}

#[test]
fn settings_that_would_shut_everyone_out_or_let_anyone_in_are_refused() {
    for (package, tables, cause) in [
        ("access_group = 'a'", "", "no groups"),
        ("", "[operator.ann]\npassword_hash = 'plain'", "hash-password"),
        ("", "[auth.basic]\ntype = 'signature'\nscheme = 'github'\nsecret = 's'", "built in"),
        ("", "[auth.a]\ntype = 'mtls'", "client_ca"),
        ("", "[auth.a]\ntype = 'oauth2'\nissuer = 'https://id.example'", "`audience`"),
        ("", "[auth.a]\ntype = 'oauth2'\nisuer = 'https://id.example'", "did you mean `issuer`"),
        ("", "[auth.a]\ntype = 'signature'\nscheme = 'standard'\nsecret = 'whsec_!'", "base64"),
        ("", "[auth.a]\ntype = 'ldap'\nurl = 'ldap://a'\nuser_base = 'o=a'\ngroup_filter = '(cn=*)'", "{dn}"),
    ] {
        Daemon::new(Front::to("http://127.0.0.1:1", "sync").package(package).and(tables)).check().says(1, cause);
    }
}
