//! The faults that the rig stages are real ones.

use raincheck_tests::prelude::*;

#[test]
fn a_backend_follows_its_script_and_a_link_can_be_cut() {
    let backend = Backend::start();
    backend.script([Answer::HangUp, Answer::Garbage(b"nonsense\r\n\r\n".into()), 423.into()]);
    let link = Link::to(backend.address().port());
    let request = Client::new(format!("http://127.0.0.1:{}", link.port())).request("POST", "/a?b");
    let statuses = |count| in_parallel(count, 1, |_| request.try_send().ok().map(|reply| reply.status));
    assert_eq!(statuses(4), [None, None, Some(423), Some(423)]);
    link.cut();
    assert_eq!(statuses(2), [None, None]);
    link.mend();
    assert_eq!(statuses(1), [Some(423)]);
    assert_eq!(backend.paths(), ["/a?b"; 5]);
}

#[test]
fn a_backend_can_insist_on_a_client_certificate() {
    let authority = Authority::generate();
    let backend = Backend::start_tls(authority.issue("backend").server(Some(&authority)));
    let get = |identity| Client::tls(backend.url(), authority.client(identity)).request("GET", "/").try_send();
    assert!(get(None).is_err());
    assert_eq!(get(Some(&authority.issue("caller"))).unwrap().status, 200);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_survives_a_crash_of_its_server() {
    let database = Postgres::start().database();
    database.sql("CREATE TABLE kept AS SELECT 7");
    database.server().crash();
    assert_ne!(run(database.psql(), "SELECT 1").code, 0);
    database.server().resume();
    assert_eq!(database.sql("TABLE kept"), "7");
}
