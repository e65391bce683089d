//! Requests that differ by their number.

use std::ops::Range;

/// Wherever it has a run of `#`, the last digits of its number go: so `####` takes 10,000 values in turn. The sink
/// knows a request by the number that ends its target.
#[derive(Clone)]
pub struct Request {
    line: String,
    headers: String,
    content_type: &'static str,
    body: String,
}

impl Request {
    /// `line` is such as `POST /orders/#########`. The body is an order of 256 bytes.
    pub fn new(line: impl Into<String>) -> Self {
        Self { line: line.into(), headers: String::new(), content_type: "application/json", body: order(256) }
    }

    pub fn order() -> Self {
        Self::new("POST /orders/#########")
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub fn json(self, body: impl Into<String>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn body(self, content_type: &'static str, body: impl Into<String>) -> Self {
        Self { content_type, ..self.json(body) }
    }

    pub fn stencil(&self) -> Stencil {
        let Self { line, headers, content_type, body } = self;
        let content = format!("content-type: {content_type}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        let bytes = format!("{line} HTTP/1.1\r\nhost: localhost\r\n{headers}{content}").into_bytes();
        let (mut holes, mut at) = (Vec::new(), 0);
        for run in bytes.chunk_by(|one, next| one == next) {
            holes.extend((run[0] == b'#').then_some(at..at + run.len()));
            at += run.len();
        }
        Stencil { bytes, holes }
    }
}

pub struct Stencil {
    bytes: Vec<u8>,
    holes: Vec<Range<usize>>,
}

impl Stencil {
    pub fn print(&self, number: u64, onto: &mut Vec<u8>) {
        onto.clone_from(&self.bytes);
        for hole in &self.holes {
            let mut rest = number;
            for digit in onto[hole.clone()].iter_mut().rev() {
                *digit = b'0' + (rest % 10) as u8;
                rest /= 10;
            }
        }
    }
}

/// An order of exactly so many bytes, with as many lines as fit. Their random codes keep it from compressing away.
pub fn order(bytes: usize) -> String {
    let mut order = String::from(r#"{"number":"N#########","customer":"C####","amount":1250,"pin":"4711","lines":["#);
    while order.len() + 64 < bytes {
        order += &format!(r#"{{"sku":"{:016x}","count":{}}},"#, rand::random::<u64>(), rand::random_range(1..10));
    }
    let order = format!(r#"{}],"note":""#, order.trim_end_matches(','));
    format!("{order}{}\"}}", "x".repeat(bytes - order.len() - 2))
}
