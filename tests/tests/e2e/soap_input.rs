//! Requests as SOAP stacks really send them, and ones that cannot be read.

use raincheck_tests::prelude::*;

use crate::soap::typed;

fn post(daemon: &Daemon, content_type: &str, body: impl AsRef<[u8]>) -> Reply {
    daemon.request("POST", "/soap/loans").body(content_type, body).send()
}

#[test]
fn a_bad_request_is_the_senders_fault_and_is_not_stored() {
    let backend = Backend::start();
    let daemon = Daemon::start(typed(&backend, "async").service("max_body = '1MiB'"));
    for (version, status, code) in [(Soap::V11, 500, "Client"), (Soap::V12, 400, "Sender")] {
        let update = |children: &str| version.envelope("Update", children);
        let attributes: String = (0..60_000).map(|n| format!(" a{n}=''")).collect();
        for (body, cause) in [
            (String::new(), "not valid XML"),
            ("{}".into(), "not valid XML"),
            (update("<Number>1</Nombre>"), "not valid XML"),
            (update("<Number>&nbsp;</Number>"), "nbsp"),
            (update("<Number>\0</Number>"), "not valid XML"),
            (format!("<!DOCTYPE a [<!ENTITY n '1'>]>{}", update("<Number>&n;</Number>")), "DTD"),
            (update(&"<a>".repeat(200_000)), "128 elements deep"),
            (update(&format!("<Number{attributes}/>")), "attributes"),
            ("<Update/>".into(), "not a SOAP Envelope"),
            (format!("<Envelope xmlns='{}'/>", version.namespace()), "no Body"),
            (version.envelope("Updat", ""), "did you mean `Update`"),
            (update("<Number>1</Number><Amount>five</Amount>"), "Amount must be of type int"),
            (update("<Amount>5</Amount>"), "Number is missing"),
            (update("<Number>1</Number><Amout>5</Amout>"), "Amout is not one of the fields"),
            (version.envelope("GetExecutionRequest", ""), "ItemID is missing"),
        ] {
            let reply = post(&daemon, version.content_type(), body);
            assert!(reply.status == status && reply.fault().0 == code && reply.fault().1.contains(cause), "{reply:?}");
        }
        // Only the head: the daemon refuses it and closes, which would fail a client that was still sending.
        let (kind, length) = (version.content_type(), (1 << 20) + 1);
        let head = format!("POST /soap/loans HTTP/1.1\r\nHost: x\r\nContent-Type: {kind}\r\n");
        let long = daemon.raw().send(format!("{head}Content-Length: {length}\r\n\r\n")).reply();
        assert_eq!((long.status, &*long.fault().0), (413, code));
    }
    assert_eq!((daemon.items().len(), backend.count()), (0, 0));
}

#[test]
fn every_charset_gives_the_same_data_and_an_unknown_one_is_named() {
    let backend = Backend::start();
    let daemon = Daemon::start(typed(&backend, "sync"));
    let text = Soap::V11.envelope("Update", "<Number>§</Number>");
    let with = |sign: &[u8]| text.split('§').map(str::as_bytes).collect::<Vec<_>>().join(sign);
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for (content_type, body) in [
        ("text/xml", format!("\u{feff}<?xml version='1.0'?>\r\n{text}\r\n").into_bytes()),
        ("text/xml; charset=UTF-16", utf16(&format!("\u{feff}{text}"), u16::to_be_bytes)),
        ("text/xml", utf16(&format!("\u{feff}<?xml version='1.0' encoding='utf-16'?>{text}"), u16::to_le_bytes)),
        ("text/xml; charset=utf-16be", utf16(&text, u16::to_be_bytes)),
        ("TEXT/XML;Charset=\"ISO-8859-1\"", with(b"\xa7")),
        ("text/xml;charset=iso-8859-1;", with(b"\xa7")),
        ("application/soap+xml;charset=iso-8859-1;action=urn:a/b", with(b"\xa7")),
        ("application/soap+xml; action=\"\"; charset=iso-8859-1", with(b"\xa7")),
        ("text/xml", [b"<?xml version='1.0' encoding='Shift_JIS'?>", &*with(b"\x81\x98")].concat()),
    ] {
        assert_eq!(post(&daemon, content_type, body).elements("Message"), ["done"], "{content_type}");
        assert_eq!(backend.calls().pop().unwrap().json()["Number"], "§");
    }
    for (content_type, body, cause) in [
        ("text/xml; charset=ibm037", text.clone().into_bytes(), "ibm037"),
        ("text/xml; charset=iso-2022-kr", text.clone().into_bytes(), "iso-2022-kr"),
        ("text/xml", format!("<?xml version='1.0' encoding='utf-7'?>{text}").into_bytes(), "utf-7"),
        ("text/xml", with(b"\xa7"), "not valid UTF-8"),
    ] {
        let (code, reason) = post(&daemon, content_type, body).fault();
        assert!(code == "Client" && reason.contains(cause), "{reason}");
    }
}

#[test]
fn soaps_own_rules_have_their_own_faults() {
    let backend = Backend::start();
    let daemon = Daemon::start(typed(&backend, "sync"));
    let sound = Soap::V11.envelope("Update", "<Number>1</Number>");
    let header =
        |must| sound.replace("<e:Body>", &format!("<e:Header><Tx e:mustUnderstand='{must}'/></e:Header><e:Body>"));
    assert_eq!(post(&daemon, "text/xml", header(1)).fault().0, "MustUnderstand");
    assert_eq!(
        post(&daemon, "text/xml", sound.replace(Soap::V11.namespace(), "urn:soap:9")).fault().0,
        "VersionMismatch"
    );
    assert_eq!(backend.count(), 0);
    assert_eq!(post(&daemon, "text/xml", header(0)).status, 200);
    let wrong_method = daemon.request("PUT", "/soap/loans").body("text/xml", sound).send();
    assert_eq!((wrong_method.status, wrong_method.header("allow")), (405, "POST"));
}

#[test]
fn a_header_that_must_be_understood_is_refused_by_every_operation_that_does_not_forward() {
    let backend = Backend::start();
    let untyped = Front::new(&backend, "sync").service("soap = { operation = 'Update' }").steps("{ call = 'core' }");
    let daemon = Daemon::start(untyped);
    for operation in ["Update", "GetExecutionRequest"] {
        let header = "<e:Header><Tx e:mustUnderstand='1'/></e:Header><e:Body>";
        let request = Soap::V11.envelope(operation, "<ItemID>1</ItemID>").replace("<e:Body>", header);
        assert_eq!(post(&daemon, "text/xml", request).fault().0, "MustUnderstand", "{operation}");
    }
    assert_eq!(backend.count(), 0);
}
