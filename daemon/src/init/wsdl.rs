//! A backend's operations, from WSDL 1.1.

use std::collections::HashSet;
use std::path::Path;

use anyhow::ensure;
use roxmltree::{Document, Node};

use super::{Backend, Endpoint, Operation, quoted, slug};
use crate::config::{ANY_OPERATION, WSDL_NAMESPACE, Wsdl};
use crate::model::soap::status;
use crate::model::xml;

/// WSDL does not say which operations only read, so their names must.
const READS: [&str; 12] =
    ["get", "list", "find", "search", "query", "read", "fetch", "lookup", "retrieve", "is", "has", "ping"];

pub(super) fn read(path: &Path) -> anyhow::Result<Backend> {
    let path = std::path::absolute(path)?;
    let wsdl = Wsdl::try_from(path.clone()).map_err(anyhow::Error::msg)?;
    let documents = Documents(wsdl.texts().map(xml::parse).collect::<Result<_, _>>()?);
    let service = documents.all("service").next();
    let address =
        documents.all("service").flat_map(|service| service.descendants()).find(|node| Wsdl::is_soap(*node, "address"));
    let mut backend = Backend {
        title: service.and_then(|service| service.attribute("name")).unwrap_or_default().to_owned(),
        url: address.and_then(|address| address.attribute("location")).map(str::to_owned),
        package: format!("# Served at ?wsdl, with the daemon's address.\nwsdl = {}\n", quoted(&path.to_string_lossy())),
        ..Backend::default()
    };
    let namespace = documents.0[0].root_element().attribute("targetNamespace");
    if let Some(namespace) = namespace.filter(|namespace| url::Url::parse(namespace).is_ok()) {
        backend.package += &format!("namespace = {}\n", quoted(namespace));
    }
    let mut routed = HashSet::new();
    for binding in documents.all("binding").filter(|binding| soap_child(*binding, "binding").is_some()) {
        for bound in children(binding, "operation") {
            let Some((element, operation)) = documents.operation(binding, bound) else { continue };
            if element == status::OPERATION {
                backend.left_out.push(format!("{element}, which the daemon answers itself"));
            } else if routed.insert(element) {
                backend.operations.push(operation);
            }
        }
    }
    ensure!(address.is_some() || !routed.is_empty(), "{} describes no SOAP operation", path.display());
    backend.operations.push(Operation {
        name: "other-operations".into(),
        summary: "Whatever is not named above.".into(),
        endpoint: Endpoint::Soap(ANY_OPERATION.into()),
        writes: false,
        more: String::new(),
    });
    Ok(backend)
}

/// A WSDL and what it imports.
struct Documents<'a>(Vec<Document<'a>>);

impl<'a> Documents<'a> {
    fn all(&self, kind: &'static str) -> impl Iterator<Item = Node<'_, 'a>> {
        self.0.iter().flat_map(move |document| children(document.root_element(), kind))
    }

    /// The definition that an attribute of `node` names.
    fn referred(&self, node: Node<'_, '_>, attribute: &str, kind: &'static str) -> Option<Node<'_, 'a>> {
        let name = xml::local_name(node.attribute(attribute)?);
        self.all(kind).find(|defined| defined.attribute("name") == Some(name))
    }

    /// An operation, with the name of its request's first element: in document style that need not be its own.
    fn operation(&self, binding: Node<'_, '_>, bound: Node<'_, '_>) -> Option<(String, Operation)> {
        let name = bound.attribute("name")?;
        let port_type = self.referred(binding, "type", "portType")?;
        let declared = children(port_type, "operation").find(|declared| declared.attribute("name") == Some(name))?;
        let style = |node, kind| soap_child(node, kind)?.attribute("style");
        let element = if style(bound, "operation").or(style(binding, "binding")) == Some("rpc") {
            name
        } else {
            let message = self.referred(children(declared, "input").next()?, "message", "message")?;
            let input = children(bound, "input").next()?;
            let in_header = |part| {
                input.children().any(|child| child.has_tag_name("header") && child.attribute("part") == Some(part))
            };
            let mut parts = children(message, "part");
            xml::local_name(parts.find(|part| !part.attribute("name").is_some_and(in_header))?.attribute("element")?)
        };
        let one_way = children(declared, "output").next().is_none();
        let operation = Operation {
            name: name.to_owned(),
            summary: children(declared, "documentation").next().map(xml::text).unwrap_or_default().into_owned(),
            endpoint: Endpoint::Soap(element.to_owned()),
            writes: one_way || !slug(name, "").split('-').next().is_some_and(|verb| READS.contains(&verb)),
            more: if one_way { "one_way = true\n" } else { "" }.into(),
        };
        Some((element.to_owned(), operation))
    }
}

fn children<'d, 'a>(parent: Node<'d, 'a>, kind: &'static str) -> impl Iterator<Item = Node<'d, 'a>> {
    parent.children().filter(move |child| child.has_tag_name((WSDL_NAMESPACE, kind)))
}

fn soap_child<'d, 'a>(parent: Node<'d, 'a>, name: &str) -> Option<Node<'d, 'a>> {
    parent.children().find(|child| Wsdl::is_soap(*child, name))
}
