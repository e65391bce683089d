//! A body that is passed on as it arrives.

use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use parking_lot::Mutex;

pub type Frames = UnsyncBoxBody<Bytes, io::Error>;

/// The part of a body that has not been read yet. Clones share it, and only the first to take it gets it.
#[derive(Clone)]
pub struct Stream(Arc<Mutex<Option<Frames>>>);

impl Stream {
    pub fn new(frames: Frames) -> Self {
        Self(Arc::new(Mutex::new(Some(frames))))
    }

    pub fn take(&self) -> Option<Frames> {
        self.0.lock().take()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Stream")
    }
}
