//! Any line from a worker is refused, or becomes a reply that can be sent.

#![no_main]

use raincheck_fuzz::expr::reply_document;
use raincheck_fuzz::protocol::answer;

const MAX_BODY: usize = 256;

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    if let Ok((reply, _)) = answer(line, MAX_BODY) {
        assert!((200..600).contains(&reply.status.as_u16()) && reply.message.body.len() <= MAX_BODY);
        assert!(["content-length", "transfer-encoding"].iter().all(|name| !reply.message.headers.contains_key(*name)));
        reply_document(&reply);
    }
});
