//! All that is decided about a request before anything runs or is stored.

use http::StatusCode;

use super::answer::Problem;
use super::keys::{Keyed, Sender};
use crate::activity::order_key;
use crate::config::{Config, Mode, Plan, Schema, Service};
use crate::expr::Scope;
use crate::model::{Name, Request};
use crate::offload;
use crate::queue::{Facts, Keys};

pub struct Admitted {
    pub mode: Mode,
    pub queue: Name,
    pub keys: Keys,
    /// Its package, and what follows from its idempotency key.
    pub facts: Facts,
}

impl Admitted {
    /// With no keys, and no condition tested.
    pub fn plain(plan: &Plan) -> Self {
        let facts = Facts { package: plan.package.clone(), ..Facts::default() };
        Self { mode: Mode::Sync, queue: plan.last_queue().clone(), keys: Keys::default(), facts }
    }
}

pub fn admit(
    config: &Config,
    plan: &Plan,
    service: &Service,
    scope: &Scope<'_>,
    sender: Sender<'_>,
    prefer_async: bool,
) -> Result<Admitted, Problem> {
    if let Some(schema) = &service.schema {
        offload::compute(scope.request.message.is_costly_to_read(), || validate(schema, scope.request))
            .map_err(|cause| Problem::new(StatusCode::BAD_REQUEST, cause))?;
    }
    let Keyed { dedupe, fingerprint, sender, caller_key } = Keyed::new(config, plan, service, scope, sender)?;
    let facts = Facts { package: plan.package.clone(), fingerprint, sender, caller_key, ..Facts::default() };
    if !plan.can_queue {
        return Ok(Admitted { facts, ..Admitted::plain(plan) });
    }
    let is_async =
        prefer_async || service.async_when.as_ref().map_or(Ok(false), |when| when.holds("async_when", scope))?;
    Ok(Admitted {
        mode: if is_async { Mode::Async } else { service.mode },
        queue: plan.queue_for(scope)?.clone(),
        keys: Keys { order: order_key(service.order_by.as_ref(), scope)?, dedupe },
        facts,
    })
}

fn validate(schema: &Schema, request: &Request) -> Result<(), String> {
    let data = request.message.data().map_err(|cause| cause.to_string())?;
    schema.validate(data.ok_or("the body must be JSON, a form or XML, to match the service's schema")?)
}
