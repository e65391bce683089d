//! Reading a message's body as data: JSON, a form, XML or SOAP.

use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::coding::Decoded;
use super::form::Form;
use super::json::Flat;
use super::parsed::{Data, Parsed, check_count};
use super::{Message, Unreadable, multipart, soap};
use crate::offload;

impl Message {
    /// All of the body parsed as JSON, a form, XML or SOAP. `None` if it is empty or is none of them.
    pub fn data(&self) -> Result<Option<&Value>, Unreadable> {
        offload::compute(self.is_costly_to_read(), || self.parsed()?.map(Parsed::as_tree).transpose())
    }

    /// The same as [`Self::data`] for a reader of a part of it, who meets only that part's costs and flaws.
    pub fn data_as_parsed(&self) -> Result<Option<Data<'_>>, Unreadable> {
        Ok(self.parsed()?.map(Parsed::as_parsed))
    }

    pub fn is_parsed(&self) -> bool {
        self.data.get().is_some()
    }

    /// Gives `data` its value, for a protocol that knows more than the body says, such as the fields' types.
    pub fn set_data(&mut self, data: Value) {
        self.data = OnceLock::from(Arc::new(Ok(Some(Parsed::tree(data, None)))));
    }

    /// A copy that has no `data`, if the body is not the JSON or XML that it seems to be.
    pub fn malformed(&self) -> Option<Self> {
        self.parsed().err().filter(|cause| cause.0.starts_with("is not valid"))?;
        Some(Self { data: OnceLock::from(Arc::new(Ok(None))), ..self.clone() })
    }

    /// Whether the body starts as data does. One that does not has no data, whatever its label says.
    pub fn looks_like_data(&self) -> bool {
        let Ok(bytes) = self.decoded() else { return true };
        let start = self.opening(&bytes).to_ascii_lowercase();
        match start.chars().next() {
            Some('<') => {
                !self.is_labelled("json") && !start.starts_with("<html") && !start.starts_with("<!doctype html")
            }
            Some('{' | '[') => !self.is_labelled("xml"),
            _ => self.is_labelled("urlencoded") || self.is_labelled("form-data") || soap::is_multipart(self),
        }
    }

    /// Its first characters after any white space. A long file need not be decoded to learn that it is not data.
    fn opening(&self, bytes: &[u8]) -> String {
        let bytes = bytes.trim_ascii_start();
        let text = Decoded::new(&bytes[..bytes.len().min(256)], self.charset()).text;
        text.trim_start_matches(|c| c <= ' ' || c == '\u{feff}').to_owned()
    }

    fn parsed(&self) -> Result<Option<&Parsed>, Unreadable> {
        let parse = || Arc::new(offload::compute(self.is_costly_to_read(), || self.parse()));
        self.data.get_or_init(parse).as_ref().as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    fn parse(&self) -> Result<Option<Parsed>, Unreadable> {
        let form = |form: Form| Some(Parsed::tree(form.fields, form.damage));
        if self.body.is_empty() {
            return Ok(None);
        } else if soap::is_multipart(self) {
            return Ok(soap::Source::of(self)?.data().ok());
        } else if self.is_labelled("form-data") {
            return Ok(form(Form::multipart(&multipart::parts(self)?, self.charset())));
        }
        let bytes = self.decoded()?;
        let text = || Decoded::new(&bytes, self.charset());
        let xml = || soap::Source::new(text()).data();
        let json = || {
            let Decoded { text, damage } = text();
            check_count(text.as_bytes(), b",[{", Some(b'"'))?;
            Ok(Flat::parse(text.into_owned()).map(|flat| Parsed::json(flat, damage)))
        };
        Ok(match self.opening(&bytes).chars().next() {
            None => None,
            _ if self.is_labelled("json") => Some(json()??),
            _ if self.is_labelled("xml") => Some(xml()?),
            // curl labels whatever it posts as a form, and brokers' messages often have no label.
            Some('{' | '[') => json()?.ok(),
            Some('<') if !self.is_labelled("html") => xml().ok(),
            _ if self.is_labelled("urlencoded") => {
                check_count(&bytes, b"&", None)?;
                let is_marked = encoding_rs::Encoding::for_bom(&bytes).is_some();
                form(match is_marked {
                    true => Form::urlencoded(text().text.trim_ascii_end().as_bytes(), None),
                    false => Form::urlencoded(bytes.trim_ascii_end(), self.charset()),
                })
            }
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use bytes::Bytes;
    use http::HeaderValue;
    use http::header::CONTENT_ENCODING;
    use serde_json::json;

    use super::*;
    use crate::model::MAX_DECODED;

    fn coded(coding: &'static str, body: impl Into<Bytes>) -> Message {
        let mut message = Message::typed("application/json", body);
        message.headers.insert(CONTENT_ENCODING, HeaderValue::from_static(coding));
        message
    }

    fn gzipped(bytes: &[u8]) -> Message {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        coded("GZIP", encoder.finish().unwrap())
    }

    #[test]
    fn the_same_data_however_it_was_sent() {
        let utf16: Vec<u8> = "\u{feff}{\"a\":\"é\"}".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let plain = "{\"a\":\"é\"}".as_bytes();
        let mut raw_deflate = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
        raw_deflate.write_all(plain).unwrap();
        let one_stored_block = [&[0x90, 0, 0x10], plain, &[3]].concat();
        let part = b"--b\r\nContent-Disposition: form-data;\r\n name=\"a\"\r\n\r\n\xe9\r\n--b--\r\n";
        for message in [
            coded("deflate", raw_deflate.finish().unwrap()),
            coded("br", one_stored_block),
            coded("zstd", ruzstd::encoding::compress_to_vec(plain, ruzstd::encoding::CompressionLevel::Fastest)),
            coded("ISO-8859-1", &b"{\"a\":\"\xe9\"}"[..]),
            coded("binary", plain),
            Message::typed("multipart/form-data; charset=latin1; boundary=b", &part[..]),
            Message::typed("application/x-www-form-urlencoded; charset=windows-1252", "a=%E9"),
            Message::typed("application/x-www-form-urlencoded", "\u{feff}a=%C3%A9\r\n"),
            Message::typed("text/xml", "\n <?xml version='1.0'?><r><a>é</a></r>\0"),
            Message::typed("Application/JSON", "\u{feff}{\"a\":\r\n\"é\"}"),
            Message::typed("application/vnd.x+json; charset=\"ISO-8859-1\"", &b"{\"a\":\"\xe9\"}"[..]),
            Message::typed("application/json", utf16),
            Message::typed("application/x-www-form-urlencoded", "{\"a\":\"é\"}"),
            Message::typed("application/x-www-form-urlencoded", "a=%C3%A9"),
            Message::typed("text/xml", &b"<?xml version='1.0' encoding='latin1'?><r><a>\xe9</a></r>"[..]),
            gzipped("{\"a\":\"é\"}".as_bytes()),
        ] {
            assert_eq!(message.data(), Ok(Some(&json!({"a": "é"}))), "{message:?}");
        }
    }

    #[test]
    fn what_cannot_be_read_says_why() {
        for (message, cause) in [
            (Message::typed("application/json", "{"), "not valid JSON"),
            (Message::typed("application/json; charset=klingon", "\"é\""), "klingon"),
            (Message::typed("application/json", &b"\"\xff\""[..]), "not valid UTF-8"),
            (gzipped(&vec![b' '; MAX_DECODED as usize + 1]), "once decompressed"),
        ] {
            assert!(message.data().unwrap_err().0.contains(cause), "{cause}");
        }
    }
}
