use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::model::Message;

fn fields(declared: &str) -> Fields {
    toml::from_str(declared).unwrap()
}

fn read(fields: &Fields, message: &Message) -> Result<Value, String> {
    let source = Source::of(message).map_err(|cause| cause.to_string())?;
    source.envelope().map_err(|fault| fault.reason)?.typed(fields).map_err(|bad| bad.to_string())
}

fn operation(children: &str) -> Message {
    Version::V11.message(&format!("<Op xmlns:i='http://www.w3.org/2001/XMLSchema-instance'>{children}</Op>"))
}

#[test]
fn simple_types_take_what_the_schema_allows() {
    for (name, good, bad) in [
        ("int", json!({" +007\n": 7, "-2147483648": i32::MIN}), &["", "5.0", "2147483648", "five", "٣"][..]),
        ("unsignedLong", json!({"18446744073709551615": u64::MAX}), &["-1", "18446744073709551616"]),
        ("boolean", json!({"1": true, "true": true, "0": false, " false ": false}), &["True", "yes"]),
        (
            "decimal",
            r#"{"+012.50": 12.50, ".5": 0.5, "0.12345678901234567891": 0.12345678901234567891}"#.parse().unwrap(),
            &["1e3", "."],
        ),
        ("double", json!({"1.5": 1.5}), &["INF", "NaN", "1,5"]),
        ("date", json!({"2028-02-29Z": "2028-02-29Z"}), &["2027-02-29", "2027-1-1", "2027-01-01T00:00:00"]),
        ("dateTime", json!({"2027-01-02T03:04:05.6+05:30": "2027-01-02T03:04:05.6+05:30"}), &["2027-01-02 03:04:05"]),
        ("duration", json!({"P1DT0.5S": "P1DT0.5S"}), &["P", "PT", "P1DT", "1D"]),
        ("base64Binary", json!({"aG\n k=": "aGk="}), &["aGk", "!"]),
        ("token", json!({" a \n b ": "a b"}), &[]),
    ] {
        let simple = Simple::named(name).unwrap();
        for (text, value) in good.as_object().unwrap() {
            assert_eq!(simple.read(text).as_ref(), Ok(value), "{name}");
        }
        assert!(bad.iter().all(|text| simple.read(text).is_err()), "{name}");
    }
    let take_any_text = Simple::NAMES.into_iter().filter(|name| Simple::named(name).unwrap().read("?").is_ok());
    assert_eq!(take_any_text.collect::<Vec<_>>(), ["string", "normalizedString", "token", "anyURI"]);
}

#[test]
fn a_mismatch_names_its_field() {
    let declared = fields("N = 'int'\n'Who?' = { Phone = ['int'] }");
    assert_eq!(read(&declared, &operation("<Who i:nil='true'/><N>1<!-- -->2</N>")), Ok(json!({"N": 12})));
    for (children, cause) in [
        ("", "N is missing"),
        ("<N i:nil='1'/>", "N is missing"),
        ("<N>1</N><N>1</N>", "N is given more than once"),
        ("<N><N>1</N></N>", "N must be of type int"),
        ("<n>1</n>", "n is not one of the fields here: [N, Who]"),
        ("<Who>Ada</Who>", "Who must hold fields"),
        ("<Who><Phone>1</Phone><Phone>x</Phone></Who>", "Who.Phone[1] must be of type int"),
    ] {
        let error = read(&declared, &operation(children)).unwrap_err();
        assert!(error.starts_with(cause), "{error}");
    }
}

#[test]
fn output_has_the_declared_order_and_nothing_else() {
    let declared = fields("Z = 'int'\nA = ['decimal']\nM = 'string?'\nB = { C = 'string?' }");
    let element = |data| declared.element("R", "urn:a&b", &data).map_err(|bad| bad.to_string());
    assert_eq!(
        element(json!({"A": 1e21, "B": "", "M": "\0<", "Z": "7", "secret": 1})).unwrap(),
        "<R xmlns=\"urn:a&amp;b\"><Z>7</Z><A>1000000000000000000000</A><M>\u{fffd}&lt;</M><B></B></R>"
    );
    assert_eq!(element(json!([])).unwrap_err(), "Z is missing");
    assert!(element(json!({"Z": 1.5})).unwrap_err().starts_with("Z must be of type int"));
}

