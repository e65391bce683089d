//! A backend's operations, from OpenAPI 3 or Swagger 2.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use http::Method;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use raincheck_common::file;
use serde_json::Value;

use super::{Backend, Endpoint, Operation};
use crate::config::{RestRoute, Routes};

const WRITES: [Method; 4] = [Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
const ENCODED: &AsciiSet = &CONTROLS.add(b' ');

pub(super) fn read(path: &Path) -> anyhow::Result<Backend> {
    let file = std::path::absolute(path)?;
    let document = load(&file)?;
    let described = document.get("openapi").or(document.get("swagger")).is_some();
    ensure!(described, "{} is not an OpenAPI description: it has no `openapi` or `swagger` key", path.display());
    let title = document["info"]["title"].as_str().unwrap_or_default().to_owned();
    let main = swagger_address(&document).or_else(|| server(&document)).unwrap_or_default();
    let mut backend = Backend { title, addresses: vec![main], ..Backend::default() };
    let mut routes = Routes::default();
    for (path, item) in document["paths"].as_object().into_iter().flatten().filter(|(path, _)| !path.starts_with("x-"))
    {
        match resolved(&file, &document, item) {
            Ok(item) => add_path(&mut backend, &mut routes, path, &item),
            Err(cause) => backend.left_out.push(format!("{path}: {cause:#}")),
        }
    }
    let none = format!("{} describes no operation that can be served", path.display());
    ensure!(
        !backend.operations.is_empty(),
        [none].iter().chain(&backend.left_out).cloned().collect::<Vec<_>>().join("\n")
    );
    Ok(backend)
}

fn add_path(backend: &mut Backend, routes: &mut Routes, path: &str, item: &Value) {
    const NOT_METHODS: [&str; 4] = ["summary", "description", "servers", "parameters"];
    let fields = item.as_object().into_iter().flatten();
    for (method, described) in fields.filter(|(key, _)| !key.starts_with("x-") && !NOT_METHODS.contains(&key.as_str()))
    {
        let route = RestRoute::try_from(format!("{method} {}", routable(path)));
        match route.and_then(|route| routes.add(&route, &"".into()).map(|()| route)) {
            Ok(route) => {
                let own =
                    server(described).or_else(|| server(item)).map(|own| on_main_host(&backend.addresses[0], own));
                let address = own.map_or(0, |own| backend.place_of(&own));
                backend.operations.push(operation(&route, described, address));
            }
            Err(cause) => backend.left_out.push(format!("{} {path}: {cause}", method.to_uppercase())),
        }
    }
}

/// An address that is only a path is on the host of the main one.
fn on_main_host(main: &str, address: String) -> String {
    let joined = || url::Url::parse(main).ok()?.join(&address).ok();
    joined().filter(|_| address.starts_with('/')).map_or(address.clone(), String::from)
}

fn load(file: &Path) -> anyhow::Result<Value> {
    parse(&file::read_text(file)?).with_context(|| format!("cannot read {}", file.display()))
}

fn parse(text: &str) -> anyhow::Result<Value> {
    if text.trim_start().starts_with('{') {
        return Ok(serde_json::from_str(text)?);
    }
    // The file is the operator's own, and real descriptions run to megabytes. `NO` and `on` are text in them.
    let options = serde_saphyr::options! { budget: None, strict_booleans: true };
    serde_saphyr::from_str_with_options(text, options).map_err(|cause| anyhow!("{cause}"))
}

/// What a path's `$ref` leads to, in this file or another beside it.
fn resolved(file: &Path, document: &Value, item: &Value) -> anyhow::Result<Value> {
    const MOST_REFERENCES: usize = 16;
    let (mut file, mut document, mut item) = (file.to_owned(), Cow::Borrowed(document), item.clone());
    for _ in 0..MOST_REFERENCES {
        let Some(target) = item["$ref"].as_str() else { return Ok(item) };
        let decoded = |part| percent_decode_str(part).decode_utf8_lossy();
        let (other, pointer) = target.split_once('#').unwrap_or((target, ""));
        ensure!(!other.contains("://"), "it is described at {other}, which is not fetched");
        if !other.is_empty() {
            file = file.with_file_name(&*decoded(other));
            document = Cow::Owned(load(&file)?);
        }
        item = document.pointer(&decoded(pointer)).with_context(|| format!("there is no {target}"))?.clone();
    }
    bail!("its $ref leads round in a circle")
}

fn swagger_address(document: &Value) -> Option<String> {
    let base = document["basePath"].as_str();
    let Some(host) = document["host"].as_str() else { return base.map(str::to_owned) };
    let schemes = document["schemes"].as_array();
    let scheme = if schemes.is_none_or(|schemes| schemes.contains(&"https".into())) { "https" } else { "http" };
    Some(format!("{scheme}://{host}{}", base.unwrap_or_default()))
}

/// The first of the `servers` of a description, a path or an operation.
fn server(owner: &Value) -> Option<String> {
    let server = &owner["servers"][0];
    let mut url = server["url"].as_str()?.to_owned();
    for (name, variable) in server["variables"].as_object().into_iter().flatten() {
        let default = &variable["default"];
        url = url.replace(&format!("{{{name}}}"), &default.as_str().map_or_else(|| default.to_string(), str::to_owned));
    }
    Some(if url.starts_with("//") { format!("https:{url}") } else { url })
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

fn operation(route: &RestRoute, described: &Value, address: usize) -> Operation {
    let writes = route.method.as_ref().is_some_and(|method| WRITES.contains(method));
    let keyed =
        route.params().next().filter(|name| writes && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
    let hint =
        |name| format!("# order_by = \"request.params.{name}\"   # so that a retry never overtakes a later write\n");
    Operation {
        name: described["operationId"].as_str().map_or_else(|| route.to_string().to_lowercase(), str::to_owned),
        summary: described["summary"].as_str().unwrap_or_default().to_owned(),
        endpoint: Endpoint::Rest(route.to_string()),
        address,
        writes,
        more: keyed.map(hint).unwrap_or_default(),
    }
}
