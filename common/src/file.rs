//! Reading text files as people save them. Both programs read every text file through [`decoded`].

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// UTF-8, or UTF-16 with its byte order mark. Bad UTF-8 is passed through to be refused, and never replaced.
pub fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Its error names the file.
pub fn read_text(path: &Path) -> io::Result<String> {
    let text = File::open(path).and_then(|file| io::read_to_string(decoded(file)));
    text.map_err(|cause| io::Error::new(cause.kind(), format!("cannot read {}: {cause}", path.display())))
}

/// A PEM file, which may be several that were joined, each with its own byte order mark, indent or missing line end.
pub fn read_pem(path: &Path) -> io::Result<String> {
    let text = read_text(path)?.replace('\u{feff}', "").replace("-----BEGIN", "\n-----BEGIN");
    Ok(text.lines().flat_map(|line| [line.trim(), "\n"]).collect())
}