#[test]
fn data_is_the_children_of_the_payload() {
    for (body, data) in
        [("<a:Op xmlns:a='u'><a:N>1</a:N></a:Op>", json!({"N": "1"})), ("<Op/>", json!({})), ("", json!({}))]
    {
        assert_eq!(Version::V12.message(body).data(), Ok(Some(&data)));
    }
}

fn mtom(includes: usize, attachment: &[u8]) -> Message {
    let include = "<File><x:Include xmlns:x='http://www.w3.org/2004/08/xop/include' href='cid:a%40b'/></File>";
    let envelope = Version::V12.envelope(None, &format!("<Op><N>1</N>{}</Op>", include.repeat(includes)));
    let root = format!(
        "\r\n--uuid:1\r\ncontent-type: application/xop+xml; charset=UTF-8; type=\"a/b; action=\\\"c\\\"\"\r\n\
         Content-ID: <root>\r\n\r\n{envelope}\r\n--uuid:1--\r\n"
    );
    let content_type = r#"Multipart/Related; start-info="a/b; start=\"c\""; start="<root>"; Boundary="uuid:1""#;
    Message::typed(content_type, [b"\r\n--uuid:1\r\nContent-ID: <a@b>\r\n\r\n", attachment, root.as_bytes()].concat())
}

#[test]
fn mtom_is_read_from_its_root_part() {
    let declared = fields("N = 'int'\nFile = ['base64Binary']");
    let message = mtom(1, b"\xff\r\n--uuid\0");
    assert_eq!(message.data().unwrap().unwrap()["N"], "1");
    assert_eq!(read(&declared, &message), Ok(json!({"N": 1, "File": ["/w0KLS11dWlkAA=="]})));
    for end in 1..message.body.len() - 2 {
        assert!(Message::new(message.headers.clone(), message.body.bytes().slice(..end)).data().is_err(), "{end}");
    }
    assert!(read(&declared, &mtom(40, &[0; 1 << 20])).unwrap_err().contains("too many times"));
}

#[test]
fn a_fault_keeps_its_meaning_in_either_version() {
    for (written, in_11, in_12, transient) in [
        ("Receiver.Busy.Very", "Server.Busy.Very", "Receiver.Busy.Very", [true, true]),
        ("soap:Client", "Client", "Sender", [false, false]),
        ("ServerFarm", "ServerFarm", "Receiver.ServerFarm", [false, true]),
    ] {
        let fault = Fault::new(written.to_owned().try_into().unwrap(), "a < b");
        for (version, code, transient) in [(Version::V11, in_11, transient[0]), (Version::V12, in_12, transient[1])] {
            let found = Fault::find(&fault.reply(version, "urn:x", Some("7")).message).unwrap();
            assert_eq!(json!(found), json!({"code": code, "reason": "a < b", "detail": {"QueueItemID": "7"}}));
            assert_eq!(found.code.is_transient(), transient);
        }
    }
}

#[test]
fn only_the_envelopes_own_fault_is_one() {
    let fault = Fault::server("no").reply(Version::V11, "urn:x", None).message.body.bytes().clone();
    assert!(Fault::find(&Message::typed("text/plain", fault)).is_some());
    for message in [
        Version::V11.message("<Fault xmlns='urn:geology'><faultcode>Server</faultcode></Fault>"),
        Version::V11.message("<Log><soap:Fault/></Log>"),
        Message::typed("text/html", "<p>Fault<br></p>"),
        Message::json(&json!({"Fault": 1})),
    ] {
        assert_eq!(Fault::find(&message), None);
    }
}

