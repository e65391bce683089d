//! Clients are built from a package's artifacts alone. Their sources are in `tests/clients`.

use std::path::{Path, PathBuf};
use std::process::Command;

use raincheck_tests::prelude::*;

/// Where Debian's `jaxws` puts the runtime.
const JAX_WS: &str = "/usr/share/java/jaxws-rt.jar";

fn client(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("clients").join(file)
}

fn desk(backend: &Backend) -> Daemon {
    backend.answer(|call| match call.text() {
        text if text.contains("locked") && call.header("raincheck-attempt") == "1" => Reply::new(423),
        text if text.contains("refused") => Reply::new(422),
        _ => Reply::new(200).with_body("application/json", &call.body),
    });
    let rules = format!("[connector.core]\nurl = '{}'\n{}", backend.url(), include_str!("../../clients/desk.toml"));
    Daemon::new(rules).file("loan.schema.json", include_str!("../../clients/loan.schema.json"))
}

fn export(daemon: &Daemon, words: &str) -> Command {
    let mut command = daemon.program(&format!("export {words}").words());
    command.current_dir(daemon.folder());
    command
}

/// Runs it in the daemon's folder; it must succeed.
#[track_caller]
fn tool(daemon: &Daemon, mut command: Command, words: impl Words) -> Ran {
    command.args(words.words()).current_dir(daemon.folder());
    run_within(PATIENCE * 10, command, "").ok()
}

#[test]
fn what_is_exported_is_what_is_served() {
    let daemon = desk(&Backend::start()).started();
    let served = daemon.get("/_packages/loan-desk/openapi.json").json();
    assert_eq!(run(export(&daemon, "openapi loan-desk"), "").ok().json(), served);
    assert_eq!(served["servers"][0]["url"], daemon.url());
    assert_eq!(served["paths"]["/loans"]["post"]["responses"]["202"]["$ref"], "#/components/responses/Receipt");
    assert_eq!(run(export(&daemon, "wsdl loan-desk"), "").ok().stdout, daemon.get("/soap/loan-desk?wsdl").text());
    run(export(&daemon, "wsdl loan-desk --url https://front/a/"), "").says(0, "\"https://front/a/soap/loan-desk\"");
    run(export(&daemon, "wsdl loan-dusk"), "").says(1, "did you mean `loan-desk`");
    daemon.get("/_packages/loan-dusk/openapi.json").problem(404);
}

#[test]
fn without_javac_the_java_client_is_source_alone() {
    let daemon = desk(&Backend::start()).env("PATH", "");
    run(export(&daemon, "java loan-desk --java-package com.bank -o out"), "").says(0, "no JAR");
    assert!(daemon.folder().join("out/src/com/bank/LoanDeskClient.java").exists());
    run(export(&daemon, "java loan-desk --java-package com.class"), "").says(1, "not the name of a Java package");
}

#[test]
#[ignore = "needs a JDK"]
fn the_java_client_calls_every_kind_of_service() {
    let backend = Backend::start();
    let daemon = desk(&backend).started();
    let jar = "loan-desk-client/loan-desk-client.jar";
    run(export(&daemon, "java loan-desk"), "").says(0, jar);
    tool(
        &daemon,
        Command::new("java"),
        ["-ea", "-cp", jar, client("JavaCaller.java").to_str().unwrap(), &daemon.url()],
    );
    assert!(["/loans/a%2Fb%20c", "/files/a/b%20c"].iter().all(|path| backend.paths().contains(&path.to_string())));
}

#[test]
#[ignore = "needs a JDK and JAX-WS"]
fn a_jax_ws_client_works_from_the_wsdl() {
    let backend = Backend::start();
    let daemon = desk(&backend).started();
    // It must work with no options; `-extension` adds the SOAP 1.2 port.
    for options in ["", "-extension"] {
        let wsdl = format!("{}/soap/loan-desk?wsdl", daemon.url());
        tool(&daemon, Command::new("wsimport"), format!("{options} -Xnocompile -p desk {wsdl}"));
    }
    daemon.write("JaxWsCaller.java", include_str!("../../clients/JaxWsCaller.java"));
    let sources = "desk/package-info.java desk/ObjectFactory.java JaxWsCaller.java";
    tool(&daemon, Command::new("javac"), format!("-cp {JAX_WS}:. {sources}"));
    tool(&daemon, Command::new("java"), format!("-ea -cp {JAX_WS}:. JaxWsCaller"));
    assert_eq!(backend.calls().iter().filter(|call| call.json() == json!({ "Text": "hello" })).count(), 4);
}

#[test]
#[ignore = "needs the Python packages in tests/requirements.txt"]
fn zeep_works_from_the_wsdl() {
    let backend = Backend::start();
    let daemon = desk(&backend).started();
    let wsdl = format!("{}/soap/loan-desk?wsdl", daemon.url());
    tool(&daemon, in_venv("python"), [client("zeep_caller.py").to_str().unwrap(), &wsdl]);
    assert_eq!(backend.calls().iter().filter(|call| call.json() == json!({ "Text": "hello" })).count(), 2);
}

#[test]
#[ignore = "needs the Python packages in tests/requirements.txt"]
fn schemathesis_finds_the_daemon_true_to_its_openapi_document() {
    let backend = Backend::start();
    let daemon = desk(&backend).started();
    backend.always(200);
    run(export(&daemon, "openapi loan-desk -o openapi.json"), "").ok();
    tool(&daemon, in_venv("openapi-spec-validator"), "openapi.json");
    daemon.write("schemathesis.toml", include_str!("../../clients/schemathesis.toml"));
    let mut schemathesis = in_venv("schemathesis");
    // Its own seed does not fix the order of Python's sets.
    schemathesis.env("PYTHONHASHSEED", "0");
    tool(&daemon, schemathesis, format!("run {}/_packages/loan-desk/openapi.json", daemon.url()));
    assert!(backend.count() > 0 && !daemon.items().is_empty());
}
