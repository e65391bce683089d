//! Bare connections, for requests and replies that an HTTP library would refuse or tidy.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::message::Reply;
use crate::wait::PATIENCE;

/// Dropping it hangs up.
pub struct Raw(BufReader<TcpStream>);

impl Raw {
    #[track_caller]
    pub fn connect(address: SocketAddr) -> Self {
        Self::over(TcpStream::connect(address).unwrap())
    }

    fn over(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn stream(&self) -> &TcpStream {
        self.0.get_ref()
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    /// The next reply, which may be an interim one. Its body is read only if it has a `Content-Length`.
    #[track_caller]
    pub fn reply(&mut self) -> Reply {
        let mut lines = (&mut self.0).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let first = lines.next().expect("a reply before the connection closed");
        let mut reply = Reply::new(first.split(' ').nth(1).unwrap().parse().unwrap());
        for line in lines {
            let (name, value) = line.split_once(':').unwrap();
            reply = reply.with_header(name, value.trim());
        }
        let mut body = vec![0; reply.header("content-length").parse().unwrap_or(0)];
        self.0.read_exact(&mut body).unwrap();
        reply.content.body = body.into();
        reply
    }

    /// The head of the next request or reply, exactly as it was written. `None` if the connection ends first.
    pub fn head(&mut self) -> Option<Wire> {
        let mut lines = (&mut self.0)
            .split(b'\n')
            .map_while(Result::ok)
            .map(|line| line.trim_ascii_end().escape_ascii().to_string());
        let first = lines.next()?;
        let header = |line: String| {
            line.split_once(':').map(|(name, value)| (name.to_owned(), value.trim().to_owned())).unwrap()
        };
        Some(Wire { first, headers: lines.take_while(|line| !line.is_empty()).map(header).collect(), body: Vec::new() })
    }

    /// The next request or reply, with any body that has a length or chunks. `None` if the connection ends first.
    pub fn message(&mut self) -> Option<Wire> {
        let head = self.head()?;
        self.body_of(head)
    }

    pub fn body_of(&mut self, mut head: Wire) -> Option<Wire> {
        if head.header("transfer-encoding").is_empty() {
            head.body = self.bytes(head.header("content-length").parse().unwrap_or(0))?;
            return Some(head);
        }
        loop {
            let chunk = self.chunk()?;
            if chunk.is_empty() {
                return Some(head);
            }
            head.body.extend(chunk);
        }
    }

    /// The last one is empty.
    pub fn chunk(&mut self) -> Option<Vec<u8>> {
        let size = usize::from_str_radix(&(&mut self.0).lines().next()?.ok()?, 16).ok()?;
        self.bytes(size + 2).map(|chunk| chunk[..size].to_vec())
    }

    pub fn bytes(&mut self, count: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).ok().map(|()| bytes)
    }

    /// All that comes until the other side closes or resets the connection.
    #[track_caller]
    pub fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        if let Err(cause) = self.0.read_to_end(&mut bytes) {
            assert_eq!(cause.kind(), std::io::ErrorKind::ConnectionReset, "the connection stayed open");
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// A request or a reply as it was on the wire.
#[derive(Clone, Debug, PartialEq)]
pub struct Wire {
    pub first: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Wire {
    /// Empty if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.iter().find(|(given, _)| given.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
    }

    /// Of a reply.
    pub fn status(&self) -> u16 {
        self.first.split(' ').nth(1).unwrap().parse().unwrap()
    }
}

/// A backend that gives each connection to a function, on a thread of its own.
pub struct RawBackend {
    pub address: SocketAddr,
    is_stopped: Arc<AtomicBool>,
}

impl RawBackend {
    pub fn start(serve: impl Fn(&mut Raw) + Send + Sync + 'static) -> Self {
        let (listener, serve) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(serve));
        let backend = Self { address: listener.local_addr().unwrap(), is_stopped: Arc::default() };
        let is_stopped = backend.is_stopped.clone();
        thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !is_stopped.load(Ordering::SeqCst)) {
                let serve = serve.clone();
                thread::spawn(move || serve(&mut Raw::over(stream.unwrap())));
            }
        });
        backend
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for RawBackend {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        drop(TcpStream::connect(self.address));
    }
}
