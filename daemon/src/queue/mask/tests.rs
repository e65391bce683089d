use super::*;

#[test]
fn an_echo_is_hidden_in_any_charset_and_does_not_uncover_a_named_field() {
    let sent = [("x-token", "whisper22"), ("x-auth-type", "motdepasse")];
    let sent = sent.map(|(name, value)| (name.parse().unwrap(), HeaderValue::from_static(value))).into_iter().collect();
    let body = b"{\"motdepasse\": \"swordfish\", \"caf\xe9\": [\"whisper22\", \"whisper22\"]}";
    for (content_type, names) in [
        ("application/json; charset=latin1", &["motdepasse".to_owned()][..]),
        ("application/json; charset=latin1", &[]),
        ("application/json", &[]),
    ] {
        let reply = Reply::new(http::StatusCode::OK, Message::typed(content_type, &body[..]));
        let shown = Mask { names, hides_key: false }
            .result(&reply, &Sent { request: &sent, connectors: &[] }.echoes(&mut reply.clone()));
        let shown = str::from_utf8(&shown.body).unwrap();
        assert!(shown.contains("caf") && !shown.contains("whisper"), "{shown}");
        assert_eq!(shown.contains("swordfish"), names.is_empty(), "{shown}");
    }
}

#[test]
fn named_fields_are_hidden_at_any_depth_and_the_rest_is_untouched() {
    let names = ["ssn".to_owned()];
    for (text, shown) in [
        (
            r#"{"n": 1.10, "a": [{"SSN" : {"x": "}"}}], "b": "ssn"}"#,
            r#"{"n": 1.10, "a": [{"SSN" : "***"}], "b": "ssn"}"#,
        ),
        (r#"{"\u0073sn": 12, "ssn": "12"#, r#"{"\u0073sn": "***", "ssn": "***""#),
        ("<a ssn='1'><p:ssn>2<b/></p:ssn><c>3</c><ssn>4", "<a ssn='***'><p:ssn>***</p:ssn><c>3</c><ssn>***"),
        ("a=1&%73sn=2&b=3", "a=1&%73sn=***&b=3"),
        ("the SSN is 12", "***"),
        ("[ERROR] bad ssn 12", "***"),
        ("all is well", "all is well"),
        (r#"{"payload": "{\"a\": {\"S_S_N\": 1}}", "next": "/a?pin=1"}"#, r#"{"payload": "***", "next": "***"}"#),
        (
            r#"[{"value": 1, "name": "ssn"}, {"name": "a", "value": 2}]"#,
            r#"[{"value": "***", "name": "ssn"}, {"name": "a", "value": 2}]"#,
        ),
        (
            "<a><f name='ssn'>1</f><f key='PIN' value='2'/></a>",
            "<a><f name='ssn'>***</f><f key='PIN' value='***'/></a>",
        ),
        ("<a><b>&lt;ssn>1&lt;/ssn></b><c><![CDATA[{\"ssn\":1}]]></c></a>", "<a><b>***</b><c>***</c></a>"),
        (r#"{"field": "ssn", "rejectedValue": 1}"#, r#"{"field": "ssn", "rejectedValue": "***"}"#),
        (r#"{"loc": ["body", "pin"], "input": "1"}"#, r#"{"loc": ["body", "pin"], "input": "***"}"#),
        (r#"[{"path": "/password", "value": "a"}]"#, r#"[{"path": "/password", "value": "***"}]"#),
        (r#"{"query": "{login(password: \"a\")}"}"#, r#"{"query": "***"}"#),
        ("<a><ssn value='1'/><b value='2'/></a>", "<a><ssn value='***'/><b value='2'/></a>"),
        ("user%5Bssn%5D=1&payload=%7B%22cvv%22%3A1%7D&b=2", "user%5Bssn%5D=***&payload=***&b=2"),
        ("{'newPassword': 'a b', 'n': NaN}", "{'newPassword': '***', 'n': NaN}"),
        ("<html><hr>The token has expired & gone</html>", "<html><hr>The token has expired & gone</html>"),
    ] {
        assert_eq!(Mask { names: &names, hides_key: false }.text(text), shown);
    }
}

const USUAL: Mask<'static> = Mask { names: &[], hides_key: false };

#[test]
fn a_multipart_form_is_masked_around_its_files() {
    let body = |pin: &str| {
        let part = |name: &str, value: &[u8]| {
            [format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n").as_bytes(), value, b"\r\n"]
                .concat()
        };
        let json = format!(r#"{{"pin":"{pin}"}}"#);
        [part("pin", pin.as_bytes()), part("scan", b"\xff\0"), part("more", json.as_bytes()), b"--b--".into()].concat()
    };
    let old = Message::typed("multipart/form-data; boundary=b", body("4711"));
    assert_eq!(USUAL.message(&old).body[..], body("***"));
    assert_eq!(USUAL.edited(&old, body("***").into()).unwrap(), body("4711"));
    // With `redact`, the file is hidden too.
    let strict = Mask { names: &["ssn".to_owned()], hides_key: false };
    let edited = [&strict.message(&old).body[..], b"\r\nmore"].concat();
    assert_eq!(strict.edited(&old, edited.into()).unwrap(), [&body("4711")[..], b"\r\nmore"].concat());
}

#[test]
fn an_edit_keeps_each_real_value_or_is_refused() {
    let people = r#"[{"n": "ann", "pin": 1}, {"n": "bob", "pin": "2"}]"#;
    for (old, edited, stored) in [
        (r#"{"a": 1, "pin": 12}"#, r#"{"PIN":"***","a":2}"#, Some(r#"{"PIN":12,"a":2}"#)),
        (r#"{"pin": 12}"#, r#"{"pin": 13}"#, Some(r#"{"pin": 13}"#)),
        (r#"{"pin": 12, "stars": "***"}"#, r#"{"stars": "***", "pin": "***"}"#, Some(r#"{"stars": "***", "pin": 12}"#)),
        (r#"{"pin": 12}"#, r#"{"code": "***"}"#, None),
        (r#"{"pin": 12}"#, r#"{"pin": "*** "}"#, None),
        (r#"{"a": 1}"#, r#"{"a": "***"}"#, Some(r#"{"a": "***"}"#)),
        (
            people,
            r#"[{"n":"anna","pin":"***"},{"n":"bob","pin":"***"}]"#,
            Some(r#"[{"n":"anna","pin":1},{"n":"bob","pin":"2"}]"#),
        ),
        (
            people,
            r#"[{"pin":"***","n":"bob"},{"pin":"***","n":"ann"}]"#,
            Some(r#"[{"pin":"2","n":"bob"},{"pin":1,"n":"ann"}]"#),
        ),
        (people, r#"[{"n":"bob","pin":"***"}]"#, Some(r#"[{"n":"bob","pin":"2"}]"#)),
        (people, r#"[{"n":"robert","pin":"***"}]"#, None),
        (people, r#"[{"n":"bob","x":1,"pin":"***"},{"n":"ann","x":1,"pin":"***"}]"#, None),
        (people, r#"[{"n":"bob","pin":"***"},{"n":"bob","pin":"***"}]"#, None),
        ("n=a&pin=1&n=b&pin=2", "n=b&pin=***&n=a&pin=***", None),
        ("n=a&pin=1&n=b&pin=2", "n=a&pin=***&n=c&pin=***", Some("n=a&pin=1&n=c&pin=2")),
        (
            "<r><p><n>a</n><pin>1</pin></p><p><n>b</n><pin>2</pin></p></r>",
            "<r><p><n>b</n><pin>***</pin></p></r>",
            Some("<r><p><n>b</n><pin>2</pin></p></r>"),
        ),
        ("a=1&pin=%31", "a=2&pin=%2a%2a%2a", Some("a=2&pin=%31")),
    ] {
        let given = USUAL.edited(&Message::typed("text/plain", old), edited.into());
        assert_eq!(given.ok(), stored.map(Bytes::from), "{edited}");
    }
}

#[test]
fn an_edit_is_stored_in_the_requests_charset_and_compression() {
    use std::io::Read;
    let mut gzipped = Vec::new();
    flate2::read::GzEncoder::new(&b"{\"pin\": \"\xe9\", \"town\": \"K\xf6ln\"}"[..], Default::default())
        .read_to_end(&mut gzipped)
        .unwrap();
    let mut old = Message::typed("application/json; charset=latin1", gzipped);
    old.headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    let shown = USUAL.message(&old).text().unwrap().replace("Köln", "Zürich");
    let stored = Message::new(old.headers.clone(), USUAL.edited(&old, shown.into()).unwrap());
    assert_eq!(stored.text().unwrap(), r#"{"pin": "é", "town": "Zürich"}"#);
}

proptest::proptest! {
    #[test]
    fn any_text_can_be_masked_and_an_unchanged_copy_restores_it(
        text in r#"([{}\[\]<>/"':=&, \\é]|pin|ssn|value|name|<!\[CDATA\[|\*\*\*|1){0,24}"#,
    ) {
        let (names, old) = (["ssn".to_owned()], Message::typed("text/plain", text.clone()));
        for mask in [USUAL, Mask { names: &names, hides_key: false }] {
            assert_eq!(mask.edited(&old, mask.message(&old).body.bytes().clone()).unwrap(), text);
            _ = mask.edited(&old, [&mask.message(&old).body[..], b"1"].concat().into());
        }
    }
}
