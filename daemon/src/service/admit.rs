//! All that is decided about a request before anything runs or is stored.

use http::StatusCode;

use super::Problem;
use crate::activity::order_key;
use crate::config::{Mode, Plan, Schema, Service};
use crate::expr::Scope;
use crate::model::{Digest, Name, Request, digest, header};
use crate::queue::Keys;

pub struct Admitted {
    pub mode: Mode,
    pub queue: Name,
    pub keys: Keys,
    /// Of the request, if its idempotency key came as a header.
    pub fingerprint: Option<Digest>,
}

impl Admitted {
    /// With no keys, and no condition tested.
    pub fn plain(plan: &Plan) -> Self {
        Self { mode: Mode::Sync, queue: plan.last_queue().clone(), keys: Keys::default(), fingerprint: None }
    }
}

pub fn admit(
    plan: &Plan,
    service: &Service,
    scope: &Scope<'_>,
    key_scope: &Digest,
    prefer_async: bool,
) -> Result<Admitted, Problem> {
    let request = scope.request;
    if let Some(schema) = &service.schema {
        validate(schema, request).map_err(|cause| Problem::new(StatusCode::BAD_REQUEST, cause))?;
    }
    if !plan.can_queue {
        return Ok(Admitted::plain(plan));
    }
    let is_async =
        prefer_async || service.async_when.as_ref().map_or(Ok(false), |when| when.holds("async_when", scope))?;
    let scoped = |key: &[u8]| digest([plan.target.0.as_bytes(), key_scope, key]);
    let (dedupe, fingerprint) = match (&service.idempotency_key, request.message.headers.get(header::IDEMPOTENCY_KEY)) {
        // Requests that all have an empty key are not repeats of each other.
        (Some(expr), _) => (
            Some(expr.text("idempotency_key", scope)?).filter(|key| !key.is_empty()).map(|key| scoped(key.as_bytes())),
            None,
        ),
        (None, Some(key)) => {
            let key = key.as_bytes();
            let key = key.strip_prefix(b"\"").and_then(|key| key.strip_suffix(b"\"")).unwrap_or(key);
            if key.is_empty() {
                return Err(Problem::new(StatusCode::BAD_REQUEST, "the Idempotency-Key header is empty"));
            }
            let query = request.query.as_deref().unwrap_or_default();
            let parts =
                [request.method.as_str().as_bytes(), request.path.as_bytes(), query.as_bytes(), &request.message.body];
            (Some(scoped(key)), Some(digest(parts)))
        }
        (None, None) => (None, None),
    };
    Ok(Admitted {
        mode: if is_async { Mode::Async } else { service.mode },
        queue: plan.queue_for(scope)?.clone(),
        keys: Keys { order: order_key(service.order_by.as_ref(), scope)?, dedupe },
        fingerprint,
    })
}

/// The error names the field but not its value, which may be one that is never to be shown.
fn validate(schema: &Schema, request: &Request) -> Result<(), String> {
    let data = request.message.data().map_err(|cause| cause.to_string())?;
    let data = data.ok_or("the body must be JSON, a form or XML, to match the service's schema")?;
    schema.validator.validate(data).map_err(|error| {
        let place = error.instance_path().to_string();
        format!(
            "the body does not match the service's schema at {}: {}",
            if place.is_empty() { "/" } else { &place },
            error.masked()
        )
    })
}
