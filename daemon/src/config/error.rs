//! Errors that show the file, the line and the cause.

use std::ops::Range;
use std::path::Path;

use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource};
use toml::de::{DeTable, DeValue};

use crate::expr::suggest;

/// Something wrong at a place given by its keys, such as `["service", "x", "steps", "0"]`.
pub(super) struct Mistake {
    pub keys: Vec<String>,
    pub cause: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub(super) fn unreadable(cause: &std::io::Error) -> Self {
        Self(format!("{cause}; --config names another file"))
    }

    pub(super) fn syntax(path: &Path, text: &str, error: &toml::de::Error) -> Self {
        let keys = document(text).zip(error.span()).and_then(|(root, span)| keys_at(&root, &span));
        let place = keys.map(|keys| format!("{keys}: ")).unwrap_or_default();
        Self(report(path, text, error.span(), &(place + &in_plain_words(error.message().trim()))))
    }

    pub(super) fn mistakes(path: &Path, text: &str, mistakes: Vec<Mistake>) -> Self {
        Self(reports(path, text, &mistakes).join("\n"))
    }
}

pub(super) fn reports(path: &Path, text: &str, mistakes: &[Mistake]) -> Vec<String> {
    let root = std::cell::LazyCell::new(|| document(text));
    let reports = mistakes.iter().take(20).map(|Mistake { keys, cause }| {
        let span = root.as_ref().and_then(|root| locate(root, keys));
        report(path, text, span, &format!("{}: {cause}", keys.join(".")))
    });
    reports.collect()
}

/// Serde words its errors in Rust's terms, and hands over their parts in no other way.
fn in_plain_words(message: &str) -> String {
    // The TOML parser hands a date over as a table with this key.
    if message.contains("$__toml_private_datetime") || message.ends_with("expected a spanned value") {
        return "no key takes a date".into();
    }
    let reworded = unknown_name(message).or_else(|| wrong_type(message));
    reworded.unwrap_or_else(|| message.replace("missing field", "missing key"))
}

/// From "unknown field `a`, expected one of `b`, `c`".
fn unknown_name(message: &str) -> Option<String> {
    let (_, what) = [("unknown field", "key"), ("unknown variant", "value")]
        .into_iter()
        .find(|(lead, _)| message.starts_with(lead))?;
    let mut names = message.split('`').skip(1).step_by(2);
    let name = names.next()?;
    Some(format!("unknown {what} `{name}`{}", suggest(name, names)))
}

/// From "invalid type: string "a", expected u32". What was written is left out, since it may be a secret.
fn wrong_type(message: &str) -> Option<String> {
    // The TOML parser's own words, for a key that takes one of a few names.
    if message.starts_with("wanted ") {
        return Some("this must be a name in quotes".into());
    }
    let (_, expected) = message.strip_prefix("invalid ")?.rsplit_once(", expected ")?;
    let is_table = ["a map", "struct ", "internally tagged"].iter().any(|lead| expected.starts_with(lead));
    let wanted = match expected {
        _ if is_table => "a table",
        "a sequence" => "a list in square brackets",
        "a string" | "path string" | "variant identifier" | "string or map" => "text in quotes",
        "map with a single key" => "a name in quotes",
        "a boolean" => "true or false",
        "f64" => "a number",
        "i64" => "a whole number",
        "u16" => "an HTTP status, as a number",
        "u64" => "a whole number, 0 or more",
        "a nonzero u32" => "a whole number from 1 to 4294967295",
        "a nonzero u64" | "a nonzero usize" => "a whole number, 1 or more",
        own => own,
    };
    Some(format!("this must be {wanted}"))
}

fn document(text: &str) -> Option<DeValue<'_>> {
    Some(DeValue::Table(DeTable::parse(text).ok()?.into_inner()))
}

/// The dotted keys of the deepest value that has this span.
fn keys_at(value: &DeValue<'_>, span: &Range<usize>) -> Option<String> {
    let named = value.as_table().into_iter().flatten().map(|(key, child)| (key.get_ref().to_string(), child));
    let numbered = value.as_array().into_iter().flatten().enumerate().map(|(at, child)| (at.to_string(), child));
    named.chain(numbered).find_map(|(key, child)| match keys_at(child.get_ref(), span) {
        Some(deeper) => Some(format!("{key}.{deeper}")),
        None => (child.span() == *span).then_some(key),
    })
}

/// The deepest of the keys that is in the file.
fn locate(value: &DeValue<'_>, keys: &[String]) -> Option<Range<usize>> {
    let (key, rest) = keys.split_first()?;
    let child = value.get(key.as_str()).or_else(|| value.get(key.parse::<usize>().ok()?))?;
    locate(child.get_ref(), rest).or(Some(child.span()))
}

fn report(path: &Path, text: &str, span: Option<Range<usize>>, cause: &str) -> String {
    let Some(span) = span else { return format!("{}: {cause}", path.display()) };
    let line = text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1;
    let headline = format!("{}:{line}: {cause}", path.display());
    // The error goes to the log, so a line that may hold a secret is not quoted.
    let quoted = text.lines().skip(line - 1).take(text.get(span.clone()).unwrap_or_default().lines().count().max(1));
    let marks = ["secret", "password", "token", "bearer", "authorization", "key\"", "@"];
    if quoted.map(str::to_lowercase).any(|line| marks.iter().any(|mark| line.contains(mark))) {
        return headline;
    }
    let diagnostic = MietteDiagnostic::new("").with_label(LabeledSpan::underline(span));
    let source = NamedSource::new(path.display().to_string(), text.to_owned());
    let mut snippet = String::new();
    let handler = GraphicalReportHandler::new_themed(GraphicalTheme::none()).with_context_lines(0);
    let rendered =
        handler.render_report(&mut snippet, miette::Report::new(diagnostic).with_source_code(source).as_ref());
    let excerpt = snippet.lines().filter(|line| rendered.is_ok() && line.contains(['|', '^']));
    [headline.as_str()].into_iter().chain(excerpt).collect::<Vec<_>>().join("\n")
}
