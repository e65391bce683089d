//! A backend's operations, from WSDL 1.1.

use std::path::Path;

use anyhow::ensure;
use roxmltree::{Document, Node};

use super::{Backend, Endpoint, Operation, quoted, slug};
use crate::config::{ANY_OPERATION, WSDL_NAMESPACE, Wsdl};
use crate::model::soap::status;
use crate::model::xml;

/// WSDL does not say which operations only read, so their names must.
const READS: [&str; 16] = [
    "get", "list", "find", "search", "query", "read", "fetch", "lookup", "retrieve", "is", "has", "ping", "describe",
    "show", "view", "count",
];

pub(super) fn read(path: &Path) -> anyhow::Result<Backend> {
    let path = std::path::absolute(path)?;
    let wsdl = Wsdl::try_from(path.clone()).map_err(anyhow::Error::msg)?;
    let documents = Documents(wsdl.texts().map(xml::parse).collect::<Result<_, _>>()?);
    let not_fetched =
        |url| format!("{url}, which is imported but not fetched; save it beside the WSDL, and run this again");
    let mut backend = Backend {
        title: documents.all("service").find_map(|service| service.attribute("name")).unwrap_or_default().to_owned(),
        package: format!("# Served at ?wsdl, with the daemon's address.\nwsdl = {}\n", quoted(&path.to_string_lossy())),
        left_out: wsdl.remote_imports.iter().map(not_fetched).collect(),
        ..Backend::default()
    };
    let namespace = documents.0[0].root_element().attribute("targetNamespace");
    if let Some(namespace) = namespace.filter(|namespace| url::Url::parse(namespace).is_ok()) {
        backend.package += &format!("namespace = {}\n", quoted(namespace));
    }
    let mut ports = documents.ports(&mut backend.left_out);
    let none = format!("{} describes no SOAP operation", path.display());
    ensure!(!ports.is_empty(), [none].iter().chain(&backend.left_out).cloned().collect::<Vec<_>>().join("\n"));
    // An operation's own address is the one for SOAP 1.1, where it has both.
    ports.sort_by_key(|port| port.is_soap_12);
    ports.iter().for_each(|port| add_port(&mut backend, &documents, port));
    backend.place_of(ports[0].address);
    backend.operations.push(Operation {
        name: "other-operations".into(),
        summary: "Whatever is not named above.".into(),
        endpoint: Endpoint::Soap(ANY_OPERATION.into(), None),
        address: 0,
        writes: false,
        more: String::new(),
    });
    Ok(backend)
}

/// Where a binding's operations are served.
struct Port<'d, 'a> {
    /// `None` if it is in a file that was not read.
    binding: Option<Node<'d, 'a>>,
    /// Empty if the description gives none.
    address: &'d str,
    is_soap_12: bool,
}

fn add_port(backend: &mut Backend, documents: &Documents<'_>, port: &Port<'_, '_>) {
    let Some(binding) = port.binding else { return };
    for bound in children(binding, "operation") {
        let Some((element, operation)) = documents.operation(binding, bound) else {
            let name = bound.attribute("name").unwrap_or_default();
            backend
                .left_out
                .push(format!("{name}, whose request is not described here; it passes through, and is never queued"));
            continue;
        };
        let is_it = |known: &Operation| matches!(&known.endpoint, Endpoint::Soap(name, _) if *name == element);
        let Some(at) = backend.operations.iter().position(is_it) else {
            if element == status::OPERATION {
                backend.left_out.push(format!("{element}, which the daemon answers itself"));
            } else {
                let address = backend.place_of(port.address);
                backend.operations.push(Operation { address, ..operation });
            }
            continue;
        };
        let known = &backend.operations[at];
        if known.name != operation.name {
            let note = format!(
                "{}, whose request is the same element as {}'s; it is served as that",
                operation.name, known.name
            );
            backend.left_out.extend((!backend.left_out.contains(&note)).then_some(note));
            backend.operations[at].writes |= operation.writes;
        } else if port.address.is_empty() || backend.addresses[known.address] == port.address {
            continue;
        } else if port.is_soap_12 && matches!(known.endpoint, Endpoint::Soap(_, None)) {
            backend.operations[at].endpoint = Endpoint::Soap(element, Some(backend.place_of(port.address)));
        } else {
            backend.left_out.push(format!(
                "{} at {}; it is sent to {}",
                known.name, port.address, backend.addresses[known.address]
            ));
        }
    }
}

/// `GetLoan`, `Loan_GetBalance` and `DescribeLoans` read. `GetOrCreateLoan` and `Order_Create` do not.
fn is_a_read(name: &str) -> bool {
    const WRITES: [&str; 10] =
        ["add", "cancel", "create", "delete", "insert", "remove", "save", "set", "submit", "update"];
    let starts_with =
        |part: &str, verbs: &[&str]| slug(part, "").split('-').next().is_some_and(|verb| verbs.contains(&verb));
    // In `Account_GetBalance` the verb follows the subject. In `add_to_list` it comes first.
    let after_subject = name.split(['_', '.']).skip(1).filter(|part| part.contains(char::is_uppercase));
    let does_more = slug(name, "").split('-').any(|word| word == "and" || word == "or");
    // In `Search_Delete` the subject only looks like a verb.
    let writes = after_subject.clone().any(|part| starts_with(part, &WRITES));
    !does_more && !writes && after_subject.chain([name]).any(|part| starts_with(part, &READS))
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

    /// Those that speak SOAP. A binding that no port has is one with no address.
    fn ports(&self, left_out: &mut Vec<String>) -> Vec<Port<'_, 'a>> {
        let is_soap_12 = |node: Node<'_, '_>| node.tag_name().namespace().is_some_and(|uri| uri.ends_with("soap12/"));
        let mut ports = Vec::new();
        for port in self.all("service").flat_map(|service| children(service, "port")) {
            match soap_child(port, "address") {
                Some(address) => ports.push(Port {
                    binding: self.referred(port, "binding", "binding"),
                    address: address.attribute("location").unwrap_or_default(),
                    is_soap_12: is_soap_12(address),
                }),
                None => {
                    left_out.push(format!("the port {}, which is not SOAP", port.attribute("name").unwrap_or_default()))
                }
            }
        }
        let address = ports.first().map_or("", |port| port.address);
        for binding in self.all("binding") {
            if let Some(soap) =
                soap_child(binding, "binding").filter(|_| ports.iter().all(|port| port.binding != Some(binding)))
            {
                let address = if ports.iter().any(|port| port.binding.is_some()) { "" } else { address };
                ports.push(Port { binding: Some(binding), address, is_soap_12: is_soap_12(soap) });
            }
        }
        ports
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
            endpoint: Endpoint::Soap(element.to_owned(), None),
            address: 0,
            writes: one_way || !is_a_read(name),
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

#[test]
fn a_verb_after_the_subject_decides() {
    assert_eq!(["Search_Delete", "Query_Update", "Order_GetUpdates"].map(is_a_read), [false, false, true]);
}
