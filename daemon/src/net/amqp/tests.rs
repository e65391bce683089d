use fe2o3_amqp::types::primitives::Value;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::{Value as Json, json};

use super::{Read, read};

const PROPERTIES: u8 = 0x73;
const APPLICATION_PROPERTIES: u8 = 0x74;
const DATA: u8 = 0x75;
const SEQUENCE: u8 = 0x76;
const VALUE: u8 = 0x77;

fn section(kind: u8, value: &[u8]) -> Vec<u8> {
    [&[0, 0x53, kind], value].concat()
}

fn encoded(value: impl Into<Value>) -> Vec<u8> {
    serde_amqp::to_vec(&value.into()).unwrap()
}

fn compound(code: u8, count: u32, inside: &[u8]) -> Vec<u8> {
    [&[code][..], &(inside.len() as u32 + 4).to_be_bytes(), &count.to_be_bytes(), inside].concat()
}

fn map_of(key: &[u8], value: &[u8]) -> Vec<u8> {
    compound(0xd1, 2, &[key, value].concat())
}

fn nested_lists(depth: u32) -> Vec<u8> {
    let head = |inside: u32| [[0xd0].as_slice(), &(inside * 9 + 5).to_be_bytes(), &1u32.to_be_bytes()].concat();
    (0..depth).rev().flat_map(head).chain([0x40]).collect()
}

fn of(sections: &[Vec<u8>]) -> Read {
    read(&sections.concat().into())
}

fn data_of(sections: &[Vec<u8>]) -> Result<Json, String> {
    let Read { message, defect, .. } = of(sections);
    defect.map_or_else(|| Ok(json!(message.data().unwrap())), Err)
}

fn a_map() -> Vec<u8> {
    let list = Value::List(vec![Value::Null, Value::Array(vec![Value::Int(1), Value::Int(300)].into())]);
    let entries = [(Value::from("a"), list), (Value::Long(7), Value::Timestamp(1000.into()))];
    encoded(Value::Map(entries.into_iter().collect()))
}

#[test]
fn typed_bodies_are_json_and_a_body_in_parts_is_joined() {
    assert_eq!(data_of(&[section(VALUE, &a_map())]), Ok(json!({ "a": [null, [1, 300]], "7": "1970-01-01T00:00:01Z" })));
    let lists = [encoded(Value::List(vec![1.into()])), vec![0x45], nested_lists(2)];
    assert_eq!(data_of(&lists.map(|list| section(SEQUENCE, &list))), Ok(json!([1, [null]])));
    let named = [&b"\0\xa3\x10amqp:data:binary"[..], b"\xa0\x022]"].concat();
    assert_eq!(data_of(&[section(DATA, b"\xa0\x03[1,"), named]), Ok(json!([1, 2])));
    assert_eq!(data_of(&[section(VALUE, b"\0\x53\x01\0\xa3\x01x\x41")]), Ok(json!(true)));
    assert_eq!([data_of(&[]), data_of(&[section(VALUE, &[0x40])])], [Ok(Json::Null), Ok(Json::Null)]);
}

#[test]
fn what_is_not_read_may_nest_to_any_depth() {
    let deep = map_of(b"\xa3\x03x-a", &nested_lists(200_000));
    let sections = [section(0x71, &deep), section(0x72, &deep), section(DATA, b"\xa0\x03[1]"), section(0x78, &deep)];
    assert_eq!(data_of(&sections), Ok(json!([1])));
}

#[test]
fn what_is_past_a_limit_is_a_defect() {
    assert!(data_of(&[section(VALUE, &nested_lists(64))]).is_ok());
    let deep = nested_lists(200_000);
    for (kind, value, cause) in [
        (VALUE, nested_lists(65), "nested over 64"),
        (VALUE, deep.clone(), "nested over 64"),
        (SEQUENCE, deep.clone(), "nested over 64"),
        (VALUE, vec![0; 200_000], "not valid"),
        (VALUE, compound(0xf0, u32::MAX, &[0x40]), "over 500000 values"),
        // As text inside text, each such key would be twice as long as the last.
        (VALUE, map_of(&map_of(&[0x41], &[0x41]), &[0x41]), "as a key"),
        (PROPERTIES, deep.clone(), "not valid"),
        (APPLICATION_PROPERTIES, map_of(&encoded("a"), &deep), "a property"),
        (APPLICATION_PROPERTIES, compound(0xd1, 2002, &b"\xa1\x01a\x41".repeat(1001)), "over 1000"),
    ] {
        let defect = of(&[section(kind, &value)]).defect.unwrap();
        assert!(defect.contains(cause), "{cause}: {defect}");
    }
}

#[test]
fn a_body_that_cannot_be_read_is_kept_without_what_a_broker_changes() {
    let bare = [section(PROPERTIES, &compound(0xd0, 1, &encoded("m1"))), section(DATA, b"\xa0\x09short")].concat();
    let read = of(&[section(0x70, &[0x45]), bare.clone()]);
    assert_eq!((read.message.header("amqp-message-id"), &read.message.body[..]), (Some("m1"), &bare[..]));
    assert_eq!(read.defect.unwrap(), "the message is not valid AMQP");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_damaged_message_is_read_or_is_a_defect(damage in prop::collection::vec(any::<(Index, u8)>(), 1..4)) {
        let properties = section(PROPERTIES, &compound(0xd0, 2, &[encoded("m1"), vec![0x40]].concat()));
        let own = section(APPLICATION_PROPERTIES, &map_of(&encoded("a"), &encoded(1.5)));
        let mut bytes = [properties, own, section(VALUE, &a_map())].concat();
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        let Read { message, defect, .. } = read(&bytes.into());
        prop_assert!(defect.is_some() || message.header("content-type").is_none() || message.data().is_ok());
    }
}

#[test]
fn properties_are_sent_on_with_their_names_and_types() {
    use fe2o3_amqp::types::primitives::SimpleValue;
    let given: [(&str, Value); 8] = [
        ("orderType", "rush".into()),
        ("OrderType", 7u16.into()),
        ("isNew", true.into()),
        ("due at", Value::Timestamp(1000.into())),
        ("lines", "a\nb".into()),
        ("nothing", Value::Null),
        ("plain", "text".into()),
        ("tries", 1i32.into()),
    ];
    let map = encoded(Value::Map(given.iter().map(|(name, value)| (Value::from(*name), value.clone())).collect()));
    let received = of(&[section(APPLICATION_PROPERTIES, &map)]).message;
    let mut stored: crate::model::Message = rmp_serde::from_slice(&rmp_serde::to_vec(&received).unwrap()).unwrap();
    stored.headers.insert("tries", "set by a step".parse().unwrap());
    stored.headers.insert(crate::model::header::ITEM, "id".parse().unwrap());
    let sent = super::write(stored, "m", false).unwrap().application_properties.unwrap().0;
    let own = [("tries", "set by a step"), ("raincheck-item", "id"), ("raincheck_item", "id")]
        .map(|(name, text)| (name, text.into()));
    let expected = given[..7]
        .iter()
        .cloned()
        .chain(own)
        .map(|(name, value)| (name.to_owned(), SimpleValue::try_from(value).unwrap()));
    assert_eq!(sent.into_iter().collect::<std::collections::BTreeMap<_, _>>(), expected.collect());
}
