//! A bare connection, for requests that a client library would refuse or tidy.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::message::Reply;
use crate::wait::PATIENCE;

/// Dropping it hangs up.
pub struct Raw(BufReader<TcpStream>);

impl Raw {
    #[track_caller]
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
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
