//! Takes messages' bytes out of the frames from a broker, before the library sees them.
//!
//! The library would decode every section of a message, recursing with no limit, and has no way to ask for the bytes
//! instead. One deeply nested annotation would overflow the stack, and again at each redelivery. So it is left to run
//! the link with empty messages, and [`super::read`] decodes the real ones.

use std::io;

use bytes::{Bytes, BytesMut};
use fe2o3_amqp::connection::DEFAULT_MAX_FRAME_SIZE;
use fe2o3_amqp::types::definitions::DeliveryNumber;
use fe2o3_amqp::types::performatives::{Performative, Transfer};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::codec::Decoder;

use super::value::Encoded;

/// The length of a frame's header, and of the protocol's own (AMQP 1.0, part 2, sections 2.2 and 2.3).
const HEADER: usize = 8;
const READ_SIZE: usize = 64 << 10;

/// For a connection with at most one receiving link, so that one message ends before the next begins.
#[derive(Debug)]
pub struct Tap {
    delivery: Option<DeliveryNumber>,
    so_far: Vec<u8>,
    whole: UnboundedSender<(Option<DeliveryNumber>, Bytes)>,
}

/// The link's credit is what bounds it.
pub struct Tapped(UnboundedReceiver<(Option<DeliveryNumber>, Bytes)>);

impl Tapped {
    /// A message is here by the time that the library gives its delivery.
    pub fn take(&mut self, delivery: DeliveryNumber) -> Option<Bytes> {
        std::iter::from_fn(|| self.0.try_recv().ok()).find(|(id, _)| *id == Some(delivery)).map(|(_, bytes)| bytes)
    }
}

impl Tap {
    pub fn new() -> (Self, Tapped) {
        let (whole, tapped) = unbounded_channel();
        (Self { delivery: None, so_far: Vec::new(), whole }, Tapped(tapped))
    }

    /// Gives the length of the frame without its part of a message.
    fn drain(&mut self, frame: &[u8]) -> Option<usize> {
        let body = frame.get(4 * usize::from(*frame.get(4)?)..)?;
        let mut payload = body;
        // A heartbeat has no body.
        if !body.is_empty() {
            Encoded::next(&mut payload)?;
            if let Performative::Transfer(transfer) = serde_amqp::from_slice(body).ok()? {
                self.keep(&transfer, payload);
            }
        }
        Some(frame.len() - payload.len())
    }

    fn keep(&mut self, transfer: &Transfer, payload: &[u8]) {
        self.delivery = self.delivery.or(transfer.delivery_id);
        self.so_far.extend_from_slice(payload);
        if transfer.aborted || !transfer.more {
            let message = (self.delivery.take(), std::mem::take(&mut self.so_far).into());
            if !transfer.aborted {
                _ = self.whole.send(message);
            }
        }
    }
}

impl Decoder for Tap {
    type Item = BytesMut;
    type Error = io::Error;

    fn decode(&mut self, bytes: &mut BytesMut) -> io::Result<Option<BytesMut>> {
        let malformed = || io::Error::new(io::ErrorKind::InvalidData, "a frame is malformed");
        let length = match bytes.first_chunk() {
            Some(b"AMQP") => return Ok((bytes.len() >= HEADER).then(|| bytes.split_to(HEADER))),
            Some(length) if u32::from_be_bytes(*length) > DEFAULT_MAX_FRAME_SIZE => return Err(malformed()),
            Some(length) => u32::from_be_bytes(*length) as usize,
            None => HEADER,
        };
        if bytes.len() < length {
            bytes.reserve(length.max(READ_SIZE));
            return Ok(None);
        }
        let mut frame = bytes.split_to(length);
        let length = self.drain(&frame).ok_or_else(malformed)?;
        frame.truncate(length);
        frame[..4].copy_from_slice(&(length as u32).to_be_bytes());
        Ok(Some(frame))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEARTBEAT: &[u8] = &[0, 0, 0, 8, 2, 0, 0, 0];

    fn transfer(id: Option<u8>, more: bool, aborted: bool, payload: &str) -> Vec<u8> {
        let (null, flag) = (0x40, |is_set| if is_set { 0x41 } else { 0x42 });
        let id = id.map_or(vec![null], |id| vec![0x52, id]);
        let fields = [&[0x43], &id[..], &[null, null, null, flag(more), null, null, null, flag(aborted)]].concat();
        let body = [&[0, 0x53, 0x14, 0xc0, fields.len() as u8 + 1, 10], &fields[..], payload.as_bytes()].concat();
        [&[0, 0, 0, (HEADER + body.len()) as u8, 2, 0, 0, 0], &body[..]].concat()
    }

    fn stream(payload: impl Fn(&'static str) -> &'static str) -> Vec<u8> {
        [
            b"AMQP\0\x01\0\0".to_vec(),
            transfer(Some(1), true, false, payload("in ")),
            HEARTBEAT.to_vec(),
            transfer(None, true, false, payload("parts")),
            transfer(None, false, false, ""),
            transfer(Some(2), true, false, payload("given up")),
            transfer(None, true, true, ""),
            transfer(Some(3), false, false, payload("whole")),
        ]
        .concat()
    }

    #[test]
    fn messages_are_taken_out_and_all_else_passes_however_the_bytes_come() {
        for piece in [1, 7, 1000] {
            let ((mut tap, mut tapped), mut bytes, mut passed) = (Tap::new(), BytesMut::new(), Vec::new());
            for piece in stream(|payload| payload).chunks(piece) {
                bytes.extend(piece);
                passed.extend(std::iter::from_fn(|| tap.decode(&mut bytes).unwrap()).flatten());
            }
            assert_eq!(passed, stream(|_| ""));
            assert_eq!([1, 3, 2].map(|id| tapped.take(id)), [Some("in parts".into()), Some("whole".into()), None]);
        }
    }

    #[test]
    fn a_frame_that_cannot_be_one_is_an_error() {
        for frame in [&b"HTTP/1.1 400"[..], &[0, 0, 0, 0], &[0, 0, 0, 8, 9, 0, 0, 0], &[0, 0, 0, 9, 2, 0, 0, 0, 0]] {
            assert!(Tap::new().0.decode(&mut frame.into()).is_err(), "{frame:?}");
        }
    }
}
