//! A backend's operations, from OpenAPI 3 or Swagger 2.

use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

use super::{Backend, Endpoint, Operation};
use crate::config::{FilePath, RestRoute, Routes};

const READS: [&str; 4] = ["get", "head", "options", "query"];
const WRITES: [&str; 4] = ["post", "put", "patch", "delete"];
const ENCODED: &AsciiSet = &CONTROLS.add(b' ');

pub(super) fn read(path: &Path) -> anyhow::Result<Backend> {
    let text = FilePath::from(std::path::absolute(path)?).read_text().map_err(anyhow::Error::msg)?;
    let document = parse(&text).with_context(|| format!("cannot read {}", path.display()))?;
    let described = document.get("openapi").or(document.get("swagger")).is_some();
    ensure!(described, "{} is not an OpenAPI description: it has no `openapi` or `swagger` key", path.display());
    let title = document["info"]["title"].as_str().unwrap_or_default().to_owned();
    let mut backend = Backend { title, url: address(&document), ..Backend::default() };
    let mut routes = Routes::default();
    for (path, item) in document["paths"].as_object().into_iter().flatten().filter(|(path, _)| !path.starts_with("x-"))
    {
        let Some(item) = resolved(&document, item).and_then(Value::as_object) else {
            backend.left_out.push(format!("{path}, which is not described in this file"));
            continue;
        };
        for (method, described) in item.iter().filter(|(key, _)| READS.contains(&&***key) || WRITES.contains(&&***key))
        {
            let route = RestRoute::try_from(format!("{method} {}", routable(path)));
            match route.and_then(|route| routes.add(&route, &"".into()).map(|()| route)) {
                Ok(route) => backend.operations.push(operation(&route, described, WRITES.contains(&&**method))),
                Err(cause) => backend.left_out.push(format!("{} {path}: {cause}", method.to_uppercase())),
            }
        }
    }
    ensure!(!backend.operations.is_empty(), "{} describes no operation that can be served", path.display());
    Ok(backend)
}

fn parse(text: &str) -> anyhow::Result<Value> {
    if text.trim_start().starts_with('{') {
        return Ok(serde_json::from_str(text)?);
    }
    // The file is the operator's own, and real descriptions run to megabytes. `NO` and `on` are text in them.
    let options = serde_saphyr::options! { budget: None, strict_booleans: true };
    serde_saphyr::from_str_with_options(text, options).map_err(|cause| anyhow!("{cause}"))
}

fn resolved<'a>(document: &'a Value, item: &'a Value) -> Option<&'a Value> {
    let Some(target) = item["$ref"].as_str() else { return Some(item) };
    document.pointer(&percent_decode_str(target.strip_prefix('#')?).decode_utf8_lossy())
}

fn address(document: &Value) -> Option<String> {
    if let Some(host) = document["host"].as_str() {
        let schemes = document["schemes"].as_array();
        let scheme = if schemes.is_none_or(|schemes| schemes.contains(&"https".into())) { "https" } else { "http" };
        return Some(format!("{scheme}://{host}{}", document["basePath"].as_str().unwrap_or_default()));
    }
    let server = &document["servers"][0];
    let mut url = server["url"].as_str()?.to_owned();
    for (name, variable) in server["variables"].as_object().into_iter().flatten() {
        let default = &variable["default"];
        url = url.replace(&format!("{{{name}}}"), &default.as_str().map_or_else(|| default.to_string(), str::to_owned));
    }
    Some(url)
}

/// The router takes one parameter to a segment, so `{name}.{format}` becomes `{name}`, which matches no less.
fn routable(path: &str) -> String {
    let segment = |segment: &str| match segment.split(['{', '}']).collect::<Vec<_>>()[..] {
        [_, first, _, _, ..] => format!("{{{first}}}"),
        _ => segment.to_owned(),
    };
    let path = path.split(['?', '#']).next().unwrap_or_default().split('/').map(segment).collect::<Vec<_>>().join("/");
    utf8_percent_encode(&path, ENCODED).to_string()
}

fn operation(route: &RestRoute, described: &Value, writes: bool) -> Operation {
    let keyed =
        route.params().next().filter(|name| writes && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
    let hint =
        |name| format!("# order_by = \"request.params.{name}\"   # so that a retry never overtakes a later write\n");
    Operation {
        name: described["operationId"].as_str().map_or_else(|| route.to_string().to_lowercase(), str::to_owned),
        summary: described["summary"].as_str().unwrap_or_default().to_owned(),
        endpoint: Endpoint::Rest(route.to_string()),
        writes,
        more: keyed.map(hint).unwrap_or_default(),
    }
}
