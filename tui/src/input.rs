//! Reading the files that a command names. `-` is standard input.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::Context;
use raincheck_common::data::Data;
use raincheck_common::file;

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

fn open(path: &Path) -> anyhow::Result<Box<dyn Read>> {
    Ok(if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path).with_context(|| cannot_read(path))?) })
}

/// A body, exactly as it is.
pub fn bytes(path: &Path) -> anyhow::Result<Data> {
    let mut bytes = Vec::new();
    open(path)?.read_to_end(&mut bytes).with_context(|| cannot_read(path))?;
    Ok(Data(bytes))
}

pub fn lines(path: &Path) -> anyhow::Result<impl BufRead + use<>> {
    Ok(BufReader::new(file::decoded(open(path)?)))
}

pub fn text(path: &Path) -> anyhow::Result<String> {
    io::read_to_string(lines(path)?).with_context(|| cannot_read(path))
}
