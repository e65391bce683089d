//! Reading a request's body, within its limits.

use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};

use crate::service::Problem;

const SILENCE: Duration = Duration::from_secs(30);

pub fn too_large(limit: usize) -> Problem {
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {limit} bytes"))
}

pub async fn read(mut body: Incoming, limit: usize) -> Result<Bytes, Problem> {
    let announced = usize::try_from(body.size_hint().lower()).ok().filter(|size| *size <= limit);
    let announced = announced.ok_or_else(|| too_large(limit))?;
    // A copy, so that a body that waits does not pin the connection's read buffer.
    let mut bytes = Vec::with_capacity(announced);
    while !body.is_end_stream() {
        let frame = tokio::time::timeout(SILENCE, body.frame()).await;
        match frame.map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body stopped coming"))? {
            None => break,
            Some(Err(cause)) => {
                return Err(Problem::new(StatusCode::BAD_REQUEST, format!("the body is incomplete: {cause}")));
            }
            Some(Ok(frame)) => {
                let data = frame.data_ref().map_or(&[][..], |data| data);
                if bytes.len() + data.len() > limit {
                    return Err(too_large(limit));
                }
                bytes.extend_from_slice(data);
            }
        }
    }
    Ok(bytes.into())
}
