//! In front of a SOAP backend, and calling one.

use raincheck_tests::prelude::*;

fn pass_through(backend: &Backend, mode: &str) -> Front {
    Front::to(&format!("{}/Bank.asmx", backend.url()), mode)
        .service("soap = { operation = '*' }")
        .steps("{ forward = 'core', path = '' }")
}

#[test]
fn a_retry_carries_the_requests_bytes_and_not_the_fault() {
    let backend = Backend::start();
    let daemon = Daemon::start(pass_through(&backend, "queue-on-error"));
    let response = Soap::V11.reply("PayResponse", "<Paid>yes</Paid>");
    backend.script([Soap::V11.fault(500, "Server", "busy"), response.clone()]);
    let header = "\r\n<e:Header><Security xmlns='urn:s' e:mustUnderstand='1'>  signed </Security></e:Header><e:Body >";
    let request = Soap::V11.envelope("Pay", "<!-- as is --><N>&#49;</N>").replace("<e:Body>", header);
    let id = daemon.request("POST", "/soap/loans").body("text/xml", &request).send().element("QueueItemID");
    daemon.succeeded(&id);
    for call in backend.wait_for(2) {
        assert_eq!((call.text(), &*call.path), (request.clone(), "/Bank.asmx"));
    }
    assert_eq!(Soap::V11.look_up(&daemon, &id).element("Text"), response.text());
    assert!(daemon.detail(&id).history[0].error.as_ref().unwrap().contains("SOAP fault Server, saying: busy"));
}

#[test]
fn however_the_action_is_written_the_request_is_routed_and_forwarded_as_it_came() {
    let backend = Backend::start();
    let named =
        "[service.pay]\npackage = 'loans'\nsoap = { operation = 'Pay' }\nsteps = [{ forward = 'core', path = '/pay' }]";
    let daemon = Daemon::start(pass_through(&backend, "sync").and(named));
    let response = Soap::V11.reply("PayResponse", "").with_header("x-bank", "1");
    backend.always(response.clone());
    for (version, content_type, action) in [
        (Soap::V11, "text/xml", Some("\"urn:Pay\"")),
        (Soap::V11, "text/xml", Some("urn:Other")),
        (Soap::V11, "text/xml", Some("")),
        (Soap::V11, "text/xml", None),
        (Soap::V12, "application/soap+xml;charset=UTF-8;action=\"urn:Pay\"", None),
        (Soap::V12, "application/soap+xml", None),
    ] {
        for (mark, operation, path) in
            [("", "Pay", "/Bank.asmx/pay"), ("\u{feff}", "Pay", "/Bank.asmx/pay"), ("", "Ask", "/Bank.asmx")]
        {
            let body = format!("{mark}{}", version.envelope(operation, ""));
            let request = daemon.request("POST", "/soap/loans").body(content_type, &body);
            let reply = action.into_iter().fold(request, |request, action| request.header("soapaction", action)).send();
            assert_eq!((&reply.body, reply.header("x-bank")), (&response.body, "1"));
            let call = backend.calls().pop().unwrap();
            assert_eq!((&*call.path, call.text(), call.header("content-type")), (path, body, content_type));
            assert_eq!(call.has("soapaction").then(|| call.header("soapaction")), action);
        }
    }
}

