//! WSDL 1.1 for an endpoint: wrapped document/literal, bound to both versions of SOAP.

use super::type_name;
use crate::config::{ANY_OPERATION, Config, Mode, SoapEndpoint};
use crate::model::soap::{Field, Fields, Kind, Occurs, status};
use crate::model::{TargetKind, fill, xml};

/// Whatever the backend takes and gives.
const ANYTHING: &str = r#"<xs:any processContents="lax" minOccurs="0" maxOccurs="unbounded"/>"#;

/// Has JAX-WS pass the request and the response whole. Other tools ignore it.
const WHOLE: &str =
    r#"<bindings xmlns="http://java.sun.com/xml/ns/jaxws"><enableWrapperStyle>false</enableWrapperStyle></bindings>"#;

struct Operation<'a> {
    name: &'a str,
    /// The request's element and, unless it is one-way, the response's. No fields means anything.
    elements: Vec<(String, Option<Fields>)>,
    /// Whether it can answer with the fault that carries a receipt.
    queues: bool,
}

pub fn wsdl(config: &Config, endpoint: &SoapEndpoint, address: &str) -> String {
    let operations = operations(config, endpoint);
    let each = |depth: usize, lines: &dyn Fn(&Operation<'_>) -> Vec<String>| {
        indented(depth, operations.iter().flat_map(lines).collect()).join("\n")
    };
    fill(
        include_str!("template.wsdl"),
        &[
            ("name", &type_name(&endpoint.package)),
            ("namespace", &xml::escape_lossy(&endpoint.namespace)),
            ("address", &xml::escape_lossy(address)),
            ("elements", &each(3, &|operation| operation.schema())),
            ("messages", &each(1, &|operation| operation.messages())),
            ("operations", &each(2, &|operation| operation.in_port_type())),
            ("bindings11", &each(2, &|operation| operation.in_binding("soap"))),
            ("bindings12", &each(2, &|operation| operation.in_binding("soap12"))),
        ],
    )
}

fn operations<'a>(config: &Config, endpoint: &'a SoapEndpoint) -> Vec<Operation<'a>> {
    let named = endpoint.operations.iter().filter(|(name, _)| &***name != ANY_OPERATION);
    let services = named.map(|(name, (service_name, service))| {
        let waits = service.mode != Mode::Async && !service.one_way;
        let mut elements = vec![(name.to_string(), service.soap.as_ref().and_then(|soap| soap.input.clone()))];
        if !service.one_way {
            let is_the_backends = waits && service.passes_soap_through();
            elements.push((format!("{name}Response"), (!is_the_backends).then(|| service.soap_response())));
        }
        let queues = waits && config.plan(TargetKind::Service, service_name).is_some_and(|plan| plan.can_queue);
        Operation { name, elements, queues }
    });
    let name = status::OPERATION;
    let elements =
        vec![(name.into(), Some(status::input())), (format!("{name}Response"), Some(endpoint.status_output()))];
    services.chain([Operation { name, elements, queues: false }]).collect()
}

impl Operation<'_> {
    fn schema(&self) -> Vec<String> {
        self.elements.iter().flat_map(|(name, fields)| complex(&format!("name=\"{name}\""), fields.as_ref())).collect()
    }

    fn messages(&self) -> Vec<String> {
        let message = |(name, _): &(String, _)| {
            let part = format!("<part name=\"parameters\" element=\"tns:{name}\"/>");
            nested("message", &format!("name=\"{name}\""), vec![part])
        };
        self.elements.iter().flat_map(message).collect()
    }

    fn in_port_type(&self) -> Vec<String> {
        let messages = ["input", "output"].into_iter().zip(&self.elements);
        let messages = messages.map(|(way, (name, _))| format!("<{way} message=\"tns:{name}\"/>"));
        let fault = self.queues.then(|| r#"<fault name="Queued" message="tns:QueuedRequestFault"/>"#.to_owned());
        let whole = self.reuses_a_name().then(|| WHOLE.to_owned());
        nested(
            "operation",
            &format!("name=\"{}\"", self.name),
            whole.into_iter().chain(messages).chain(fault).collect(),
        )
    }

    /// JAX-WS makes each field a parameter, and fails on an input and an output of one name but not of one class.
    fn reuses_a_name(&self) -> bool {
        let [(_, Some(input)), (_, Some(output))] = &self.elements[..] else { return false };
        let clash =
            |a: &Field, b: &Field| a.name.eq_ignore_ascii_case(&b.name) && (a != b || matches!(a.kind, Kind::Table(_)));
        input.0.iter().any(|a| output.0.iter().any(|b| clash(a, b)))
    }

    fn in_binding(&self, soap: &str) -> Vec<String> {
        let action = percent_encoding::utf8_percent_encode(self.name, percent_encoding::CONTROLS);
        let action = format!("<{soap}:operation soapAction=\"urn:{action}\"/>");
        let ways = ["input", "output"].into_iter().take(self.elements.len());
        let bodies = ways.map(|way| format!("<{way}><{soap}:body use=\"literal\"/></{way}>"));
        let fault =
            self.queues.then(|| format!(r#"<fault name="Queued"><{soap}:fault name="Queued" use="literal"/></fault>"#));
        nested(
            "operation",
            &format!("name=\"{}\"", self.name),
            [action].into_iter().chain(bodies).chain(fault).collect(),
        )
    }
}

fn complex(attributes: &str, fields: Option<&Fields>) -> Vec<String> {
    let mut children = if fields.is_some() { Vec::new() } else { vec![ANYTHING.to_owned()] };
    for field in fields.iter().flat_map(|fields| &fields.0) {
        let occurs = match field.occurs {
            Occurs::Once => "",
            Occurs::Optional => r#" minOccurs="0""#,
            Occurs::Repeated => r#" minOccurs="0" maxOccurs="unbounded""#,
        };
        let attributes = format!("name=\"{}\"{occurs}", field.name);
        match &field.kind {
            Kind::Simple(simple) => children.push(format!("<xs:element {attributes} type=\"xs:{}\"/>", simple.name())),
            Kind::Table(fields) => children.extend(complex(&attributes, Some(fields))),
        }
    }
    nested("xs:element", attributes, nested("xs:complexType", "", nested("xs:sequence", "", children)))
}

fn nested(tag: &str, attributes: &str, children: Vec<String>) -> Vec<String> {
    let start = format!("<{}>", format!("{tag} {attributes}").trim_end());
    [start].into_iter().chain(indented(1, children)).chain([format!("</{tag}>")]).collect()
}

fn indented(depth: usize, lines: Vec<String>) -> Vec<String> {
    lines.into_iter().map(|line| "  ".repeat(depth) + &line).collect()
}
