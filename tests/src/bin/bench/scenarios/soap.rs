//! SOAP, with the same order as the REST scenarios send.

use crate::request::Request;
use crate::scenario::Scenario;
use crate::sink::Manner;
use crate::traffic::Traffic;

const TYPED: &str = "
    soap.input = { Number = 'string', Customer = 'string', Amount = 'int', Line = [{ Sku = 'string', Count = 'int' }] }
";
const MAPPED: &str = "
    soap.output = { state = 'string' }
    steps = [{ call = 'core', path = '/orders/{{ request.data.Number }}', json = 'request.data' }]
";

pub fn all() -> Vec<Scenario> {
    let body = envelope("<PlaceResponse xmlns='urn:raincheck:shop'><state>accepted</state></PlaceResponse>");
    let backend = Manner { content_type: "text/xml", body, ..Manner::default() };
    let forwarding = |mode| soap(mode, "steps = [{ forward = 'core' }]").backend(backend.clone());
    let typed = |mode| soap(mode, &format!("{TYPED}{MAPPED}"));
    vec![
        Scenario::traffic("soap-async", "Typed, and delivered as JSON", typed("async")).against("async"),
        Scenario::traffic("soap-sync", "The same, with a typed reply", typed("sync")).against("sync").unstored(),
        Scenario::traffic("soap-forward", "In front of a SOAP backend", forwarding("sync")).against("sync").unstored(),
    ]
}

fn soap(mode: &str, keys: &str) -> Traffic {
    let lines = "<Line><Sku>5be1c0de5be1c0de</Sku><Count>2</Count></Line>".repeat(4);
    let fields = format!("<Number>N#########</Number><Customer>C####</Customer><Amount>1250</Amount>{lines}");
    let body = envelope(&format!("<Place xmlns='urn:raincheck:shop'>{fields}</Place>"));
    let request = Request::new("POST /soap/shop?number=#########").header("soapaction", "\"Place\"");
    let rules = format!("[service.place]\npackage = 'shop'\nmode = '{mode}'\nsoap.operation = 'Place'\n{keys}");
    Traffic::mode(mode).rules(&rules).sending(request.body("text/xml; charset=utf-8", body)).expecting(&[200])
}

fn envelope(body: &str) -> String {
    format!("<s:Envelope xmlns:s='http://schemas.xmlsoap.org/soap/envelope/'><s:Body>{body}</s:Body></s:Envelope>")
}
