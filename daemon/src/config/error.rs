//! Errors that show the file, the line and the cause.

use std::fmt;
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
    pub(super) fn whole_file(path: &Path, cause: &dyn fmt::Display) -> Self {
        Self(format!("cannot read {}: {cause}", path.display()))
    }

    pub(super) fn syntax(path: &Path, text: &str, error: &toml::de::Error) -> Self {
        Self(report(path, text, error.span(), &with_suggestion(error.message().trim())))
    }

    pub(super) fn mistakes(path: &Path, text: &str, mistakes: Vec<Mistake>) -> Self {
        let root = DeTable::parse(text).map(|table| DeValue::Table(table.into_inner())).ok();
        let reports = mistakes.iter().take(20).map(|Mistake { keys, cause }| {
            let span = root.as_ref().and_then(|root| locate(root, keys));
            report(path, text, span, &format!("{}: {cause}", keys.join(".")))
        });
        Self(reports.collect::<Vec<_>>().join("\n"))
    }
}

/// Serde says "unknown field `a`, expected one of `b`, `c`", and hands over the names in no other way.
fn with_suggestion(message: &str) -> String {
    let mut names = message.split('`').skip(1).step_by(2);
    let what = [("unknown field", "key"), ("unknown variant", "value")]
        .into_iter()
        .find(|(lead, _)| message.starts_with(lead));
    match (what, names.next()) {
        (Some((_, what)), Some(name)) => format!("unknown {what} `{name}`{}", suggest(name, names)),
        _ => message.replace("missing field", "missing key"),
    }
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
