//! The function `matches`. CEL's own compiles its regular expression for every call, which can take 100 ms.

use std::sync::{Arc, LazyLock};

use cel::ExecutionError;
use cel::common::types::{CelBool, CelString};
use cel::common::value::CowVal;
use hashbrown::HashMap;
use parking_lot::RwLock;
use regex::Regex;

use super::numbers::plain;
use super::values::{Arguments, Given, exactly};
use crate::offload;

/// A pattern may come from a request, so the cache is emptied when it has this many.
const MOST_KEPT: usize = 64;

static COMPILED: LazyLock<RwLock<HashMap<String, Arc<Regex>>>> = LazyLock::new(RwLock::default);

pub fn matches<'b, 'v>(given: Arguments<'b, 'v>) -> Given<'b, 'v> {
    let [text, pattern] = exactly(given)?;
    let (text, pattern) = (plain(text)?, plain(pattern)?);
    let (Some(text), Some(pattern)) = (text.downcast_ref::<CelString>(), pattern.downcast_ref::<CelString>()) else {
        return Err(ExecutionError::function_error("matches", "it takes two strings"));
    };
    Ok(CowVal::owned(CelBool::from(compiled(pattern.inner())?.is_match(text.inner()))))
}

fn compiled(pattern: &str) -> Result<Arc<Regex>, ExecutionError> {
    if let Some(known) = COMPILED.read().get(pattern) {
        return Ok(known.clone());
    }
    // The library's own error would quote the pattern, which may be a field that is never to be shown.
    let invalid =
        |_| ExecutionError::function_error("matches", "its pattern is not a valid regular expression, or is too large");
    let regex = Arc::new(offload::compute(true, || Regex::new(pattern)).map_err(invalid)?);
    let mut all = COMPILED.write();
    if all.len() >= MOST_KEPT {
        all.clear();
    }
    all.insert(pattern.to_owned(), regex.clone());
    Ok(regex)
}
