//! Typed SOAP operations, in every mode.

use raincheck_tests::prelude::*;

const OPERATION: &str = r#"
soap = { operation = "Update", input = { Number = "string", Amount = "int?" }, output = { Message = "string" } }
steps = [{ call = "core", path = "/loans/{{ request.data.Number }}", json = "request.data" }]
"#;

pub fn typed(backend: &Backend, mode: &str) -> Front {
    backend.always(json!({ "Message": "done", "Internal": 1 }));
    Front::new(backend, mode).package("namespace = 'urn:loans'").service(OPERATION)
}

fn update(version: Soap, daemon: &Daemon) -> Reply {
    version.call(daemon, "Update", "<Amount> 5 </Amount><Number>L 1</Number>")
}

fn done() -> Answer {
    json!({ "Message": "done" }).into()
}

#[test]
fn a_caller_is_answered_in_its_own_version_with_the_declared_fields() {
    let backend = Backend::start();
    let daemon = Daemon::start(typed(&backend, "sync"));
    for version in Soap::BOTH {
        let reply = update(version, &daemon);
        assert_eq!((reply.status, reply.header("content-type")), (200, version.content_type()));
        let response = r#"<UpdateResponse xmlns="urn:loans"><Message>done</Message></UpdateResponse>"#;
        assert!(reply.text().contains(response) && reply.text().contains(version.namespace()), "{reply:?}");
    }
    let call = &backend.calls()[0];
    assert_eq!((&*call.path, call.json()), ("/loans/L%201", json!({ "Number": "L 1", "Amount": 5 })));
}

#[test]
fn a_request_queued_after_an_error_gets_a_fault_with_its_id() {
    let backend = Backend::start();
    let daemon = Daemon::start(typed(&backend, "queue-on-error"));
    for (version, code) in [(Soap::V11, "Server"), (Soap::V12, "Receiver")] {
        backend.script([423.into(), done()]);
        let fault = update(version, &daemon);
        assert_eq!((fault.status, &*fault.fault().0), (500, code));
        let id = daemon.succeeded(&fault.element("QueueItemID")).id;
        let status = version.look_up(&daemon, &id);
        let fields = ["ExecutionStatus", "Attempts", "Status", "UpdateResult"].map(|name| status.element(name));
        assert_eq!(fields, ["succeeded", "2", "200", "done"]);
        assert_eq!(daemon.get(&format!("/_items/{id}/result")).body, update(version, &daemon).body);
    }
    assert!(backend.calls().iter().all(|call| call.json()["Amount"] == 5));
}

#[test]
fn a_request_that_must_wait_its_turn_gets_that_fault_too() {
    let backend = Backend::start();
    let daemon = Daemon::start(typed(&backend, "queue-on-error"));
    daemon.command("queues pause service").ok();
    let fault = update(Soap::V11, &daemon);
    assert_eq!(fault.fault().0, "Server");
    assert_eq!(Soap::V11.look_up(&daemon, &fault.element("QueueItemID")).element("ExecutionStatus"), "scheduled");
}

#[test]
fn an_async_request_is_answered_with_its_id_and_keeps_its_types_across_a_restart() {
    let backend = Backend::start();
    let daemon = Daemon::start(typed(&backend, "sync").service("async_when = 'request.data.Amount > 4'"));
    assert_eq!(Soap::V11.call(&daemon, "Update", "<Number>1</Number><Amount>4</Amount>").element("Message"), "done");
    daemon.command("queues pause service").ok();
    let reply = update(Soap::V11, &daemon);
    assert_eq!((reply.status, reply.element("UpdateResponse")), (200, reply.element("QueueItemID")));
    daemon.restart();
    daemon.command("queues resume service").ok();
    daemon.succeeded(&reply.element("QueueItemID"));
    assert_eq!(backend.calls()[1].json()["Amount"], 5);
}

#[test]
fn a_stored_request_that_no_longer_fits_its_types_breaks_with_the_cause() {
    let backend = Backend::start();
    let front = typed(&backend, "async");
    let daemon = Daemon::start(&front);
    daemon.command("queues pause service").ok();
    let id = update(Soap::V11, &daemon).element("QueueItemID");
    daemon.reload(front.to_string().replace("int?", "date?"));
    daemon.command("queues resume service").ok();
    daemon.broken(&id);
    assert!(Soap::V11.look_up(&daemon, &id).element("Error").contains("Amount must be of type date"));
    assert_eq!(backend.count(), 0);
}

#[test]
fn a_one_way_operation_has_no_response() {
    let backend = Backend::start();
    let daemon = Daemon::start(typed(&backend, "queue-on-error").service("one_way = true"));
    backend.script([200, 422, 423, 200]);
    let replies = [(); 3].map(|()| update(Soap::V11, &daemon)).map(|reply| (reply.status, reply.body.len()));
    assert_eq!(replies, [(202, 0), (422, 0), (202, 0)]);
    backend.wait_for(4);
}

