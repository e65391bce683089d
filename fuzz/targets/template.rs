//! The first line is a template, and the rest is a caller's text. Any template compiles or is refused, and the text
//! stays text wherever it lands.

#![no_main]

use std::sync::LazyLock;

use raincheck_fuzz::expr::{Escape, Scope, Template};
use raincheck_fuzz::model::{ItemId, Message, Request, xml};
use serde_json::{Value, json};

static KNOWN: LazyLock<[Template; 3]> = LazyLock::new(|| {
    [
        r#"["{{ request.data.t }}", {{ request.data.t }}]"#,
        "<a><![CDATA[{{ request.data.t }}]]></a>",
        "{{ request.data.t }}",
    ]
    .map(|source| source.to_owned().try_into().expect("a valid template"))
});

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (source, text) = input.split_once('\n').unwrap_or((input, ""));
    let request = Request { message: Message::json(&json!({ "t": text })), ..Request::default() };
    let scope = Scope::new(&request, ItemId { seq: 1, secret: [0; 12] });
    if let Ok(template) = Template::try_from(source.to_owned()) {
        for escape in [Escape::Path, Escape::Header, template.looks_like()] {
            _ = template.render("body", escape, &scope);
        }
    }

    let [in_json, in_xml, alone] = &*KNOWN;
    let render = |template: &Template, escape| template.render("body", escape, &scope);
    let filled = render(in_json, Escape::Json).expect("JSON holds any text");
    assert_eq!(serde_json::from_str::<Value>(&filled).expect("JSON"), json!([text, text]));
    if let Ok(filled) = render(in_xml, Escape::Xml) {
        assert_eq!(xml::text(xml::parse(&filled).expect("XML").root_element()), text);
    }
    assert!(render(alone, Escape::Header).is_ok_and(|value| http::HeaderValue::from_bytes(value.as_bytes()).is_ok()));
    assert!(!render(alone, Escape::Path).is_ok_and(|path| path.contains(['/', '?', '#']) || path == ".."));
});
