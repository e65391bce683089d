//! tarpc's JSON frames, with a length limit that can be raised once the peer is known.

use std::io;
use std::sync::Arc;

use bytes::BytesMut;
use raincheck_common::api::{ControlRequest, ControlResponse, MAX_FRAME};
use tarpc::{ClientMessage, Response};
use tokio_util::codec::{Decoder, Encoder, LengthDelimitedCodec};

use super::access::Access;

/// Only an administrator has bodies to send.
const MAX_UNTRUSTED_FRAME: usize = 256 << 10;

pub struct Frames {
    codec: LengthDelimitedCodec,
    access: Arc<Access>,
}

impl Frames {
    pub fn new(access: Arc<Access>) -> Self {
        Self { codec: LengthDelimitedCodec::new(), access }
    }
}

impl Decoder for Frames {
    type Item = ClientMessage<ControlRequest>;
    type Error = io::Error;

    fn decode(&mut self, bytes: &mut BytesMut) -> io::Result<Option<Self::Item>> {
        self.codec.set_max_frame_length(if self.access.was_administrator() { MAX_FRAME } else { MAX_UNTRUSTED_FRAME });
        Ok(self.codec.decode(bytes)?.map(|frame| serde_json::from_slice(&frame)).transpose()?)
    }
}

impl Encoder<Response<ControlResponse>> for Frames {
    type Error = io::Error;

    fn encode(&mut self, response: Response<ControlResponse>, bytes: &mut BytesMut) -> io::Result<()> {
        self.codec.set_max_frame_length(MAX_FRAME);
        self.codec.encode(bytes::Bytes::from(serde_json::to_vec(&response)?), bytes)
    }
}
