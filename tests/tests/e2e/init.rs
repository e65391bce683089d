//! What `raincheckd init` prints works as it is.

use raincheck_tests::prelude::*;

/// A daemon on the printed configuration, changed only to use the rig's own `[daemon]` table.
pub fn init(words: &[&str]) -> Daemon {
    let mut command = raincheckd();
    command.arg("init").args(words);
    let printed = run(command, "").ok().stdout;
    Daemon::start(printed.replace("[daemon]\nlisten = \"127.0.0.1:8080\"", ""))
}

fn saved(text: String) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

#[test]
fn from_a_url_writes_are_queued_and_reads_are_not() {
    let backend = Backend::start();
    let daemon = init(&["--url", &format!("{}/v1", backend.url())]);
    backend.script([200, 503, 503, 200]);
    assert_eq!([daemon.get("/").status, daemon.get("/a/b?c").status], [200, 503]);
    daemon.succeeded(&daemon.request("DELETE", "/a/b").send().receipt());
    assert_eq!(backend.paths(), ["/v1/", "/v1/a/b?c", "/v1/a/b", "/v1/a/b"]);
}

#[test]
fn from_openapi_each_operation_is_a_service() {
    let backend = Backend::start();
    let paths = "paths:\n  /pets/{id}:\n    put:\n      operationId: updatePet\n";
    let file = saved(format!("openapi: 3.1.0\nservers:\n  - url: {}/v2\n{paths}", backend.url()));
    let daemon = init(&["--openapi", file.path().to_str().unwrap()]);
    backend.script([423, 200]);
    let item = daemon.succeeded(&daemon.request("PUT", "/pets/7").send().receipt());
    assert_eq!((item.target(), &*backend.paths()[1]), ("update-pet", "/v2/pets/7"));
    daemon.get("/owners").problem(404);
}

#[test]
fn from_a_wsdl_one_daemon_fronts_another() {
    let backend = Backend::start();
    let inner = Daemon::start(crate::soap::typed(&backend, "sync"));
    let file = saved(inner.get("/soap/loans?wsdl").text());
    let outer = init(&["--wsdl", file.path().to_str().unwrap()]);
    assert!(outer.get("/soap/loans-service?wsdl").text().contains(&format!("{}/soap/loans-service", outer.url())));
    let request = outer
        .request("POST", "/soap/loans-service")
        .body("text/xml", Soap::V11.envelope("Update", "<Number>7</Number>"));
    assert_eq!(request.send().element("Message"), "done");
    backend.script([Answer::from(503), json!({ "Message": "late" }).into()]);
    assert_eq!(outer.succeeded(&request.send().element("QueueItemID")).target(), "update");
}

#[test]
fn what_cannot_be_fronted_says_why() {
    for (words, code, cause) in
        [("init", 2, "--url"), ("init --url localhost:9000", 1, "http://"), ("init --wsdl gone.wsdl", 1, "gone.wsdl")]
    {
        let mut command = raincheckd();
        command.args(words.words());
        run(command, "").says(code, cause);
    }
}
