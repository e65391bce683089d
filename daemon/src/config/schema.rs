//! A service's `schema`.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use raincheck_common::file;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::FilePath;

/// A JSON Schema file that each request's data must match.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "PathBuf")]
#[schemars(with = "PathBuf")]
pub struct Schema {
    /// With what it refers to written out in place, so that it can be published.
    pub document: Value,
    validator: Arc<jsonschema::Validator>,
}

impl TryFrom<PathBuf> for Schema {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        let path = FilePath::from(path);
        let invalid = |cause: &dyn std::fmt::Display| format!("{} is not a JSON Schema: {cause}", path.display());
        let document = serde_json::from_str(&path.read_text()?).map_err(|cause| invalid(&cause))?;
        let base = url::Url::from_file_path(&*path).map(String::from).unwrap_or_default();
        let options = jsonschema::options().with_base_uri(base).with_retriever(Files).should_validate_formats(true);
        let validator = Arc::new(options.build(&document).map_err(|cause| invalid(&cause))?);
        Ok(Self { document: options.dereference(&document).unwrap_or(document), validator })
    }
}

impl Schema {
    /// The error names the field but not its value, which may be one that is never to be shown.
    pub fn validate(&self, data: &Value) -> Result<(), String> {
        if !fits_a_double(data) {
            return Err("the body has a number that is too large to check against the service's schema".into());
        }
        self.validator.validate(data).map_err(|error| {
            let place = error.instance_path().to_string();
            let place = if place.is_empty() { "/" } else { &place };
            format!("the body does not match the service's schema at {place}: {}", error.masked())
        })
    }
}

/// The validator works with doubles.
fn fits_a_double(data: &Value) -> bool {
    match data {
        Value::Number(number) => number.as_f64().is_some(),
        Value::Array(elements) => elements.iter().all(fits_a_double),
        Value::Object(fields) => fields.values().all(fits_a_double),
        _ => true,
    }
}

/// Reads what a `$ref` names, as any other file is read.
struct Files;

impl jsonschema::Retrieve for Files {
    fn retrieve(&self, uri: &jsonschema::Uri<String>) -> Result<Value, Box<dyn Error + Send + Sync>> {
        let path = url::Url::parse(uri.as_str())?.to_file_path().or(Err("only a local file can be referred to"))?;
        Ok(serde_json::from_str(&file::read_text(&path)?)?)
    }
}
