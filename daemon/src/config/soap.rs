//! `service.soap`, a call's `soap`, a response row's `fault`, and the endpoints that services add up to.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::HeaderName;
use http::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::check::Checker;
use super::{Action, Body, Config, Content, HeaderTemplate, Headers, Mode, Package, Service};
use crate::expr::{Escape, ExprError, Scope, Template};
use crate::model::soap::{
    Fault, FaultCode, Field, Fields, Occurs, QUEUE_ITEM_ID, Source, Version, is_envelope, is_name, status,
};
use crate::model::{Message, Name, Request, xml};

/// The operation of a service that takes what no other names.
pub const ANY_OPERATION: &str = "*";

/// A SOAP operation. With neither `input` nor `output`, its XML is not checked.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SoapOperation {
    /// The local name of the body's first element, or `*`.
    pub operation: Name,
    /// `/soap/PACKAGE` by default.
    pub path: Option<String>,
    /// Each field's name and type, such as `{ Number = "string", Amount = "decimal?" }`.
    #[schemars(with = "Option<BTreeMap<String, serde_json::Value>>")]
    pub input: Option<Fields>,
    #[schemars(with = "Option<BTreeMap<String, serde_json::Value>>")]
    pub output: Option<Fields>,
}

impl SoapOperation {
    pub fn path_in(&self, package: &str) -> String {
        self.path.clone().unwrap_or_else(|| format!("/soap/{package}"))
    }
}

impl Service {
    /// For a request that did not come through the SOAP endpoint just now, such as a stored one: gives it its
    /// operation and its typed data. It does nothing for another kind of service.
    pub fn read_soap(&self, request: &mut Request) -> Result<(), String> {
        let Some(soap) = self.soap.as_ref().filter(|soap| soap.input.is_some() || request.operation.is_none()) else {
            return Ok(());
        };
        let source = Source::of(&request.message).map_err(|cause| cause.to_string())?;
        let envelope = source.envelope().map_err(|fault| fault.reason)?;
        let operation = envelope.payload().map_or("", |payload| payload.tag_name().name());
        if ![ANY_OPERATION, operation].contains(&&*soap.operation) {
            return Err(format!("the Body's first element is not `{}`", soap.operation));
        }
        let data = soap.input.as_ref().map(|input| envelope.typed(input)).transpose().map_err(|bad| bad.to_string())?;
        request.operation = Some(operation.to_owned());
        data.into_iter().for_each(|data| request.message.set_data(data));
        Ok(())
    }

    pub fn forwards(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.action, Action::Forward { .. }))
    }

    /// Whether it fronts a SOAP backend, whose envelopes it neither checks nor makes.
    pub fn passes_soap_through(&self) -> bool {
        self.soap.as_ref().is_some_and(|soap| soap.input.is_none() && soap.output.is_none()) && self.forwards()
    }

    /// What the response element holds: the output, a receipt, or either.
    pub fn soap_response(&self) -> Fields {
        let output = self.soap.iter().flat_map(|soap| &soap.output).flat_map(|output| output.0.clone());
        let optional = |field: Field| match field.occurs {
            Occurs::Once => Field { occurs: Occurs::Optional, ..field },
            _ => field,
        };
        match (self.mode, &self.async_when) {
            (Mode::Async, _) => Fields::receipt(),
            (_, Some(_)) => Fields(output.chain(Fields::receipt().0).map(optional).collect()),
            (_, None) => Fields(output.collect()),
        }
    }
}

/// One path, and the operations that are served there.
#[derive(Debug)]
pub struct SoapEndpoint {
    pub package: Name,
    pub namespace: String,
    /// Each operation's service, with its name.
    pub operations: BTreeMap<Name, (Name, Arc<Service>)>,
}

impl SoapEndpoint {
    pub fn service(&self, operation: &str) -> Option<&(Name, Arc<Service>)> {
        self.operations.get(operation).or_else(|| self.operations.get(ANY_OPERATION))
    }

    /// What `GetExecutionRequest` answers with here.
    pub fn status_output(&self) -> Fields {
        let operations = self.operations.values().filter_map(|(_, service)| service.soap.as_ref());
        status::output(operations.filter_map(|soap| Some((&*soap.operation, soap.output.as_ref()?))))
    }
}

impl Package {
    pub fn namespace_of(&self, name: &str) -> String {
        self.namespace.clone().unwrap_or_else(|| format!("urn:raincheck:{name}"))
    }
}

/// By path.
pub(super) fn endpoints(config: &Config) -> BTreeMap<String, SoapEndpoint> {
    let mut endpoints = BTreeMap::new();
    for (name, service) in &config.services {
        let (Some(soap), Some(package)) = (&service.soap, config.packages.get(&service.package)) else { continue };
        let endpoint = endpoints.entry(soap.path_in(&service.package)).or_insert_with(|| SoapEndpoint {
            package: service.package.clone(),
            namespace: package.namespace_of(&service.package),
            operations: BTreeMap::new(),
        });
        endpoint.operations.insert(soap.operation.clone(), (name.clone(), service.clone()));
    }
    endpoints
}

