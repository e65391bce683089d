//! From an answer to an envelope.

use std::borrow::Cow;
use std::fmt::Display;

use http::header::{CONTENT_TYPE, LOCATION, RETRY_AFTER, SET_COOKIE, WWW_AUTHENTICATE};
use http::{HeaderName, StatusCode};
use raincheck_common::item::Status;
use serde_json::{Value, json};

use crate::activity::is_worth_retrying;
use crate::config::{Config, Service, SoapEndpoint, SoapOperation};
use crate::ingress::rest;
use crate::model::soap::{Fault, Fields, Mismatch, QUEUE_ITEM_ID, Source, Version, is_envelope};
use crate::model::{Data, ItemId, Message, Reply, Root, Unreadable, header};
use crate::service::{Answer, Answered, Problem, Row};

/// Refusals that HTTP clients and proxies act on, which keep their status under a fault.
const KEPT_STATUSES: [u16; 6] = [401, 403, 408, 413, 429, 503];
const RECEIPT_HEADERS: [HeaderName; 2] = [LOCATION, header::ITEM];

pub struct Responder<'a> {
    pub version: Version,
    pub namespace: Cow<'a, str>,
    /// Empty until it is known.
    pub operation: String,
    pub service: Option<&'a Service>,
}

impl<'a> Responder<'a> {
    pub fn new(version: Version, namespace: &'a str) -> Self {
        Self { version, namespace: namespace.into(), operation: String::new(), service: None }
    }

    /// For the request that an item holds, if it came by SOAP.
    pub fn for_item(config: &'a Config, found: &crate::queue::Item) -> Option<Self> {
        let (request, target) = (&found.request, &found.state.lane.target);
        let service = config.plans.get(target)?.service.as_deref()?;
        let endpoint = config.soap_endpoints.get(&service.soap.as_ref()?.path_in(&service.package))?;
        let unaddressed = Self::new(Version::claimed_by(&request.message), &endpoint.namespace);
        Some(Self { operation: request.operation.clone()?, service: Some(service), ..unaddressed })
    }

    pub fn reply(&self, answered: Answered) -> Reply {
        let Answered { answer, row, cookie, .. } = answered;
        let item = if let Answer::Receipt { id, .. } = answer { Some(id) } else { None };
        let usual = match answer {
            _ if self.service.is_some_and(|service| service.one_way) => {
                rest::reply_of(Answered { answer, row: None, cookie: None, item }, true)
            }
            Answer::Result { reply, succeeded } => self.result(reply, succeeded),
            Answer::Receipt { id, asked_for, .. } => self.receipt(id, asked_for),
            Answer::Problem(problem) => self.problem(problem, None),
        };
        let mut reply = self.with_row(usual, row, item);
        if let Some(cookie) = cookie {
            reply.message.headers.append(SET_COOKIE, cookie);
        }
        reply
    }

    /// The answer to `GetExecutionRequest`.
    pub(super) fn status(&self, endpoint: &SoapEndpoint, data: &Value) -> Reply {
        self.response(&endpoint.status_output(), data).unwrap_or_else(|bad| self.fault(&Fault::server(bad), None))
    }

    fn response(&self, fields: &Fields, data: &Value) -> Result<Reply, Mismatch> {
        let element = fields.element(&format!("{}Response", self.operation), &self.namespace, data)?;
        Ok(Reply::new(StatusCode::OK, self.version.message(&element)))
    }

    fn fault(&self, fault: &Fault, item: Option<ItemId>) -> Reply {
        fault.reply(self.version, &self.namespace, item.map(|id| id.to_string()).as_deref())
    }

    /// `fault` is the one to send, if the problem has one of its own.
    pub(super) fn problem(&self, problem: Problem, fault: Option<Fault>) -> Reply {
        let blame = if problem.status.is_client_error() { Fault::client } else { Fault::server };
        let fault = self.fault(&fault.unwrap_or_else(|| blame(problem.text.clone())), None);
        in_place_of(&rest::problem_reply(problem), fault)
    }

    fn receipt(&self, id: ItemId, asked_for: bool) -> Reply {
        let (fields, data) = (Fields::receipt(), json!({ QUEUE_ITEM_ID: id.to_string() }));
        let response = asked_for.then(|| self.response(&fields, &data).ok()).flatten();
        let reply = response.unwrap_or_else(|| {
            let reason = "the request could not be done now; it is stored and will run, so do not send it again";
            self.fault(&Fault::server(reason), Some(id))
        });
        with_headers_of(&rest::receipt(id, Status::Scheduled), reply, RECEIPT_HEADERS)
    }