#[test]
fn only_a_header_for_this_node_is_mandatory() {
    for (version, attributes, mandatory) in [
        (Version::V11, "soap:mustUnderstand='1'", true),
        (Version::V11, "soap:mustUnderstand='0'", false),
        (Version::V11, "soap:mustUnderstand='1' soap:actor='urn:gateway'", false),
        (
            Version::V12,
            "soap:mustUnderstand='true' soap:role='http://www.w3.org/2003/05/soap-envelope/role/next'",
            true,
        ),
    ] {
        let message = Message::typed("text/xml", version.envelope(Some(&format!("<Tx {attributes}/>")), "<Op/>"));
        let source = Source::of(&message).unwrap();
        assert_eq!(source.envelope().unwrap().mandatory_header(), mandatory.then_some("Tx"), "{attributes}");
    }
}

proptest! {
    #[test]
    fn what_is_written_reads_back(
        text in "[ -~é日\r\n\t]{0,12}",
        rows in prop::collection::vec((any::<i64>(), any::<bool>(), -999_999_999_999_999i64..1_000_000_000_000_000), 0..3),
    ) {
        let declared = fields("Text = 'string'\nRow = [{ N = 'long', B = 'boolean', Amount = 'decimal' }]");
        let row = |(n, b, cents): &(i64, bool, i64)| json!({"N": n, "B": b, "Amount": *cents as f64 / 100.0});
        let data = json!({"Text": text, "Row": rows.iter().map(row).collect::<Value>()});
        let message = Version::V12.message(&declared.element("Op", "urn:x", &data).unwrap());
        prop_assert_eq!(read(&declared, &message), Ok(data));
    }

    #[test]
    fn any_backends_fault_can_be_passed_on(code in "[a-zA-Z0-9.: é×-]{0,12}", reason: String) {
        let body = format!("<soap:Fault><faultcode>{code}</faultcode></soap:Fault>");
        let fault = Fault { reason, ..Fault::find(&Version::V11.message(&body)).unwrap() };
        for version in [Version::V11, Version::V12] {
            prop_assert!(Fault::find(&fault.reply(version, "urn:x", None).message).is_some());
        }
    }
}

#[test]
fn an_empty_or_nil_optional_element_is_absent_in_and_out() {
    let declared =
        fields("N = 'int?'\nD = 'date?'\nS = 'string?'\nT = 'string?'\nL = ['int']\n'Who?' = { Id = 'int' }");
    let message = operation("<N/><D> </D><S/><T i:nil='true'/><L>1</L><L/><L i:nil='1'/><Who/>");
    assert_eq!(read(&declared, &message), Ok(json!({"S": "", "L": [1]})));
    let Ok(Some(crate::model::Data { root: crate::model::Root::Xml(result), .. })) = message.data_as_parsed() else {
        panic!()
    };
    assert_eq!(declared.element("R", "urn:x", result).unwrap(), r#"<R xmlns="urn:x"><S></S><L>1</L></R>"#);
}

#[test]
fn a_fault_is_found_despite_stray_characters() {
    let fault = Version::V11
        .envelope(None, "<soap:Fault><faultcode>soap:Client</faultcode><faultstring>no$</faultstring></soap:Fault>");
    for (before, inside, after) in [
        ("\r\n \u{feff}\u{feff}", "", "\0\0"),
        ("<br /><b>Notice</b>: undefined index", "", "<!-- 3 ms --><br>"),
        ("", "\u{1b}&#x0;&nbsp; R&D", "1"),
    ] {
        let found = Fault::find(&Message::typed("text/xml", [before, &fault.replace('$', inside), after].concat()));
        assert!(found.is_some_and(|fault| fault.reason.starts_with("no")), "{before:?}");
    }
    let quoted = format!("<Log>{}</Log>", fault.split_once("?>").unwrap().1);
    assert_eq!(Fault::find(&Message::typed("text/xml", quoted)), None);
}
