//! The checks of SOAP services and their packages.

use super::Checker;
use crate::config::{ANY_OPERATION, Body, Package, Service, SoapOperation, is_own_path};
use crate::expr::Escape;
use crate::model::soap::{QUEUE_ITEM_ID, Version, is_envelope, is_name, status};
use crate::model::{Message, Name, has_dot_segment};

impl Checker<'_> {
    pub(super) fn soap_package(&mut self, name: &Name, package: &Package) {
        let is_uri = |text: &String| url::Url::parse(text).is_ok() && !text.contains(|c: char| c <= ' ');
        self.require(package.namespace.as_ref().is_none_or(is_uri), "namespace", "it must be a URI, such as urn:loans");
        let served = self.config.services.values().any(|service| service.package == *name && service.soap.is_some());
        self.require(package.wsdl.is_none() || served, "wsdl", "the package has no SOAP service to serve it at");
    }

    pub(super) fn soap_service(&mut self, name: &Name, service: &Service) {
        let Some(soap) = &service.soap else {
            if let Some(at) = service.response.iter().position(|row| row.fault.is_some()) {
                self.wrong(&format!("response.{at}.fault"), "only a SOAP service answers with a fault");
            }
            return;
        };
        let (key, operation) = ("soap.operation", &*soap.operation);
        if operation == ANY_OPERATION {
            self.require(soap.is_untyped(), key, "`*` takes any operation, so it has no `input` or `output`");
        } else {
            self.require(is_name(operation), key, "it must be an XML element's local name, or `*`");
        }
        let taken = [status::OPERATION, &format!("{}Response", status::OPERATION), QUEUE_ITEM_ID].contains(&operation);
        self.require(!taken, key, "every endpoint has an element of this name already");
        let response = service.soap_response();
        let receipts = response.0.iter().filter(|field| field.name == QUEUE_ITEM_ID).count();
        self.require(receipts < 2, "soap.output", "`QueueItemID` is added for you");
        self.soap_path(name, service, soap);
        if let Some(input) = &soap.input {
            let declared: Vec<_> = input.0.iter().map(|field| field.name.as_str()).collect();
            self.reads_only(service, "data", &declared, "`input` has no field");
        }
        for (at, row) in service.response.iter().enumerate() {
            let cause = "it must be XML: an envelope, or what goes in its Body";
            self.require(row.content.body.as_ref().is_none_or(can_answer_soap), &format!("response.{at}.body"), cause);
        }
    }

    fn soap_path(&mut self, name: &Name, service: &Service, soap: &SoapOperation) {
        let path = soap.path_in(&service.package);
        let plain = soap
            .path
            .as_ref()
            .unwrap_or(&path)
            .bytes()
            .all(|byte| byte.is_ascii_graphic() && !b"?#{}\"<>".contains(&byte));
        let usable = plain && path.starts_with('/') && !has_dot_segment(&path);
        self.require(usable, "soap.path", "write a fixed path, such as \"/services/Loans\"");
        self.require(!is_own_path(&path), "soap.path", "this path is the daemon's own");
        for (other_name, other) in &self.config.services {
            if other.rest.as_ref().is_some_and(|route| route.path == path) {
                self.wrong("soap", format!("{path} is the route of the service `{other_name}`"));
            }
            let Some(theirs) = other.soap.as_ref().filter(|_| other_name < name) else { continue };
            let same_path = theirs.path_in(&other.package) == path;
            let answers =
                |a: &SoapOperation, b: &SoapOperation| a.operation.strip_suffix("Response") == Some(&b.operation);
            if same_path && other.package != service.package {
                self.wrong("soap", format!("{path} belongs to the package `{}`", other.package));
            } else if same_path
                && (theirs.operation == soap.operation || answers(soap, theirs) || answers(theirs, soap))
            {
                self.wrong("soap.operation", format!("it clashes with the operation of the service `{other_name}`"));
            }
        }
    }
}

/// JSON fills the output's fields.
fn can_answer_soap(body: &Body) -> bool {
    match body {
        Body::Json(_) | Body::Template(_, Escape::Json) => true,
        Body::Template(xml, Escape::Xml) => {
            let sample = xml.with_holes_as("x");
            is_envelope(&Version::V11.message(&sample)) || is_envelope(&Message::typed("text/xml", sample))
        }
        Body::Template(..) => false,
    }
}