    fn result(&self, result: Reply, succeeded: bool) -> Reply {
        let soap = self.service.and_then(|service| service.soap.as_ref());
        let untyped = soap.is_some_and(SoapOperation::is_untyped);
        let is_needed_whole = untyped || !self.output().0.is_empty();
        if result.is_incomplete() && is_needed_whole {
            return self.problem(Problem::result_too_long(result.status), None);
        } else if self.service.is_some_and(Service::passes_soap_through) || (untyped && is_envelope(&result.message)) {
            return result;
        }
        if let Some(fault) = Fault::find(&result.message) {
            return self.fault(&fault, None);
        }
        // A result that only a condition has turned down is still the caller's, if it fits.
        match (succeeded || result.status.is_success()).then(|| self.filled(self.output(), &result.message)) {
            Some(Ok(response)) => response,
            Some(Err(fault)) if succeeded => self.fault(&fault, None),
            _ => {
                let text = result.message.text().unwrap_or_default();
                let reason = format!("the service answered {}: {:.500}", result.status, text.trim());
                let callers = result.status.is_client_error() && !is_worth_retrying(result.status);
                let fault = self.fault(&if callers { Fault::client(reason) } else { Fault::server(reason) }, None);
                // Where the backend checks the credentials, its challenge must reach the caller.
                if result.status == StatusCode::UNAUTHORIZED { in_place_of(&result, fault) } else { fault }
            }
        }
    }

    fn output(&self) -> &Fields {
        static NONE: Fields = Fields(Vec::new());
        self.service.and_then(|service| service.soap.as_ref()?.output.as_ref()).unwrap_or(&NONE)
    }

    /// The response that a result's data fills, or the fault that says why it does not.
    fn filled(&self, fields: &Fields, result: &Message) -> Result<Reply, Fault> {
        let unfit = |cause: &dyn Display| {
            Fault::server(format!("the request was carried out, but its result does not fit the output: {cause}"))
        };
        let data = if fields.0.is_empty() { None } else { output_data(result).map_err(|cause| unfit(&cause))? };
        self.response(fields, data.unwrap_or(&Value::Null)).map_err(|bad| unfit(&bad))
    }

    /// `item` is the request's, if it was queued.
    pub(super) fn with_row(&self, usual: Reply, row: Option<Row>, item: Option<ItemId>) -> Reply {
        let Some(Row { status, mut message, has_body, fault }) = row else { return usual };
        let is_json = message.header(CONTENT_TYPE).is_some_and(|label| label.to_ascii_lowercase().contains("json"));
        let own = match (fault, self.service) {
            (Some(fault), _) => Some(in_place_of(&usual, self.fault(&fault, item))),
            _ if !has_body => None,
            _ if !is_json => Some(in_place_of(&usual, self.enveloped(&message))),
            // Data that does not fit leaves the usual receipt: a caller whose request is stored must not get an error.
            (_, Some(service)) if item.is_some() => self.filled(&service.soap_response(), &message).ok(),
            (_, Some(_)) => Some(self.filled(self.output(), &message).unwrap_or_else(|fault| self.fault(&fault, None))),
            // With no operation, there is no response for the data to fill.
            (_, None) => None,
        };
        message.headers.remove(CONTENT_TYPE);
        let mut reply = match own {
            None => usual,
            Some(own) if item.is_some() => with_headers_of(&usual, own, RECEIPT_HEADERS),
            Some(own) => own,
        };
        reply.status = status.unwrap_or(reply.status);
        reply.message.headers.extend(message.headers);
        reply.message.spelling.update(&message.spelling);
        reply
    }

    /// A row's XML, which may be a whole envelope or what goes in the Body.
    fn enveloped(&self, xml: &Message) -> Reply {
        let version = Source::of(xml).ok().and_then(|source| Some(source.envelope().ok()?.version));
        let message = match version {
            Some(version) => Message::typed(version.content_type(), xml.body.bytes().clone()),
            None => self.version.message(&xml.text().unwrap_or_default()),
        };
        Reply::new(
            if Fault::find(&message).is_some() { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK },
            message,
        )
    }
}

/// From XML it keeps the attributes, which say whether an element is nil.
pub(super) fn output_data(result: &Message) -> Result<Option<&Value>, Unreadable> {
    match result.data_as_parsed()? {
        Some(Data { root: Root::Xml(element), .. }) => Ok(Some(element)),
        _ => result.data(),
    }
}

/// The fault, with the status and headers of a refusal that HTTP itself must show.
fn in_place_of(refusal: &Reply, fault: Reply) -> Reply {
    if !KEPT_STATUSES.contains(&refusal.status.as_u16()) {
        return fault;
    }
    Reply { status: refusal.status, ..with_headers_of(refusal, fault, [WWW_AUTHENTICATE, RETRY_AFTER]) }
}

fn with_headers_of(other: &Reply, mut reply: Reply, names: [HeaderName; 2]) -> Reply {
    for name in names {
        if let Some(value) = other.message.headers.get(&name) {
            reply.message.headers.insert(name, value.clone());
        }
    }
    reply
}
