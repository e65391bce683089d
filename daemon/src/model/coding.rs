//! Content codings and charsets: from a body's bytes to its text.

use std::borrow::Cow;
use std::io::{self, Read};

use encoding_rs::{Encoding, UTF_8};
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

use super::{Unreadable, xml};

/// The most that a compressed body may grow to when something reads it.
pub const MAX_DECODED: u64 = 32 << 20;
/// More than any sender applies to one body. Each costs up to [`MAX_DECODED`].
const MAX_CODINGS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coding {
    /// Also what senders write in its place: nothing, a charset, or one of MIME's words for plain bytes.
    Identity,
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

impl Coding {
    pub fn named(name: &str) -> Option<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "" | "identity" | "none" | "binary" | "7bit" | "8bit" => Some(Self::Identity),
            "gzip" | "x-gzip" => Some(Self::Gzip),
            "deflate" => Some(Self::Deflate),
            "br" => Some(Self::Brotli),
            "zstd" => Some(Self::Zstd),
            label => charset_named(label).map(|_| Self::Identity),
        }
    }

    fn reader<'a>(self, bytes: &'a [u8]) -> io::Result<Box<dyn Read + 'a>> {
        // Some servers send deflate without the zlib header that it should have (RFC 9110, section 8.4.1.2).
        let has_zlib_header = matches!(bytes, [a, b, ..] if a & 0x0f == 8 && u16::from_be_bytes([*a, *b]) % 31 == 0);
        Ok(match self {
            Self::Identity => Box::new(bytes),
            Self::Gzip => Box::new(MultiGzDecoder::new(bytes)),
            Self::Deflate if has_zlib_header => Box::new(ZlibDecoder::new(bytes)),
            Self::Deflate => Box::new(DeflateDecoder::new(bytes)),
            Self::Brotli => Box::new(brotli_decompressor::Decompressor::new(bytes, 4096)),
            Self::Zstd => Box::new(ruzstd::decoding::StreamingDecoder::new(bytes).map_err(io::Error::other)?),
        })
    }
}

/// Undoes the codings that a `Content-Encoding` header lists.
pub fn decompress<'a>(body: &'a [u8], codings: &str) -> Result<Cow<'a, [u8]>, Unreadable> {
    let mut body = Cow::Borrowed(body);
    let applied = codings.rsplit(',').map(str::trim).filter(|name| Coding::named(name) != Some(Coding::Identity));
    for (nth, name) in applied.enumerate() {
        if body.is_empty() {
            break;
        }
        let coding = Coding::named(name).filter(|_| nth < MAX_CODINGS).ok_or_else(|| {
            Unreadable(format!("has the encoding {codings:.100?}; only gzip, deflate, br and zstd can be read"))
        })?;
        let mut bytes = Vec::new();
        body = match coding.reader(&body).and_then(|reader| reader.take(MAX_DECODED + 1).read_to_end(&mut bytes)) {
            Ok(size) if size as u64 <= MAX_DECODED => Cow::Owned(bytes),
            Ok(_) => return Err(Unreadable(format!("is over {} MiB once decompressed", MAX_DECODED >> 20))),
            Err(cause) => return Err(Unreadable(format!("is not valid {name}: {cause}"))),
        };
    }
    Ok(body)
}

pub fn charset_named(label: &str) -> Option<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes())
}

/// A byte order mark outranks `charset`, which outranks an XML declaration; with none of them it is UTF-8. `None` if the
/// charset is unknown.
pub fn encoding_of(bytes: &[u8], charset: Option<&str>) -> Option<&'static Encoding> {
    let labelled = || label(bytes, charset).as_deref().map_or(Some(UTF_8), charset_named);
    Encoding::for_bom(bytes).map(|(encoding, _)| encoding).or_else(labelled)
}

fn label<'a>(bytes: &[u8], charset: Option<&'a str>) -> Option<Cow<'a, str>> {
    // A declaration that can be read as ASCII is not in UTF-16, whatever it says. .NET writes such ones.
    let declared = || xml::declared_encoding(bytes).filter(|label| !label.to_ascii_lowercase().starts_with("utf-16"));
    charset.map(Cow::Borrowed).or_else(|| declared().map(Cow::Owned))
}

/// Text, with U+FFFD in place of whatever could not be read.
pub struct Decoded<'a> {
    pub text: Cow<'a, str>,
    /// Why some of it could not be read.
    pub damage: Option<Unreadable>,
}

impl<'a> Decoded<'a> {
    pub fn new(bytes: &'a [u8], charset: Option<&str>) -> Self {
        let Some(encoding) = encoding_of(bytes, charset) else {
            let ascii = bytes.iter().map(|byte| if byte.is_ascii() { char::from(*byte) } else { '\u{fffd}' });
            let unknown =
                || Unreadable(format!("has the unknown charset {:.100?}", label(bytes, charset).unwrap_or_default()));
            return Self { text: ascii.collect(), damage: (!bytes.is_ascii()).then(unknown) };
        };
        let (text, used, is_damaged) = encoding.decode(bytes);
        Self { text, damage: is_damaged.then(|| Unreadable(format!("is not valid {}", used.name()))) }
    }

    pub fn into_owned(self) -> Decoded<'static> {
        Decoded { text: self.text.into_owned().into(), damage: self.damage }
    }

    /// For a reader of all of it.
    pub fn whole(self) -> Result<Cow<'a, str>, Unreadable> {
        self.damage.map_or(Ok(self.text), Err)
    }
}

/// Fails if `text` is a part that `damage` has touched.
pub fn undamaged(text: &str, damage: Option<&Unreadable>) -> Result<(), Unreadable> {
    damage.filter(|_| text.contains('\u{fffd}')).cloned().map_or(Ok(()), Err)
}
