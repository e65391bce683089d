//! Reading only what an expression needs gives what parsing and converting the whole body would.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{Expr, Scope};
use crate::model::{Journal, Message, Minter, Request};

const SCALARS: &[&str] = &[
    "null",
    "true",
    "0",
    "-0",
    "1",
    "-7",
    "2.50",
    "1e3",
    "18446744073709551615",
    "18446744073709551616",
    r#""""#,
    r#""x""#,
    r#""é\n\ud83d\ude00""#,
];

/// What a parser that merely skipped an unread value might let by.
const FLAWS: &[&str] = &["", ",", "]", "}", "\"", "\\", "\\ud800", "\\x", "\n", "e999", "0", "tru", " "];

/// `$` is a list, or something else in a list's place.
const EXPRESSIONS: &[&str] = &[
    "request.data",
    "request.data.a.b",
    "[request.data.?a.b.orValue(0), has(request.data.b.a)]",
    "size($)",
    "$.size() + size($[0].l)",
    "$[0].a",
    "$[?1].?a.b.orValue('none')",
    "[$[0].a, $]",
    "$.map(e, 1)",
    "$.map(e, e.a)",
    "$.map(e, e['a'].b)",
    "$.map(e, e.?a.orValue(request.data.b))",
    "$.map(e, has(e.a), [e.a, e.?b.?a.orValue(1)])",
    "$.filter(e, e.a == 1)",
    "$.exists(e, e.a > 0) || $.all(e, has(e.b))",
    "$.exists_one(e, 'a' in e)",
    "$.map(e, e.l.map(e, e.a))",
    "$.map(e, e.l.map(f, [e.?b.orValue(0), size(f)]))",
    "$.map(e, [{'a': 5}].map(e, e.a))",
    "$.map(request, request.a)",
    "$.map(e, cel.bind(f, e.a, f.b))",
    "$.map(e, (has(e.a) ? e : {'b': 0}).b)",
    "$.transformList(i, e, [i, e.a])",
    "$.sortBy(e, e.a)",
];

/// Names repeat, and one is escaped. An object under `l` has one name, since a loop takes a map's in any order.
fn json_text() -> impl Strategy<Value = String> {
    let value = select(SCALARS).prop_map(str::to_owned).prop_recursive(
        4,
        48,
        4,
        |inner| prop_oneof![1 => list_of(inner.clone()), 4 => object_of(inner)],
    );
    prop_oneof![1 => value.clone(), 8 => object_of(value.boxed())]
}

fn list_of(inner: BoxedStrategy<String>) -> impl Strategy<Value = String> {
    prop::collection::vec(inner, 0..4).prop_map(|elements| format!("[{}]", elements.join(",")))
}

fn object_of(inner: BoxedStrategy<String>) -> impl Strategy<Value = String> {
    let listed = prop_oneof![
        6 => list_of(inner.clone()),
        1 => select(SCALARS).prop_map(str::to_owned),
        1 => inner.clone().prop_map(|value| format!(r#"{{"a":{value}}}"#)),
    ];
    let field = prop_oneof![(select(&["a", "b", "\\u0061", "c"][..]), inner), (Just("l"), listed)];
    let field = field.prop_map(|(name, value)| format!(r#""{name}": {value}"#));
    prop::collection::vec(field, 0..5).prop_map(|fields| format!("{{{}}}", fields.join(",")))
}

/// As a value and as a condition, with only the causes of failures.
fn outcome(source: &str, message: &Message) -> (Result<Value, String>, Result<bool, String>) {
    let expr = Expr::try_from(source.to_owned()).unwrap();
    let request = Request { message: message.clone(), ..Request::default() };
    let scope = Scope::new(&request, Minter::new(0, 0).mint(0));
    // A missing field is named by its path, which depends on how the expression is written.
    let cause =
        |error: super::ExprError| if error.cause.starts_with("there is no ") { "missing".into() } else { error.cause };
    (expr.value("set", &scope).map_err(cause), expr.holds("when", &scope).map_err(cause))
}

/// All of a body is read exactly if a strict parser reads it. A flaw is met only by a reader of the part that has it.
fn assert_parsed_plainly(text: &str) {
    let message = Message::typed("application/json", text.to_owned());
    let plain = serde_json::from_str::<Value>(text).ok().filter(|_| !text.trim().is_empty());
    // As text, so that the order of names counts.
    assert_eq!(message.data().ok().flatten().map(Value::to_string), plain.as_ref().map(Value::to_string), "{text}");
    assert_eq!(outcome("request.data", &message).0.ok(), plain, "{text}");
    assert!(plain.is_none() || outcome("has(request.data.unread)", &message).1 == Ok(false), "{text}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_body_gives_the_same_data_or_the_same_error(mut text in json_text(), at: Index, flaw in select(FLAWS)) {
        assert_parsed_plainly(&text);
        text.insert_str(text.floor_char_boundary(at.index(text.len() + 1)), flaw);
        assert_parsed_plainly(&text);
    }

    #[test]
    fn an_expression_gives_the_same_value_or_the_same_error(text in json_text()) {
        let flat = Message::typed("application/json", text.clone());
        let mut tree = Message::default();
        tree.set_data(serde_json::from_str(&text).unwrap());
        for source in EXPRESSIONS {
            // Whatever else an expression reads whole is converted whole.
            let plain = outcome(&format!("cel.bind(all, request.data, {})", source.replace('$', "request.data.l")), &tree);
            for message in [&flat, &tree] {
                prop_assert_eq!(&outcome(&source.replace('$', "request.data.l"), message), &plain, "{}", source);
            }
        }
    }
}

#[test]
fn a_flaw_stops_only_a_reader_of_the_value_that_has_it() {
    let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
    let flaws: [&[u8]; 8] =
        [br#""\ud83d""#, b"\"a\nb\"", b"\"\xe9\"", b"NaN", b"007", b"[1,]", b"{a: 1}", deep.as_bytes()];
    for flaw in flaws {
        let message = Message::typed("application/json", [br#"{"note": "#, flaw, br#", "loan": 7}"#].concat());
        assert_eq!(outcome("request.data.loan == 7 && has(request.data.note)", &message).1, Ok(true));
        for reader in ["request.data.note", "request.data"] {
            assert!(outcome(reader, &message).0.unwrap_err().starts_with("the body "), "{message:?}");
        }
    }
}

/// To `serde_json`'s own tree this name means that the string is more JSON, which no limit would have counted.
#[test]
fn no_name_is_special() {
    let data = json!({"$serde_json::private::RawValue": "[1]", "a": {"$serde_json::private::Number": "1"}});
    assert_eq!(Message::json(&data).data(), Ok(Some(&data)));
    let long: Value = "89445001021983048261.10".parse().unwrap();
    let clipboard = json!({"kept": data, "others": [null, true, -1, 1.5, u64::MAX, long]}).as_object().unwrap().clone();
    let stored = rmp_serde::to_vec(&Journal { clipboard: clipboard.clone(), ..Journal::default() }).unwrap();
    assert_eq!(rmp_serde::from_slice::<Journal>(&stored).unwrap().clipboard, clipboard);
}
