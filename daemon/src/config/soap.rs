//! `service.soap`, a call's `soap`, a response row's `fault`, and the endpoints that services add up to.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::HeaderName;
use http::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Action, Config, Content, HeaderTemplate, Headers, Mode, Package, Service};
use crate::expr::{Escape, ExprError, Scope, Template};
use crate::model::soap::{Fault, FaultCode, Field, Fields, Occurs, Source, Version, status};
use crate::model::{Name, Request, Spelling, path, xml};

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
    pub fn is_untyped(&self) -> bool {
        self.input.is_none() && self.output.is_none()
    }

    pub fn path_in(&self, package: &str) -> String {
        self.path
            .as_deref()
            .map(|written| path::canonical(written).into_owned())
            .unwrap_or_else(|| format!("/soap/{package}"))
    }
}

impl Service {
    /// For a request that did not come through the SOAP endpoint just now, such as a stored one: gives it its
    /// operation and its typed data. It does nothing for another kind of service.
    pub fn read_soap(&self, request: &mut Request) -> Result<(), String> {
        let Some(soap) = self.soap.as_ref().filter(|soap| soap.input.is_some() || request.operation.is_none()) else {
            return Ok(());
        };
        crate::offload::compute(request.message.is_costly_to_read(), || {
            let source = Source::of(&request.message).map_err(|cause| cause.to_string())?;
            let envelope = source.envelope().map_err(|fault| fault.reason)?;
            let operation = envelope.payload().map_or("", |payload| payload.tag_name().name());
            if ![ANY_OPERATION, operation].contains(&&*soap.operation) {
                return Err(format!("the Body's first element is not `{}`", soap.operation));
            }
            let data =
                soap.input.as_ref().map(|input| envelope.typed(input)).transpose().map_err(|bad| bad.to_string())?;
            request.operation = Some(operation.to_owned());
            if let Some(data) = data {
                request.message.set_data(data);
            }
            Ok(())
        })
    }

    pub fn forwards(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.action, Action::Forward { .. }))
    }

    /// Whether it fronts a SOAP backend, whose envelopes it neither checks nor makes.
    pub fn passes_soap_through(&self) -> bool {
        self.soap.as_ref().is_some_and(SoapOperation::is_untyped) && self.forwards()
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
#[serde(untagged, deny_unknown_fields, expecting = "this must be an action, or { action, version = \"1.2\", header }")]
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
        headers.1.update(&Spelling::of(["SOAPAction"]));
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
