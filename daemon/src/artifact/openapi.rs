//! OpenAPI 3.1 for a package's REST services.

use serde_json::{Map, Value, json};

use super::services_of;
use crate::config::{Auth, Config, Mode, Occasion, RestRoute, Service};
use crate::model::TargetKind;

/// What `ANY` stands for. OpenAPI 3.1 has no place for another method, such as `QUERY`.
const METHODS: [&str; 7] = ["get", "put", "post", "delete", "patch", "head", "options"];

/// `server` is the daemon's address. `None` if there is no such package.
pub fn openapi(config: &Config, package: &str, server: &str) -> Option<Value> {
    let auth = &config.packages.get(package)?.auth;
    let shared: Value = serde_json::from_str(include_str!("items.openapi.json")).expect("the template is valid JSON");
    let mut document = json!({
        "openapi": "3.1.0",
        "info": { "title": package, "version": config.hash },
        "servers": [{ "url": server }],
        "paths": {},
        "components": shared["components"],
    });
    if let Some(scheme) = security_scheme(config, auth) {
        document["components"]["securitySchemes"] = json!({ &**auth: scheme });
        document["security"] = json!([{ &**auth: [] }]);
    }
    let mut routed: Vec<_> = services_of(config, package)
        .filter_map(|(name, service)| Some((name, service, service.rest.as_ref()?)))
        .collect();
    // A route with its own method outranks one with `ANY`, so it is written later, over it.
    routed.sort_by_key(|(_, _, route)| route.method.is_some());
    let mut templates = Vec::new();
    for (name, service, route) in routed {
        let route = like_its_twin(route, &mut templates);
        let can_queue = config.plan(TargetKind::Service, name).is_some_and(|plan| plan.can_queue);
        let is_served =
            |method: &&str| route.method.as_ref().is_none_or(|own| own.as_str().eq_ignore_ascii_case(method));
        for method in METHODS.into_iter().filter(is_served) {
            let id = if route.method.is_some() { name.to_string() } else { format!("{name}:{method}") };
            let mut operation = operation(&id, service, route, can_queue);
            if let Some(body) = request_body(name, service, method, &mut document["components"]["schemas"]) {
                operation["requestBody"] = body;
            }
            document["paths"][route.path.replace("{*", "{")][method] = operation;
        }
    }
    for (path, item) in shared["paths"].as_object()? {
        document["paths"][path] = item.clone();
    }
    Some(document)
}

/// OpenAPI forbids paths that differ only in their parameters' names, so the first one's names serve for all.
fn like_its_twin<'a>(route: &RestRoute, seen: &'a mut Vec<RestRoute>) -> &'a RestRoute {
    let shape = |route: &RestRoute| route.path.split(['{', '}']).step_by(2).collect::<Vec<_>>().join("{}");
    let path = seen.iter().find(|twin| shape(twin) == shape(route)).unwrap_or(route).path.clone();
    seen.push_mut(RestRoute { method: route.method.clone(), path })
}

fn security_scheme(config: &Config, auth: &str) -> Option<Value> {
    let header = |name: &str, description: &str| json!({ "type": "apiKey", "in": "header", "name": name, "description": description });
    Some(match (auth, config.auths.get(auth)) {
        ("passthrough", _) => header("Authorization", "The backend's own credentials."),
        ("basic", _) | (_, Some(Auth::Ldap(_))) => json!({ "type": "http", "scheme": "basic" }),
        (_, Some(Auth::Oauth2(_))) => json!({ "type": "http", "scheme": "bearer" }),
        (_, Some(Auth::Mtls {})) => json!({ "type": "mutualTLS" }),
        (_, Some(Auth::Signature(signature))) => header(signature.scheme.header(), "A signature of the request."),
        (_, None) => return None,
    })
}

fn component(kind: &str, name: &str) -> Value {
    json!({ "$ref": format!("#/components/{kind}/{name}") })
}

fn operation(id: &str, service: &Service, route: &RestRoute, can_queue: bool) -> Value {
    let in_path =
        |name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string", "minLength": 1 } });
    let headers =
        ["IdempotencyKey", "Prefer"].into_iter().filter(|_| can_queue).map(|name| component("parameters", name));
    json!({
        "operationId": id,
        "description": match service.mode {
            Mode::Async => "Stores the request and answers with a receipt.",
            _ if can_queue => "Answers with the result or, if the request had to be queued, with a receipt.",
            _ => "Answers with the result.",
        },
        "parameters": route.params().map(in_path).chain(headers).collect::<Value>(),
        "responses": responses(service, can_queue),
    })
}

fn responses(service: &Service, can_queue: bool) -> Map<String, Value> {
    let mut responses = Map::new();
    if service.one_way {
        responses.insert("202".into(), json!({ "description": "The request is done or stored." }));
        responses.insert("default".into(), json!({ "description": "It is neither." }));
        return responses;
    }
    let own = |description| json!({ "description": description, "content": { "*/*": {} } });
    if can_queue {
        let replaced = service.response.iter().any(|row| row.on == Occasion::Queued);
        responses.insert(
            "202".into(),
            if replaced { own("The request is stored.") } else { component("responses", "Receipt") },
        );
    }
    if service.mode != Mode::Async {
        responses.insert("2XX".into(), own("The result."));
    }
    for status in service.response.iter().filter_map(|row| row.status) {
        responses.insert(status.as_str().into(), own(status.canonical_reason().unwrap_or("The service's own reply.")));
    }
    // Even an `async` service gives a result to a caller who asks to wait.
    responses.insert("default".into(), component("responses", "Result"));
    responses
}

fn request_body(name: &str, service: &Service, method: &str, schemas: &mut Value) -> Option<Value> {
    let Some(schema) = &service.schema else {
        let anything = json!({ "content": { "application/json": { "schema": {} } } });
        return ["put", "post", "patch"].contains(&method).then_some(anything);
    };
    let name = format!("{name}.request");
    schemas[&name] = schema.document.clone();
    // Under an `$id`, references already start at the schema itself.
    if schema.document.get("$id").is_none() {
        move_references(&mut schemas[&name], &format!("#/components/schemas/{name}"));
    }
    Some(json!({ "required": true, "content": { "application/json": { "schema": component("schemas", &name) } } }))
}

/// Makes a schema's references to its own parts start at `home`, where it now is.
fn move_references(schema: &mut Value, home: &str) {
    match schema {
        Value::Array(values) => values.iter_mut().for_each(|value| move_references(value, home)),
        Value::Object(fields) => {
            if let Some(Value::String(target)) = fields.get_mut("$ref")
                && (target == "#" || target.starts_with("#/"))
            {
                target.replace_range(..1, home);
            }
            fields.values_mut().for_each(|value| move_references(value, home));
        }
        _ => {}
    }
}