#[test]
fn mtom_passes_through_the_queue_intact() {
    let mtom = |envelope: &[u8]| {
        let root = b"--b\r\nContent-Type: application/xop+xml; type=\"text/xml\"\r\nContent-ID: <root>\r\n\r\n";
        let binary: Vec<u8> = (0..=255).collect();
        [root, envelope, b"\r\n--b\r\nContent-ID: <scan>\r\n\r\n", &binary, b"\r\n--b--\r\n"].concat()
    };
    let content_type = "multipart/related; type=\"application/xop+xml\"; boundary=b; start=\"<root>\"";
    let backend = Backend::start();
    let daemon = Daemon::start(pass_through(&backend, "async").service("order_by = 'request.data.Number'"));
    let fault = Reply::new(200).with_body(content_type, mtom(&Soap::V11.fault(200, "Server", "busy").body));
    backend.script([fault, Soap::V11.reply("FileResponse", "")]);
    let request = mtom(Soap::V11.envelope("File", "<Number>L7</Number>").as_bytes());
    let reply = daemon.request("POST", "/soap/loans").body(content_type, &request).send();
    assert!(reply.text().contains(r#"<FileResponse xmlns="urn:loans"><QueueItemID>"#), "{reply:?}");
    let item = daemon.succeeded(&reply.element("QueueItemID"));
    assert_eq!((item.attempts, item.key.as_deref()), (2, Some("L7")));
    assert!(backend.calls().iter().all(|call| call.body == request && call.header("content-type") == content_type));
}

#[test]
fn a_faults_code_decides_the_verdict_at_any_status() {
    let backend = Backend::start();
    let conditions =
        "queue_when = \"result.fault.reason == 'locked'\"\nreject_when = \"result.fault.code == 'Server.Bug'\"";
    let daemon = Daemon::start(pass_through(&backend, "queue-on-error").service(conditions));
    for (version, status, code, reason, retried) in [
        (Soap::V11, 200, "Server.Busy", "", true),
        (Soap::V12, 400, "Receiver.Busy", "", true),
        (Soap::V11, 500, "Client", "", false),
        (Soap::V12, 503, "Sender.Closed", "", false),
        (Soap::V11, 500, "MustUnderstand", "", false),
        (Soap::V11, 500, "Client", "locked", true),
        (Soap::V11, 500, "Server.Bug", "", false),
    ] {
        let fault = version.fault(status, code, reason);
        backend.script([fault.clone(), version.reply("PayResponse", "")]);
        let reply = version.call(&daemon, "Pay", "");
        if retried {
            daemon.succeeded(&reply.element("QueueItemID"));
        } else {
            assert_eq!((reply.status, &reply.body), (status, &fault.body));
        }
    }
}

#[test]
fn a_soap_call_is_wrapped_escaped_and_can_be_queued() {
    let backend = Backend::start();
    let steps = r#"
        { call = "core", soap = "urn:Ask", body = "<Ask><Who>{{ request.data.who }}</Who></Ask>", save = "asked" },
        { call = "core", mode = "queue", body = "<Pay>{{ clipboard.asked.data.Rate }}</Pay>",
          soap = { action = "urn:Pay", version = "1.2", header = "<Key>{{ request.params.number }}</Key>" } }"#;
    let daemon = Daemon::start(Front::new(&backend, "sync").steps(steps).connector("processor = 'quick'"));
    let asked = Soap::V11.reply("AskResponse", "<Rate>4.5</Rate>");
    backend.script([asked, Soap::V12.fault(500, "Receiver", "busy"), Soap::V12.fault(400, "Sender.Limit", "too much")]);
    assert_eq!(daemon.post("/loans/7", json!({ "who": "<Ada & Co>" })).status, 200);
    let item = daemon.broken(&daemon.items()[0].id);
    assert!(item.attempts == 2 && item.error.unwrap().contains("Sender.Limit, saying: too much"));
    let [ask, pay, again] = backend.calls().try_into().unwrap();
    assert_eq!((ask.header("soapaction"), &*ask.element("Who")), ("\"urn:Ask\"", "<Ada & Co>"));
    assert_eq!(pay.header("content-type"), "application/soap+xml; charset=utf-8; action=\"urn:Pay\"");
    assert_eq!((&*pay.element("Header"), &*pay.element("Body"), &pay.body), ("7", "4.5", &again.body));
}

#[test]
fn the_backends_wsdl_and_its_imports_are_served_with_the_daemons_address() {
    let wsdl = b"<?xml version='1.0' encoding='ISO-8859-1'?>
        <definitions xmlns='http://schemas.xmlsoap.org/wsdl/' xmlns:s='http://schemas.xmlsoap.org/wsdl/soap/'>
          <documentation>Caf\xe9</documentation>
          <types><schema xmlns='http://www.w3.org/2001/XMLSchema'><include schemaLocation='a%20b.xsd'/></schema></types>
          <service><port><s:address location='http://bank.internal/Bank.asmx'/></port></service>
        </definitions>";
    let front = pass_through(&Backend::start(), "sync").package("wsdl = 'bank.wsdl'");
    let schema = "<schema><include schemaLocation='./a b.xsd'/><annotation>itself</annotation></schema>";
    let daemon = Daemon::new(front).file("bank.wsdl", wsdl).file("a b.xsd", schema).started();
    let served = daemon
        .request("GET", "/soap/loans?WSDL")
        .header("host", "front:81")
        .header("x-forwarded-proto", "https")
        .send();
    assert_eq!(served.element("documentation"), "Café");
    for link in ["location='https://front:81/soap/loans'", "schemaLocation='https://front:81/soap/loans?import=1'"] {
        assert!(served.text().contains(link), "{served:?}");
    }
    assert_eq!(daemon.get("/soap/loans?import=1").element("annotation"), "itself");
    assert_eq!(daemon.get("/soap/loans?import=2").status, 404);
    assert!(daemon.get("/soap/loans?wsdl=raincheck").text().contains("GetExecutionRequest"));
}

#[test]
fn a_fault_is_one_though_it_is_malformed_mislabelled_or_far_from_the_start() {
    let backend = Backend::start();
    let daemon = Daemon::start(pass_through(&backend, "queue-on-error").processor("backoff = { first = '1h' }"));
    let fault = |reason: &str| {
        Soap::V11.envelope("Pay", "").split("<e:Body>").next().unwrap().to_owned()
            + &format!(
                "<e:Body><e:Fault><faultcode>e:Server</faultcode><faultstring>{reason}</faultstring></e:Fault></e:Body></e:Envelope>"
            )
    };
    let long_header = format!("<e:Header><Pad>{}</Pad></e:Header><e:Body>", "x".repeat(200_000));
    let sound = fault("busy");
    for (body, reason) in [
        (fault("List<String> is null"), "List<String> is null"),
        (format!("<?xml version='1.0' encoding='utf-16'?>{}", &sound[sound.find("<e:Envelope").unwrap()..]), "busy"),
        (sound.replace("<e:Body>", &long_header), "busy"),
    ] {
        backend.always(Reply::new(200).with_body("text/xml", body));
        let sent = daemon.request("POST", "/soap/loans").body("text/xml", Soap::V11.envelope("Pay", "")).send();
        let error = daemon.retrying(&sent.element("QueueItemID"), 1).error.unwrap();
        assert!(error.ends_with(&format!("SOAP fault Server, saying: {reason}")), "{error}");
    }
}