#[test]
fn a_result_that_is_not_a_success_becomes_a_fault() {
    let backend = Backend::start();
    let daemon = Daemon::start(typed(&backend, "sync").connector("success_status = [409]"));
    for (answer, code, reason) in [
        (Reply::new(422).with_json(json!({ "error": "too much" })).into(), "Client", "too much"),
        (503.into(), "Server", "503"),
        (Answer::HangUp, "Server", "core"),
        (Soap::V12.fault(200, "Sender.Closed", "it is closed").into(), "Client.Closed", "it is closed"),
        (json!({}).into(), "Server", "Message is missing"),
    ] {
        backend.always(answer);
        let reply = update(Soap::V11, &daemon);
        assert!(reply.status == 500 && reply.fault().0 == code && reply.fault().1.contains(reason), "{reply:?}");
    }
    backend.always(Reply::new(409).with_json(json!({ "Message": "already" })));
    let reply = update(Soap::V11, &daemon);
    assert_eq!((reply.status, &*reply.element("Message")), (200, "already"));
}

#[test]
fn response_rows_give_faults_fields_and_xml() {
    let backend = Backend::start();
    let rows = r#"response = [
        { on = "queued", fault = { code = "Server.Locked", reason = "{{ request.data.Number }} <is> locked" } },
        { on = "mapping-error", fault = { code = "Client.Invalid", reason = "no: {{ error }}" } },
        { when = "result.status == 404", fault = { code = "Client.NoSuchLoan", reason = "gone" }, headers = { x-a = "b" } },
        { when = "result.status == 409", json = "{'Message': 'already'}" },
        { when = "result.status == 410", body = "<Own>{{ request.data.Number }}</Own>" },
    ]"#;
    let daemon = Daemon::start(typed(&backend, "queue-on-error").service(rows));
    backend.script([404, 409, 410, 423, 200]);
    let missing = update(Soap::V12, &daemon);
    assert_eq!((missing.status, missing.header("x-a"), &*missing.fault().0), (400, "b", "Sender.NoSuchLoan"));
    let already = update(Soap::V11, &daemon);
    assert_eq!((already.status, &*already.element("UpdateResponse")), (200, "already"));
    assert_eq!(update(Soap::V11, &daemon).element("Body"), "L 1");
    let queued = update(Soap::V11, &daemon);
    assert_eq!(queued.fault(), ("Server.Locked".into(), "L 1 <is> locked".into()));
    daemon.succeeded(&queued.element("QueueItemID"));
    let (code, reason) = Soap::V11.call(&daemon, "Update", "").fault();
    assert!(code == "Client.Invalid" && reason.starts_with("no: ") && reason.contains("Number is missing"), "{reason}");
}

#[test]
fn an_item_is_shown_only_to_its_own_caller() {
    let backend = Backend::start();
    let daemon = Daemon::start(typed(&backend, "async").package("auth = 'passthrough'"));
    let refused = update(Soap::V12, &daemon);
    assert_eq!((refused.status, refused.has("www-authenticate"), &*refused.fault().0), (401, true, "Sender"));
    let call = |user, operation, children: &str| {
        let request = daemon.request("POST", "/soap/loans").basic(user, "secret");
        request.body("text/xml", Soap::V11.envelope(operation, children)).send()
    };
    let id = call("ada", "Update", "<Number>1</Number>").element("QueueItemID");
    let look_up = |user, id: &str| call(user, "GetExecutionRequest", &format!("<ItemID>{id}</ItemID>"));
    assert_eq!(look_up("ada", &id).status, 200);
    assert_eq!(look_up("bob", &id).fault(), look_up("bob", "nonsense").fault());
}

#[test]
fn a_repeated_key_runs_nothing() {
    let backend = Backend::start();
    let daemon = Daemon::start(typed(&backend, "async").service("idempotency_key = 'request.data.Number'"));
    let [first, second] = Soap::BOTH.map(|version| update(version, &daemon).element("QueueItemID"));
    assert_eq!(daemon.succeeded(&first).id, second);
    assert_eq!(backend.count(), 1);
}

#[test]
fn an_operator_can_try_an_envelope() {
    let backend = Backend::start();
    let envelope = |amount| Soap::V11.envelope("Update", &format!("<Number>1</Number><Amount>{amount}</Amount>"));
    let daemon =
        Daemon::new(typed(&backend, "sync")).file("good.xml", envelope("5")).file("bad.xml", envelope("x")).started();
    daemon.command("try loan --data bad.xml").says(1, "Amount must be of type int");
    daemon.command("try loan --data good.xml").ok();
    assert_eq!(backend.calls()[0].json()["Amount"], 5);
}

#[test]
fn a_redacted_field_is_masked_in_an_envelope() {
    let backend = Backend::start();
    let daemon = Daemon::start(typed(&backend, "async").service("redact = ['Amount']"));
    let children = "<Number>1</Number><l:Amount xmlns:l='urn:loans'>987654321</l:Amount>";
    let id = Soap::V11.call(&daemon, "Update", children).element("QueueItemID");
    let shown = daemon.command(format!("items show {id}")).ok().stdout;
    assert!(shown.contains("Number") && !shown.contains("987654321"), "{shown}");
}