/// The action of a SOAP 1.1 call, or a table that says more.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected an action, or { action, version = \"1.2\", header }")]
pub(super) enum SoapCall {
    Action(String),
    Table {
        action: String,
        #[serde(default)]
        version: Version,
        /// A template for what goes in the envelope's Header.
        header: Option<String>,
    },
}

impl SoapCall {
    /// The envelope becomes part of the body's template, so from here on it is a call like any other.
    pub(super) fn content(
        self,
        mut headers: Headers<HeaderTemplate>,
        body: Option<Template>,
    ) -> Result<Content, String> {
        let (action, version, header) = match self {
            Self::Action(action) => (action, Version::V11, None),
            Self::Table { action, version, header } => (action, version, header),
        };
        if action.contains(['"', '\\']) || action.contains(char::is_control) {
            return Err("a SOAP action is a URI, with no quotes of its own".into());
        }
        let body = body.ok_or("`soap` needs a `body`: the XML that goes in the envelope's Body")?;
        let envelope = Template::try_from(version.envelope(header.as_deref(), body.source()))?;
        xml::parse(&envelope.with_holes_as("x")).map_err(|cause| format!("in its envelope, {cause}"))?;
        let content_type = version.content_type();
        let defaults = match version {
            Version::V11 => {
                vec![
                    (CONTENT_TYPE, content_type.into()),
                    (HeaderName::from_static("soapaction"), format!("\"{action}\"")),
                ]
            }
            Version::V12 if action.is_empty() => vec![(CONTENT_TYPE, content_type.into())],
            Version::V12 => vec![(CONTENT_TYPE, format!("{content_type}; action=\"{action}\""))],
        };
        for (name, value) in defaults {
            if !headers.0.iter().any(|(given, _)| *given == name) {
                headers.0.push((name, HeaderTemplate::Template(value.try_into()?)));
            }
        }
        Content::new(headers, None, Some(envelope))
    }
}

/// A SOAP fault to answer with.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FaultRow {
    /// Such as `Client` or `Server.Locked`.
    pub code: FaultCode,
    pub reason: Template,
}

impl FaultRow {
    pub fn render(&self, scope: &Scope<'_>) -> Result<Fault, ExprError> {
        Ok(Fault::new(self.code.clone(), self.reason.render("reason", Escape::Text, scope)?))
    }
}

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
            let untyped = soap.input.is_none() && soap.output.is_none();
            self.require(untyped, key, "`*` takes any operation, so it has no `input` or `output`");
        } else {
            self.require(is_name(operation), key, "it must be an XML element's local name, or `*`");
        }
        let taken = [status::OPERATION, &format!("{}Response", status::OPERATION), QUEUE_ITEM_ID].contains(&operation);
        self.require(!taken, key, "every endpoint has an element of this name already");
        let response = service.soap_response();
        let receipts = response.0.iter().filter(|field| field.name == QUEUE_ITEM_ID).count();
        self.require(receipts < 2, "soap.output", "`QueueItemID` is added for you");
        self.soap_path(name, service, soap);
        self.reads_declared_fields(service, soap);
        for (at, row) in service.response.iter().enumerate() {
            let Some(Body::Template(body, escape)) = &row.content.body else { continue };
            let sample = Message::typed("text/xml", body.with_holes_as("x"));
            let in_envelope = Version::V11.message(&body.with_holes_as("x"));
            let usable =
                *escape == Escape::Json || (*escape == Escape::Xml && [sample, in_envelope].iter().any(is_envelope));
            self.require(
                usable,
                &format!("response.{at}.body"),
                "it must be XML: an envelope, or what goes in its Body",
            );
        }
    }

    fn soap_path(&mut self, name: &Name, service: &Service, soap: &SoapOperation) {
        let path = soap.path_in(&service.package);
        let plain = path.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#{}\"<>".contains(&byte));
        let usable = plain && path.starts_with('/') && !crate::model::has_dot_segment(&path);
        self.require(usable, "soap.path", "write a fixed path, such as \"/services/Loans\"");
        self.require(!path.starts_with("/_"), "soap.path", "paths that start with /_ are the daemon's");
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

    /// A misspelt field would otherwise make a condition false for ever, or fail every request.
    fn reads_declared_fields(&mut self, service: &Service, soap: &SoapOperation) {
        let Some(input) = &soap.input else { return };
        let declared = || input.0.iter().map(|field| field.name.as_str());
        let settings = [
            ("async_when", &service.async_when),
            ("queue_when", &service.queue_when),
            ("reject_when", &service.reject_when),
            ("order_by", &service.order_by),
            ("idempotency_key", &service.idempotency_key),
        ];
        for (key, expr) in settings {
            let read = expr.iter().flat_map(|expr| expr.names_under("request", "data"));
            for field in read.filter(|field| !declared().any(|known| known == *field)) {
                self.wrong(key, format!("`input` has no field `{field}`{}", crate::expr::suggest(field, declared())));
            }
        }
    }
}
