//! One method for each service.

use http::Method;

use super::classes::{Classes, Shape};
use super::names::{Names, comment, literal};
use crate::artifact::type_name;
use crate::config::{Mode, RestRoute, Service, SoapOperation};
use crate::model::fill;

struct Call {
    parameters: Vec<String>,
    /// An expression that sends the request and gives its `Response`.
    send: String,
}

/// `None` for a service that is not reached over HTTP.
pub fn method(
    name: &str,
    service: &Service,
    namespace: &str,
    taken: &mut Names,
    classes: &mut Classes,
) -> Option<String> {
    let class = type_name(name);
    let Call { parameters, send } = match (&service.rest, &service.soap) {
        (Some(route), _) => rest(&class, service, route, classes),
        (_, Some(operation)) => soap(&class, service, operation, namespace, classes),
        _ => return None,
    };
    let output = service.soap.as_ref().and_then(|soap| soap.output.as_ref());
    let queued = ", QueuedRequestException";
    let (returns, throws, statement, promise) = match output {
        _ if service.one_way => ("void".into(), "", format!("{send}.accepted()"), "Returns once it is done or stored"),
        _ if service.mode == Mode::Async => {
            ("String".into(), "", format!("return {send}.receipt()"), "Returns the ID of the queued request")
        }
        Some(fields) => {
            let output = classes.declare(&format!("{class}Output"), &Shape::of_fields(fields)).name;
            let statement = format!("return {output}.fromData({send}.result().data())");
            (output, queued, statement, "Returns its output")
        }
        None => ("Response".into(), queued, format!("return {send}.result()"), "Returns its result"),
    };
    let values = [
        ("endpoint", &*comment(&service.endpoint())),
        ("promise", promise),
        ("returns", &returns),
        ("method", &taken.member(name)),
        ("parameters", &parameters.join(", ")),
        ("throws", throws),
        ("statement", &statement),
    ];
    Some(fill(include_str!("templates/method.java"), &values))
}

fn rest(class: &str, service: &Service, route: &RestRoute, classes: &mut Classes) -> Call {
    let mut taken = Names::with(&["connection", "method", "body"]);
    let mut parameters = Vec::from_iter(route.method.is_none().then(|| "String method".to_owned()));
    let mut path = Vec::new();
    for (at, piece) in route.path.split(['{', '}']).enumerate().filter(|(_, piece)| !piece.is_empty()) {
        if at % 2 == 0 {
            path.push(literal(piece));
            continue;
        }
        let name = taken.member(piece);
        path.push(format!("Connection.{}({name})", if piece.starts_with('*') { "segments" } else { "segment" }));
        parameters.push(format!("String {name}"));
    }
    let bodiless = [Method::GET, Method::HEAD, Method::DELETE, Method::OPTIONS];
    let body = match &service.schema {
        Some(schema) => Some(Shape::of_schema(&schema.document)),
        None => route.method.as_ref().is_none_or(|method| !bodiless.contains(method)).then_some(Shape::ANYTHING),
    };
    parameters.extend(body.as_ref().map(|shape| classes.declare(&format!("{class}Input"), shape).name + " body"));
    let method = route.method.as_ref().map_or("method".into(), |method| literal(method.as_str()));
    let send = format!("connection.rest({method}, {}, {})", path.join(" + "), body.map_or("null", |_| "body"));
    Call { parameters, send }
}

fn soap(class: &str, service: &Service, soap: &SoapOperation, namespace: &str, classes: &mut Classes) -> Call {
    let path = literal(&soap.path_in(&service.package));
    let Some(input) = &soap.input else {
        let parameters = vec!["String action".into(), "String envelope".into()];
        return Call { parameters, send: format!("connection.soap({path}, action, envelope)") };
    };
    let input = classes.declare(&format!("{class}Input"), &Shape::of_fields(input)).name;
    let envelope = format!("Soap.envelope({}, {}, input)", literal(namespace), literal(&soap.operation));
    Call { parameters: vec![format!("{input} input")], send: format!("connection.soap({path}, \"\", {envelope})") }
}
