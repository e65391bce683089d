//! Message and correlation IDs as text.
//!
//! An ID has one of four types, and a sender knows its reply only if the type comes back too. So one that is not a
//! plain string is written with a prefix, in the manner of AMQP's mapping to JMS.

use fe2o3_amqp::types::messaging::MessageId;
use percent_encoding::percent_decode_str;

use super::value::{escaped, uuid_text};

const TYPED: &str = "ID:AMQP_";

pub fn to_text(id: &MessageId) -> String {
    match id {
        MessageId::Ulong(number) => format!("{TYPED}ULONG:{number}"),
        MessageId::Uuid(uuid) => format!("{TYPED}UUID:{}", uuid_text(uuid.as_ref())),
        MessageId::Binary(bytes) => format!("{TYPED}BINARY:{}", hex::encode_upper(bytes)),
        MessageId::String(text) if text.starts_with(TYPED) || text.contains(char::is_control) => {
            format!("{TYPED}STRING:{}", escaped(text))
        }
        MessageId::String(text) => text.clone(),
    }
}

pub fn from_text(text: &str) -> MessageId {
    let typed = || match text.strip_prefix(TYPED)?.split_once(':')? {
        ("ULONG", number) => Some(MessageId::Ulong(number.parse().ok()?)),
        ("UUID", uuid) => Some(MessageId::Uuid(hex::decode(uuid.replace('-', "")).ok()?[..].try_into().ok()?)),
        ("BINARY", bytes) => Some(MessageId::Binary(hex::decode(bytes).ok()?.into())),
        ("STRING", text) => Some(MessageId::String(percent_decode_str(text).decode_utf8().ok()?.into_owned())),
        _ => None,
    };
    typed().unwrap_or_else(|| MessageId::String(text.to_owned()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_id_comes_back_from_a_header_as_it_was(
            number: u64,
            bytes: [u8; 16],
            text in "(ID:AMQP_)?(ULONG:|STRING:)?[0-9a%é\\x00\\n ]{0,6}",
        ) {
            let binary = MessageId::Binary(bytes.to_vec().into());
            for id in [MessageId::Ulong(number), MessageId::Uuid(bytes.into()), binary, MessageId::String(text)] {
                assert!(http::HeaderValue::from_bytes(to_text(&id).as_bytes()).is_ok());
                assert_eq!(from_text(&to_text(&id)), id);
            }
        }
    }
}
