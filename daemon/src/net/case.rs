//! The letter case of header names on HTTP/1.1, for requests and replies alike.
//!
//! hyper can keep it, but only in a private type that cannot be stored or added to. So it is read here from the bytes
//! as they come in. It is written by hyper, which uses title case for any name that it is not told about.

use std::cell::RefCell;
use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use hashbrown::HashMap;
use http::{Extensions, HeaderName};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::headers::is_hop_by_hop;
use super::tolerant::repair_query;
use crate::model::Spelling;

/// Past these, a name is written in title case.
const MAX_NAMES: usize = 200;
const MAX_NAME: usize = 128;
/// The spellings that each thread keeps ready for hyper.
const MAX_KEPT: usize = 256;

/// Finds the names that are not in title case, in the next head that its connection reads.
#[derive(Clone, Default)]
pub struct Names(Arc<Mutex<Head>>);

#[derive(Default)]
struct Head {
    place: Place,
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
    names: Vec<String>,
    /// The very next byte is known to start a request, so its query may be repaired.
    starts_request: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    FirstLine,
    Headers,
    /// The headers of an interim reply, which another head follows.
    Interim,
    After,
}

impl Names {
    /// What is read next is the start of a head.
    pub fn expect_head(&self) {
        *self.0.lock() = Head::default();
    }

    /// As [`Self::expect_head`], where nothing can be left of an earlier request's body.
    pub fn expect_request(&self) {
        *self.0.lock() = Head { starts_request: true, ..Head::default() };
    }

    pub fn take(&self) -> Spelling {
        let mut head = self.0.lock();
        (head.place, head.starts_request) = (Place::After, false);
        Spelling::of(std::mem::take(&mut head.names).iter().map(String::as_str))
    }
}

impl Head {
    fn read(&mut self, mut bytes: &[u8]) {
        while self.place != Place::After && !bytes.is_empty() {
            let end = memchr::memchr(b'\n', bytes).map(|at| at + 1);
            let (piece, rest) = bytes.split_at(end.unwrap_or(bytes.len()));
            bytes = rest;
            if end.is_some() && self.partial.is_empty() {
                self.line(piece);
                continue;
            }
            self.partial.extend(piece.iter().take(MAX_NAME - self.partial.len()));
            if end.is_some() {
                let line = std::mem::take(&mut self.partial);
                self.line(&line);
            }
        }
    }

    fn line(&mut self, line: &[u8]) {
        let is_blank = matches!(line, b"\r\n" | b"\n");
        self.place = match self.place {
            Place::FirstLine | Place::Interim if is_blank => Place::FirstLine,
            Place::FirstLine if line.starts_with(b"HTTP/") && line.get(9) == Some(&b'1') => Place::Interim,
            Place::FirstLine => Place::Headers,
            Place::Headers if is_blank => Place::After,
            Place::Headers => return self.header(line),
            other => other,
        };
    }

    fn header(&mut self, line: &[u8]) {
        // Nearly every head has some of these, and comparing them whole is many times quicker than checking each letter.
        const USUAL: [&[u8]; 8] = [
            b"Host:",
            b"Date:",
            b"Server:",
            b"Accept:",
            b"Connection:",
            b"User-Agent:",
            b"Content-Type:",
            b"Content-Length:",
        ];
        if USUAL.iter().any(|name| line.starts_with(name)) {
            return;
        }
        let name = line[..memchr::memchr(b':', line).filter(|end| *end < MAX_NAME).unwrap_or(0)].trim_ascii_end();
        if !Spelling::is_title_case(name)
            && self.names.len() < MAX_NAMES
            && HeaderName::from_bytes(name).is_ok_and(|name| !is_hop_by_hop(&name))
        {
            self.names.push(String::from_utf8_lossy(name).into_owned());
        }
    }
}

/// A connection whose [`Names`] see what is read from it.
pub struct Watched<Io> {
    pub io: Io,
    pub names: Names,
}

impl<Io: AsyncRead + Unpin> AsyncRead for Watched<Io> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = into.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(context, into))?;
        let mut head = self.names.0.lock();
        if std::mem::take(&mut head.starts_request) {
            repair_query(into, before);
        }
        head.read(&into.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for Watched<Io> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // A socket takes one short buffer at much less cost than several.
        const SHORT: usize = 1024;
        let (mut joined, length) = ([0; SHORT], slices.iter().map(|slice| slice.len()).sum());
        match length <= SHORT && io::Write::write_vectored(&mut &mut joined[..], slices).is_ok() {
            true => Pin::new(&mut self.io).poll_write(context, &joined[..length]),
            false => Pin::new(&mut self.io).poll_write_vectored(context, slices),
        }
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}

/// What makes hyper write a message's names so.
pub fn extensions(spelling: &Spelling) -> Extensions {
    thread_local!(static KEPT: RefCell<HashMap<Spelling, Extensions>> = RefCell::default());
    if spelling.names().all(|name| Spelling::is_title_case(name.as_bytes())) {
        return Extensions::new();
    }
    KEPT.with_borrow_mut(|kept| {
        if kept.len() >= MAX_KEPT {
            kept.clear();
        }
        kept.entry_ref(spelling).or_insert_with(|| parsed_by_hyper(spelling)).clone()
    })
}

/// The only way to get hyper's record of some names is to have it read a head that has them.
fn parsed_by_hyper(spelling: &Spelling) -> Extensions {
    let is_usable = |name: &&str| HeaderName::try_from(*name).is_ok_and(|name| !is_hop_by_hop(&name));
    let lines: String = spelling.names().filter(is_usable).take(MAX_NAMES).flat_map(|name| [name, ":\r\n"]).collect();
    let (head, parsed) = (format!("GET / HTTP/1.1\r\n{lines}\r\n"), RefCell::new(Extensions::new()));
    let service = service_fn(|request: http::Request<_>| {
        parsed.replace(request.into_parts().0.extensions);
        std::future::pending::<Result<http::Response<String>, Infallible>>()
    });
    let io = TokioIo::new(tokio::io::join(head.as_bytes(), Vec::new()));
    http1::Builder::new()
        .preserve_header_case(true)
        .max_headers(MAX_NAMES)
        .serve_connection(io, service)
        .now_or_never();
    parsed.into_inner()
}

#[test]
fn the_names_are_found_however_a_head_is_split() {
    let reply =
        b"HTTP/1.1 100 Continue\r\nnot-this: 1\r\n\r\nHTTP/1.1 200 OK\r\nETag : 1\r\nX-Usual: a:b\r\n fold: 1\r\n\
        content-length: 7\r\nx-id: 2\n\r\nbody: 1";
    for size in 1..=reply.len() {
        let names = Names::default();
        reply.chunks(size).for_each(|piece| names.0.lock().read(piece));
        assert_eq!(names.take(), Spelling::of(["ETag", "x-id"]));
    }
}
