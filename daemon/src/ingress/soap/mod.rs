//! SOAP endpoints. A request is parsed once, here, for its version, its operation and its typed data.

mod reply;
mod status;

use http::{Method, StatusCode};
use serde_json::Value;

pub use self::reply::Responder;
use super::arrival::{Arrival, not_allowed};
use super::rest::Intake;
use super::{body, describe, rest};
use crate::activity::{Engine, Runtime};
use crate::config::{Plan, Service, SoapEndpoint};
use crate::expr::suggest;
use crate::model::soap::{self, Envelope, Fault, FaultCode, Source, Version};
use crate::model::{Reply, Request};
use crate::offload;
use crate::service::{self, Problem};

enum Asked<'a> {
    Service(&'a Plan, Option<Value>),
    Status(String),
}

/// What has been learnt of a request so far, which decides how it is answered or refused.
struct Reading<'a> {
    runtime: &'a Runtime,
    endpoint: &'a SoapEndpoint,
    plan: Option<&'a Plan>,
    responder: Responder<'a>,
}

pub async fn serve(engine: &Engine, runtime: &Runtime, endpoint: &SoapEndpoint, arrival: Arrival<'_>) -> Reply {
    let (config, peer, head) = (&runtime.config, arrival.peer, &arrival.head);
    if head.method != Method::POST {
        let reads = matches!(head.method, Method::GET | Method::HEAD);
        let document = reads.then(|| describe::wsdl(config, endpoint, head)).flatten();
        return document.unwrap_or_else(|| not_allowed(&[Method::POST]));
    }
    let (mut request, body) = rest::request_of(arrival);
    let responder = Responder::new(Version::claimed_by(&request.message), &endpoint.namespace);
    let mut reading = Reading { runtime, endpoint, plan: None, responder };
    // The operation is in the body, so until that is read only the widest limit can apply.
    let limit =
        endpoint.operations.values().map(|(_, service)| config.max_body_of(Some(service))).max().unwrap_or_default();
    let intake = Intake { limit, may_stream: false };
    let identity =
        match rest::receive(runtime, runtime.packages.get(&endpoint.package), peer, &mut request, body, intake).await {
            Ok(identity) => identity,
            Err(problem) => return reading.refuse(&request, problem, None),
        };
    if request.message.is_costly_to_read()
        && let Err(problem) = Box::pin(body::room_to_work_on(&request.message)).await
    {
        return reading.refuse(&request, problem, None);
    }
    match offload::compute(request.message.is_costly_to_read(), || reading.read(&request)) {
        Err(fault) => reading.refuse(&request, Problem::new(StatusCode::BAD_REQUEST, &fault.reason), Some(fault)),
        Ok(Asked::Status(id)) => {
            match Box::pin(status::look_up(engine, runtime, endpoint, identity.owner, &id)).await {
                Ok(data) => reading.responder.status(endpoint, &data),
                Err(problem) => reading.responder.problem(problem, None),
            }
        }
        Ok(Asked::Service(plan, data)) => {
            let limit = config.max_body_of(plan.service.as_deref());
            if request.message.body.len() > limit {
                return reading.refuse(&request, body::too_large(limit), None);
            }
            if let Some(data) = data {
                request.message.set_data(data);
            }
            request.operation = Some(reading.responder.operation.clone());
            rest::submit(engine, runtime, plan, peer, request, identity, |answered| reading.responder.reply(answered))
                .await
        }
    }
}

impl<'a> Reading<'a> {
    fn read(&mut self, request: &Request) -> Result<Asked<'a>, Fault> {
        let source = Source::of(&request.message).map_err(Fault::client)?;
        let envelope = source.envelope()?;
        self.responder.version = envelope.version;
        let element = envelope.payload().map(|payload| payload.tag_name());
        let operation = element.map_or("", |element| element.name());
        self.responder.operation = operation.to_owned();
        if operation == soap::status::OPERATION {
            refuse_mandatory_headers(&envelope)?;
            let data = envelope.typed(&soap::status::input()).map_err(Fault::client)?;
            return Ok(Asked::Status(data[soap::status::ITEM_ID].as_str().unwrap_or_default().to_owned()));
        }
        let served = self.endpoint.service(operation).and_then(|(name, service)| Some((self.plan_of(name)?, service)));
        let (plan, service) = served.ok_or_else(|| self.unknown(operation))?;
        (self.plan, self.responder.service) = (Some(plan), Some(&**service));
        // A receipt for a backend's operation goes in that operation's namespace.
        if let Some(namespace) =
            element.and_then(|element| element.namespace()).filter(|_| service.passes_soap_through())
        {
            self.responder.namespace = namespace.to_owned().into();
        }
        Ok(Asked::Service(plan, typed_data(service, &envelope)?))
    }

    fn plan_of(&self, service: &str) -> Option<&'a Plan> {
        self.runtime.services.get(service).map(|(plan, _)| &**plan)
    }

    fn unknown(&self, operation: &str) -> Fault {
        if operation.is_empty() {
            return Fault::client("the Body is empty; its first element must name the operation");
        }
        let operation = format!("{operation:.100}");
        let known = self.endpoint.operations.keys().map(|name| &**name).chain([soap::status::OPERATION]);
        Fault::client(format!("there is no operation `{operation}`{}", suggest(&operation, known)))
    }

    /// With the service's response rows or, until the service is known, those of any service here.
    fn refuse(&self, request: &Request, problem: Problem, fault: Option<Fault>) -> Reply {
        let all = self.endpoint.operations.values().filter_map(|(name, _)| self.plan_of(name));
        let mut plans = self.plan.into_iter().chain(all.filter(|_| self.plan.is_none()));
        plans.clone().take(1).for_each(|plan| service::note_refusal(self.runtime, plan, &problem));
        let row = plans.find_map(|plan| service::refuse(plan, request, problem.clone()).row);
        self.responder.with_row(self.responder.problem(problem, fault), row, None)
    }
}

fn typed_data(service: &Service, envelope: &Envelope<'_>) -> Result<Option<Value>, Fault> {
    // A backend that is sent the whole envelope answers for its headers itself.
    if !service.forwards() {
        refuse_mandatory_headers(envelope)?;
    }
    let input = service.soap.as_ref().and_then(|soap| soap.input.as_ref());
    input.map(|input| envelope.typed(input)).transpose().map_err(Fault::client)
}

fn refuse_mandatory_headers(envelope: &Envelope<'_>) -> Result<(), Fault> {
    let Some(header) = envelope.mandatory_header() else { return Ok(()) };
    let reason = format!("the header `{header:.100}` must be understood, and this service does not read it");
    Err(Fault::new(FaultCode::must_understand(), reason))
}
