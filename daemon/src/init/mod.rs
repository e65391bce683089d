//! `raincheckd init`: a commented configuration that fronts a backend.

mod openapi;
mod wsdl;

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Args;
use heck::ToKebabCase;
use raincheck_common::text::visible;
use url::Url;

use crate::config::{self, Secrets};
use crate::model::fill;

/// For a description that does not say where its backend is.
const PLACEHOLDER: &str = "http://127.0.0.1:9000";

#[derive(Debug, Default, Args)]
#[group(required = true, multiple = true)]
pub struct Init {
    /// The backend's address. With a file, it replaces the address there
    #[arg(long)]
    url: Option<Url>,
    /// The backend's OpenAPI or Swagger description, as JSON or YAML
    #[arg(long, value_name = "FILE", conflicts_with = "wsdl")]
    openapi: Option<PathBuf>,
    /// The backend's WSDL 1.1 description
    #[arg(long, value_name = "FILE")]
    wsdl: Option<PathBuf>,
}

/// What is known of the backend.
#[derive(Default)]
struct Backend {
    title: String,
    url: Option<String>,
    /// More lines for the package's table.
    package: String,
    operations: Vec<Operation>,
    /// What gets no service, and why.
    left_out: Vec<String>,
}

struct Operation {
    name: String,
    summary: String,
    endpoint: Endpoint,
    /// A read is of no use later, so it is never queued.
    writes: bool,
    /// More lines for the service's table.
    more: String,
}

enum Endpoint {
    Rest(String),
    Soap(String),
}

impl Init {
    /// The text has been loaded once, so it is known to work.
    pub fn configuration(&self) -> anyhow::Result<String> {
        let mut backend = match (&self.openapi, &self.wsdl) {
            (Some(path), _) => openapi::read(path)?,
            (_, Some(path)) => wsdl::read(path)?,
            _ => Backend::at_any_path(),
        };
        if let Some(url) = &self.url {
            ensure!(is_http(url.as_str()), "--url must start with http:// or https://");
            backend.url = Some(url.to_string());
        }
        let text = backend.configuration();
        config::parse(&text, Path::new("/raincheck.toml"), Secrets::Skip).context("cannot front this backend")?;
        Ok(text)
    }
}

fn is_http(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// A name for a table: `Update Loan` as `update-loan`.
fn slug(text: &str, otherwise: &str) -> String {
    let slug = format!("{:.60}", text.replace(|c: char| !c.is_ascii(), " ").to_kebab_case());
    if slug.is_empty() { otherwise.to_owned() } else { slug.trim_end_matches('-').to_owned() }
}

impl Backend {
    fn at_any_path() -> Self {
        let mut operations = Vec::new();
        // A catch-all does not match the root, which needs routes of its own.
        let methods = ["POST", "PUT", "PATCH", "DELETE", "ANY"];
        for (suffix, path) in [("", "/{*path}"), ("-root", "/")] {
            operations.extend(methods.iter().map(|method| Operation {
                name: format!("{}{suffix}", if *method == "ANY" { "read" } else { method }),
                summary: String::new(),
                endpoint: Endpoint::Rest(format!("{method} {path}")),
                writes: *method != "ANY",
                more: String::new(),
            }));
        }
        Self { operations, ..Self::default() }
    }

    fn configuration(&self) -> String {
        let package = slug(&self.title, "api");
        let url = match self.url.as_deref().filter(|url| is_http(url)) {
            Some(url) => quoted(url),
            None => format!("{} # The description gives no address: put the backend's here.", quoted(PLACEHOLDER)),
        };
        let values = [("package", &*package), ("url", &url), ("more", &self.package)];
        let mut text = fill(include_str!("template.toml"), &values);
        let mut names = HashSet::new();
        for operation in &self.operations {
            let base = slug(&operation.name, "service");
            let mut numbered = (1..).map(|n| if n == 1 { base.clone() } else { format!("{base}-{n}") });
            let name = numbered.find(|name| names.insert(name.clone())).unwrap_or_default();
            text += &operation.table(&name, &package);
        }
        text.extend(self.left_out.iter().map(|line| format!("\n# Left out: {}\n", visible(line))));
        text
    }
}

impl Operation {
    fn table(&self, name: &str, package: &str) -> String {
        let summary = self.summary.trim().lines().next().map(|line| format!("# {:.116}\n", visible(line)));
        let (endpoint, path) = match &self.endpoint {
            Endpoint::Rest(route) => (format!("rest = {}", quoted(route)), ""),
            Endpoint::Soap(operation) => (format!("soap = {{ operation = {} }}", quoted(operation)), ", path = \"\""),
        };
        let mode = if self.writes { "mode = \"queue-on-error\"\nprocessor = \"retries\"\n" } else { "" };
        format!(
            "\n{}[service.{name}]\npackage = \"{package}\"\n{endpoint}\n{mode}steps = [{{ forward = \"backend\"{path} }}]\n{}",
            summary.unwrap_or_default(),
            self.more,
        )
    }
}
