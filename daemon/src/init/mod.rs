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
use url::{Position, Url};

use crate::config::{self, Secrets};
use crate::model::fill;

/// For a description that does not say where its backend is.
const PLACEHOLDER: &str = "http://127.0.0.1:9000";

#[derive(Debug, Default, Args)]
#[group(required = true, multiple = true)]
pub struct Init {
    /// The backend's address. With a file, it replaces the host there, and the path too if it has one
    #[arg(long)]
    url: Option<Url>,
    /// The backend's OpenAPI or Swagger description, as JSON or YAML
    #[arg(long, value_name = "FILE", conflicts_with = "wsdl")]
    openapi: Option<PathBuf>,
    /// The backend's WSDL 1.1 description
    #[arg(long, value_name = "FILE")]
    wsdl: Option<PathBuf>,
}

pub struct Written {
    /// It has been loaded once, so it is known to work.
    pub text: String,
    /// What the configuration does not cover, and what must be done to it.
    pub notes: Vec<String>,
}

/// What is known of the backend.
#[derive(Default)]
struct Backend {
    title: String,
    /// Each becomes a connector. The first is the main one. One may be only a path, if the description has no more.
    addresses: Vec<String>,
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
    /// Its place among the backend's addresses.
    address: usize,
    /// A read is of no use later, so it is never queued.
    writes: bool,
    /// More lines for the service's table.
    more: String,
}

enum Endpoint {
    Rest(String),
    /// The operation, and the place of its address for SOAP 1.2 if that is another.
    Soap(String, Option<usize>),
}

impl Init {
    pub fn configuration(&self) -> anyhow::Result<Written> {
        let mut backend = match (&self.openapi, &self.wsdl) {
            (Some(path), _) => openapi::read(path)?,
            (_, Some(path)) => wsdl::read(path)?,
            _ => Backend::at_any_path(),
        };
        let mut notes: Vec<_> = backend.left_out.iter().map(|what| format!("left out: {what}")).collect();
        if let Some(url) = &self.url {
            ensure!(is_http(url.as_str()), "--url must start with http:// or https://");
            notes.extend(backend.move_to(url));
        }
        for (at, _) in backend.addresses.iter().enumerate().filter(|(_, address)| !is_http(address)) {
            notes.push(format!(
                "the description does not say where {} is: give --url, or edit its `url`",
                connector(at)
            ));
        }
        let text = backend.configuration();
        config::parse(&text, Path::new("/raincheck.toml"), Secrets::Skip).context("cannot front this backend")?;
        Ok(Written { text, notes })
    }
}

fn connector(address: usize) -> String {
    if address == 0 { "backend".into() } else { format!("backend-{}", address + 1) }
}

/// What follows the host in an address.
fn path_of(address: &str) -> String {
    match Url::parse(address) {
        Ok(url) if url.has_host() => url[Position::BeforePath..].to_owned(),
        _ if address.starts_with('/') => address.to_owned(),
        // A host that could not be read, such as one with a variable left in it, or a path with no first slash.
        _ => match address.split_once("://") {
            Some((_, rest)) => rest.find('/').map_or("", |at| &rest[at..]).to_owned(),
            None => format!("/{}", address.trim_start_matches(['.', '/'])),
        },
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
                address: 0,
                writes: *method != "ANY",
                more: String::new(),
            }));
        }
        Self { operations, addresses: vec![String::new()], ..Self::default() }
    }

    /// The place of an address, which is added if it is new.
    fn place_of(&mut self, address: &str) -> usize {
        self.addresses.iter().position(|known| known == address).unwrap_or_else(|| {
            self.addresses.push(address.to_owned());
            self.addresses.len() - 1
        })
    }

    /// Moves the addresses on the main one's host to the host of `url`. They keep their paths, but that a path in `url`
    /// replaces the main one's. Returns a note on each address that stays.
    fn move_to(&mut self, url: &Url) -> Vec<String> {
        let origin = |address: &str| Url::parse(address).ok().filter(|_| is_http(address)).map(|url| url.origin());
        let (main, mut notes) = (origin(&self.addresses[0]), Vec::new());
        for (at, address) in self.addresses.iter_mut().enumerate() {
            if at == 0 && &url[Position::BeforePath..] != "/" {
                *address = url.to_string();
            } else if origin(address).is_none_or(|own| Some(own) == main) {
                *address = url[..Position::BeforePath].to_owned() + &path_of(address);
            } else {
                notes.push(format!("--url does not apply to {}, which is on another host: {address}", connector(at)));
            }
        }
        notes
    }

    fn configuration(&self) -> String {
        let package = slug(&self.title, "api");
        let url = |address: &String| match is_http(address) {
            true => quoted(address),
            false => {
                let guess = quoted(&(PLACEHOLDER.to_owned() + path_of(address).trim_end_matches('/')));
                format!("{guess} # The description gives no address: put the backend's here.")
            }
        };
        let others = self.addresses.iter().enumerate().skip(1);
        let others: String =
            others.map(|(at, address)| format!("\n[connector.{}]\nurl = {}\n", connector(at), url(address))).collect();
        let values = [
            ("package", &*package),
            ("url", &url(&self.addresses[0])),
            ("connectors", &others),
            ("more", &self.package),
        ];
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
        let forward = |address, more: &str| format!("{{ forward = \"{}\"{more} }}", connector(address));
        let (endpoint, steps) = match &self.endpoint {
            Endpoint::Rest(route) => (format!("rest = {}", quoted(route)), forward(self.address, "")),
            Endpoint::Soap(operation, for_soap_12) => {
                let is_12 = "request.headers[?'content-type'].orValue('').lowerAscii().contains('soap+xml')";
                let when = |address, not| forward(address, &format!(", path = \"\", when = \"{not}{is_12}\""));
                let steps = match *for_soap_12 {
                    None => forward(self.address, ", path = \"\""),
                    Some(other) => format!("\n  {},\n  {},\n", when(self.address, "!"), when(other, "")),
                };
                (format!("soap = {{ operation = {} }}", quoted(operation)), steps)
            }
        };
        let mode = if self.writes { "mode = \"queue-on-error\"\nprocessor = \"retries\"\n" } else { "" };
        format!(
            "\n{}[service.{name}]\npackage = \"{package}\"\n{endpoint}\n{mode}steps = [{steps}]\n{}",
            summary.unwrap_or_default(),
            self.more,
        )
    }
}
