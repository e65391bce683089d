//! As little HTTP/1.1 as the load and the sink need. They share the machine with the daemon, so they must be cheap.

use std::future::pending;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use httparse::{EMPTY_HEADER, Header, Status};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::runtime::{Builder, Handle};

const MOST_HEADERS: usize = 32;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// The one thread that runs both the load and the sink.
pub fn thread() -> &'static Handle {
    static HANDLE: LazyLock<Handle> = LazyLock::new(|| {
        let runtime = Builder::new_current_thread().enable_all().build().expect("a runtime");
        let handle = runtime.handle().clone();
        std::thread::spawn(move || runtime.block_on(pending::<()>()));
        handle
    });
    &HANDLE
}

/// A kept-alive connection on which the two sides take turns.
pub struct Wire {
    stream: Box<dyn Stream>,
    /// The latest message, whole.
    pub message: Vec<u8>,
}

impl Wire {
    pub fn new(stream: impl Stream + 'static) -> Self {
        Self { stream: Box::new(stream), message: Vec::with_capacity(4096) }
    }

    pub async fn send(&mut self, message: &[u8]) -> Result<()> {
        self.stream.write_all(message).await?;
        Ok(self.stream.flush().await?)
    }

    /// Gives its status.
    pub async fn read_reply(&mut self) -> Result<u16> {
        self.read(|bytes| {
            let mut headers = [EMPTY_HEADER; MOST_HEADERS];
            let mut reply = httparse::Response::new(&mut headers);
            let Status::Complete(head) = reply.parse(bytes)? else { return Ok(None) };
            Ok(Some((head + body_length(reply.headers)?, reply.code.unwrap_or_default())))
        })
        .await
    }

    /// Gives what `look` makes of its path and query.
    pub async fn read_request<T>(&mut self, look: impl Fn(&str) -> T) -> Result<T> {
        self.read(|bytes| {
            let mut headers = [EMPTY_HEADER; MOST_HEADERS];
            let mut request = httparse::Request::new(&mut headers);
            let Status::Complete(head) = request.parse(bytes)? else { return Ok(None) };
            Ok(Some((head + body_length(request.headers)?, look(request.path.unwrap_or_default()))))
        })
        .await
    }

    /// `parse` gives the message's whole length, once it has all of the head.
    async fn read<T>(&mut self, parse: impl Fn(&[u8]) -> Result<Option<(usize, T)>>) -> Result<T> {
        self.message.clear();
        let (length, found) = loop {
            self.read_more().await?;
            if let Some(head) = parse(&self.message)? {
                break head;
            }
        };
        while self.message.len() < length {
            self.message.reserve(length - self.message.len());
            self.read_more().await?;
        }
        Ok(found)
    }

    async fn read_more(&mut self) -> Result<()> {
        ensure!(self.stream.read_buf(&mut self.message).await? > 0, "the connection was closed");
        Ok(())
    }
}

fn body_length(headers: &[Header]) -> Result<usize> {
    let named = |name| headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
    ensure!(named("transfer-encoding").is_none(), "the body is chunked");
    named("content-length").map_or(Ok(0), |header| Ok(str::from_utf8(header.value)?.parse()?))
}
