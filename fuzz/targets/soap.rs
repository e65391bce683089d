//! Any body is read or refused, and typed data survives being written and read again.

#![no_main]

use std::sync::LazyLock;

use raincheck_fuzz::model::soap::{Fault, Fields, Source, Version};
use raincheck_fuzz::model::{Message, xml};
use serde_json::Value;

static FIELDS: LazyLock<Fields> = LazyLock::new(|| {
    let declared = "S = 'string?'\nT = 'token?'\nI = ['int']\nU = 'unsignedLong?'\nD = 'decimal?'\nF = 'double?'
        B = 'boolean?'\nW = 'dateTime?'\nP = 'duration?'\nX = 'base64Binary?'\n'N?' = { L = ['string'] }";
    toml::from_str(declared).expect("valid fields")
});

fn typed(message: &Message) -> Option<Value> {
    let source = Source::of(message).ok()?;
    let envelope = source.envelope().ok()?;
    _ = envelope.mandatory_header();
    envelope.typed(&FIELDS).ok()
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let content_type = match body.starts_with(b"--") {
        true => r#"multipart/related; type="application/xop+xml"; boundary=b"#,
        false => "text/xml",
    };
    let message = Message::typed(content_type, body.to_vec());
    _ = message.data();
    if let Some(fault) = Fault::find(&message) {
        for version in [Version::V11, Version::V12] {
            let reply = fault.reply(version, "urn:x", Some("id"));
            assert!(xml::parse(&reply.message.text().expect("text")).is_ok(), "{reply:?}");
        }
    }
    if let Some(data) = typed(&message) {
        let element = FIELDS.element("Op", "urn:x", &data).expect("what was read can be written");
        assert_eq!(typed(&Version::V12.message(&element)), Some(data));
    }
});
