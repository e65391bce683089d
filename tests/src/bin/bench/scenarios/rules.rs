//! Conditions, mappings and steps.

use raincheck_tests::prelude::json;

use crate::request::{Request, order};
use crate::scenario::Scenario;
use crate::traffic::Traffic;

const CONDITIONS: &str = r#"
    [service.order]
    processor = "sorted"
    reject_when = "result.data.state == 'refused'"
    queue_when = "result.status == 409 || result.text.contains('locked') && request.data.amount > 0"

    [processor.sorted]
    queues = [
        { name = "large", when = "request.data.amount > 100000" },
        { name = "urgent", when = "request.headers['x-priority'] == 'high'" },
        { name = "service" },
    ]
"#;

const MAPPING: &str = r#"
    [[service.order.steps]]
    call = "core"
    path = "/customers/{{ request.data.customer }}/orders/{{ request.params.number }}"
    headers = { x-order = "{{ request.data.number }}" }
    json = "{'total': request.data.amount * 100, 'skus': request.data.lines.map(line, line.sku)}"

    [[service.order.response]]
    on = "queued"
    status = 202
    json = "{'receipt': item.id, 'order': request.data.number}"
"#;

const STEPS: &str = r#"
    steps = [
        { call = "core", method = "GET", path = "/limits", save = "limit" },
        { set = { state = "clipboard.limit.data.state" } },
        { forward = "core", when = "clipboard.state == 'accepted'" },
    ]
"#;

const SIGNED: &str = "connector.core.sign = { scheme = 'standard', secret = 'whsec_c2lnbmluZyBrZXkgb2YgMjQgYnl0ZXMh' }";

pub fn all() -> Vec<Scenario> {
    let queued = || Traffic::mode("async");
    let line = json!({ "required": ["sku"], "properties": { "sku": { "pattern": "^[0-9a-f]+$" } } });
    let schema = json!({
        "required": ["number", "amount"],
        "properties": { "amount": { "type": "integer", "minimum": 1 }, "lines": { "type": "array", "items": line } },
    });
    let checked = queued().file("order.json", schema.to_string()).service("schema = 'order.json'");
    let long = |traffic: Traffic| traffic.sending(Request::order().json(order(16 << 10)));
    vec![
        Scenario::traffic("conditions", "Four, on the request and result", queued().rules(CONDITIONS)).against("async"),
        Scenario::traffic("mapping", "Path, header, body and reply", queued().rules(MAPPING)).against("async"),
        Scenario::traffic("steps", "A call, a `set` and a forward", queued().service(STEPS)).against("async"),
        Scenario::traffic("schema", "Each body is validated", checked).against("async"),
        Scenario::traffic("signed-call", "Each delivery is signed", queued().rules(SIGNED)).against("async"),
        Scenario::traffic("long-conditions", "`conditions`, 16 KiB", long(queued().rules(CONDITIONS)))
            .against("16-kib"),
        Scenario::traffic("long-mapping", "`mapping`, over 400 lines", long(queued().rules(MAPPING))).against("16-kib"),
    ]
}
