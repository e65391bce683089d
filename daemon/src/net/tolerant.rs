//! The liberties that curl and the usual servers allow on HTTP/1.1, where hyper has no setting for them.

use std::io::{self, IoSlice};
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use percent_encoding::{AsciiSet, percent_encode};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A connection to a backend.
pub struct Tolerant<Io> {
    io: Io,
    state: Arc<State>,
    has_failed_to_write: bool,
}

#[derive(Default)]
pub struct State {
    expects_head: AtomicBool,
    is_writing: AtomicBool,
    will_close: AtomicBool,
}

impl State {
    /// What is read next is the start of a reply.
    pub fn expect_head(&self) {
        self.expects_head.store(true, Relaxed);
    }

    /// Whether it can take another request. After an early reply, some of the last may still be unsent.
    pub fn is_reusable(&self) -> bool {
        !self.is_writing.load(Relaxed) && !self.will_close.load(Relaxed)
    }
}

impl<Io> Tolerant<Io> {
    pub fn new(io: Io, state: Arc<State>) -> Self {
        Self { io, state, has_failed_to_write: false }
    }

    /// A server that refuses a long body replies and closes, so writing fails with the reply still to be read. Writing
    /// then stalls, and reading finds either that reply or the end of the connection.
    fn write<T>(&mut self, write: impl FnOnce(Pin<&mut Io>) -> Poll<io::Result<T>>) -> Poll<io::Result<T>>
    where
        Io: Unpin,
    {
        let written = if self.has_failed_to_write { Poll::Pending } else { write(Pin::new(&mut self.io)) };
        self.has_failed_to_write |= matches!(written, Poll::Ready(Err(_)));
        let written = if self.has_failed_to_write { Poll::Pending } else { written };
        self.state.is_writing.store(written.is_pending(), Relaxed);
        written
    }

    fn repair_status_line(&self, head: &mut [u8]) {
        const OLD: &[u8] = b"HTTP/1.0";
        if head.starts_with(b"HTTP/1.") && head.get(OLD.len()..OLD.len() + 2) == Some(b"  ") {
            // The spaces before the status go after it, where they are part of the reason.
            let spaces = head[OLD.len() + 1..].iter().take_while(|byte| **byte == b' ').count();
            head[OLD.len() + 1..].get_mut(..spaces + 3).into_iter().for_each(|status| status.rotate_left(spaces));
        }
        // HTTP/1.0 has no chunks, but a script that writes its own sends them under that version.
        let lines = head.split(|byte| *byte == b'\n').take_while(|line| line.len() > 1);
        let mut names = lines.filter_map(|line| line.split(|byte| *byte == b':').next());
        if head.starts_with(OLD) && names.any(|name| name.eq_ignore_ascii_case(b"transfer-encoding")) {
            head[OLD.len() - 1] = b'1';
            self.state.will_close.store(true, Relaxed);
        }
    }
}

/// Percent-encodes the characters that servers take in a query and hyper does not, in a request that starts at `start`.
pub fn repair_query(read: &mut ReadBuf<'_>, start: usize) {
    const REFUSED: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'<').add(b'>');
    let bytes = &read.filled()[start..];
    let line = &bytes[..memchr::memchr(b'\n', bytes).unwrap_or(0)];
    if let Some(from) = memchr::memchr(b'?', line).filter(|_| memchr::memchr3(b'"', b'<', b'>', line).is_some()) {
        let (escaped, end) = (percent_encode(&line[from..], REFUSED).to_string(), line.len());
        splice(read, start + from..start + end, escaped.as_bytes());
    }
}

/// Replaces some of what has been read, if the buffer has room.
fn splice(read: &mut ReadBuf<'_>, range: Range<usize>, with: &[u8]) {
    if read.remaining() + range.len() >= with.len() {
        let changed = [with, &read.filled()[range.end..]].concat();
        read.set_filled(range.start);
        read.put_slice(&changed);
    }
}

impl<Io: AsyncRead + Unpin> AsyncRead for Tolerant<Io> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = into.filled().len();
        match ready!(Pin::new(&mut self.io).poll_read(context, into)) {
            // Many servers close with no TLS goodbye. A body with a length or with chunks is still known to be cut.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            read => read?,
        }
        if self.state.expects_head.swap(false, Relaxed) {
            // A script may pass on the status line that it got from another server.
            let versions = [&b"HTTP/2 "[..], b"HTTP/2.0 "];
            if let Some(version) = versions.iter().find(|version| into.filled()[before..].starts_with(version)) {
                splice(into, before..before + version.len(), b"HTTP/1.1 ");
            }
            self.repair_status_line(&mut into.filled_mut()[before..]);
        }
        Poll::Ready(Ok(()))
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for Tolerant<Io> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.write(|io| io.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write(|io| io.poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(|io| io.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}
