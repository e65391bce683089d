//! What a package's callers build their clients from: its WSDL, its OpenAPI document and a Java client.

mod export;
mod java;
mod openapi;
mod wsdl;

pub use export::Export;
pub use openapi::openapi;
pub use wsdl::wsdl;

use std::sync::Arc;

use crate::config::{Config, Service};
use crate::model::Name;

fn services_of<'a>(config: &'a Config, package: &'a str) -> impl Iterator<Item = (&'a Name, &'a Arc<Service>)> {
    config.services.iter().filter(move |(_, service)| &*service.package == package)
}

/// `loan-desk` as `LoanDesk`, which XML and Java both take as a name.
fn type_name(name: &str) -> String {
    let camel = heck::AsUpperCamelCase(name).to_string();
    if camel.starts_with(char::is_alphabetic) { camel } else { format!("N{camel}") }
}
