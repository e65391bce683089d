use proptest::prelude::*;
use serde_json::json;

use super::*;

/// The backend's address, and each service as `name: endpoint (mode)`.
fn fronted(file: &str, bytes: impl AsRef<[u8]>) -> anyhow::Result<(String, Vec<String>, String)> {
    let folder = tempfile::tempdir()?;
    let path = Some(folder.path().join(file));
    std::fs::write(folder.path().join(file), bytes)?;
    let (wsdl, openapi) = if file.ends_with("wsdl") { (path, None) } else { (None, path) };
    let text = Init { url: None, openapi, wsdl }.configuration()?.text;
    let config = config::parse(&text, Path::new("/a.toml"), Secrets::Read)?;
    let services = config.services.iter().map(|(name, s)| format!("{name}: {} ({})", s.endpoint(), s.mode.name()));
    Ok((config.connectors["backend"].url.as_ref().unwrap().to_string(), services.collect(), text))
}

#[test]
fn yaml_is_read_however_it_was_saved() {
    let yaml = r#"
openapi: 3.0.3
info: {title: Pet Store}
servers:
  - url: https://{host}:{port}/v1
    variables: {host: {default: pets.example.com}, port: {default: 8443}}
paths:
  x-note: text
  /pets/{id}:
    parameters: []
    get: {operationId: showPet, responses: {200: {description: ok}}}
    put: {operationId: show_pet}
  /files/{name}.{format}: {$ref: '#/components/pathItems/file'}
  /_health: {get: {}}
  /far: {$ref: other.yaml}
components: {pathItems: {file: {delete: {}}}}
"#;
    let windows = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    for bytes in [yaml.into(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), windows.into_bytes()] {
        let (url, services, text) = fronted("api.yaml", bytes).unwrap();
        assert_eq!(url, "https://pets.example.com:8443/v1");
        let expected = [
            "delete-files-name: DELETE /files/{name} (queue-on-error)",
            "show-pet: GET /pets/{id} (sync)",
            "show-pet-2: PUT /pets/{id} (queue-on-error)",
        ];
        assert_eq!(services, expected);
        assert!(text.contains("# Left out: GET /_health") && text.contains("# Left out: /far"), "{text}");
    }
}

#[test]
fn swagger_gives_its_address_in_pieces() {
    let swagger =
        json!({"swagger": "2.0", "host": "a:81", "basePath": "/b", "schemes": ["http"], "paths": {"/c": {"post": {}}}});
    assert_eq!(fronted("api.json", swagger.to_string()).unwrap().0, "http://a:81/b");
}

#[test]
fn a_soap_operation_is_routed_by_its_bodys_element() {
    let wsdl = r#"<definitions xmlns="http://schemas.xmlsoap.org/wsdl/" xmlns:s="http://schemas.xmlsoap.org/wsdl/soap12/">
      <message name="In"><part name="key" element="t:Key"/><part name="body" element="t:PayRequest"/></message>
      <portType name="P">
        <operation name="Pay"><input message="t:In"/><output/></operation>
        <operation name="getRate"><input message="t:In"/><output/></operation>
      </portType>
      <binding name="B" type="t:P"><s:binding style="document"/>
        <operation name="Pay"><input><s:header part="key"/><s:body/></input></operation>
        <operation name="getRate"><s:operation style="rpc"/></operation>
      </binding>
      <service name="Bank"><port><s:address location="http://bank/soap"/></port></service>
    </definitions>"#;
    let (url, services, _) = fronted("bank.wsdl", wsdl).unwrap();
    assert_eq!(url, "http://bank/soap");
    let expected = [
        "get-rate: SOAP /soap/bank getRate (sync)",
        "other-operations: SOAP /soap/bank * (sync)",
        "pay: SOAP /soap/bank PayRequest (queue-on-error)",
    ];
    assert_eq!(services, expected);
}

/// Each service as `name (mode): the addresses that it forwards to`, and the notes.
fn routed(files: &[(&str, &str)], url: Option<&str>) -> (Vec<String>, String) {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let path = Some(folder.path().join(files[0].0));
    let (wsdl, openapi) = if files[0].0.ends_with("wsdl") { (path, None) } else { (None, path) };
    let Written { text, notes } =
        Init { url: url.map(|url| url.parse().unwrap()), openapi, wsdl }.configuration().unwrap();
    let config = config::parse(&text, Path::new("/a.toml"), Secrets::Read).unwrap();
    let services = config.services.iter().map(|(name, service)| {
        let addresses = service.steps.iter().map(|step| config.connectors[step.connector().unwrap()].destination());
        format!("{name} ({}): {}", service.mode.name(), addresses.collect::<Vec<_>>().join(" "))
    });
    (services.collect(), notes.join("\n"))
}

#[test]
fn base_paths_and_each_paths_own_server_survive_a_new_address() {
    let api = "openapi: 3.1.0\nservers: [{url: /api/v3}]\npaths:
      /a: {$ref: 'more.yaml#/a'}
      /b: {servers: [{url: /files}], get: {}, trace: {}, put: {servers: [{url: 'https://up.example/v1'}]}}";
    let files = [("api.yaml", api), ("more.yaml", "a: {get: {}}")];
    let (services, notes) = routed(&files, Some("http://core:81"));
    let expected = [
        "get-a (sync): http://core:81/api/v3",
        "get-b (sync): http://core:81/files",
        "put-b (queue-on-error): https://up.example/v1",
    ];
    assert_eq!(services, expected);
    assert!(notes.contains("TRACE /b") && notes.contains("does not apply to backend-3"), "{notes}");
    assert_eq!(routed(&files, Some("http://core/v4")).0[0], "get-a (sync): http://core/v4");
    let (services, notes) = routed(&files, None);
    assert!(services[0].ends_with(":9000/api/v3") && notes.contains("does not say where backend is"), "{notes}");
}

#[test]
fn each_port_gets_its_own_operations_and_an_absolute_import_is_found_or_listed() {
    let definitions = |inside: &str| {
        format!(
            r#"<definitions xmlns="{0}" xmlns:s="{0}soap/" xmlns:n="{0}soap12/">{inside}</definitions>"#,
            config::WSDL_NAMESPACE
        )
    };
    let binding = |name: &str, version: &str, operations: &[&str]| {
        let each = |inside: &str| {
            operations.iter().map(|it| format!(r#"<operation name="{it}">{inside}</operation>"#)).collect::<String>()
        };
        let (declared, bound) = (each("<output/>"), each(""));
        format!(
            r#"<portType name="{name}">{declared}</portType><binding name="{name}" type="{name}"><{version}:binding style="rpc"/>{bound}</binding>"#
        )
    };
    let main = definitions(
        r#"<import location="http://bank/bindings.wsdl"/><import location="http://bank/svc?wsdl=wsdl0"/><service name="Bank">
        <port binding="New"><n:address location="http://bank/pay12"/></port><port binding="Old"><s:address location="http://bank/pay"/></port>
        <port binding="Ask"><s:address location="http://bank/ask"/></port><port name="Web"/></service>"#,
    );
    let asks = ["Loan_GetBalance", "DescribeLoans", "GetOrCreateLoan", "add_to_list"];
    let bindings = definitions(
        &[binding("Old", "s", &["Pay"]), binding("New", "n", &["Pay"]), binding("Ask", "s", &asks)].concat(),
    );
    let (services, notes) = routed(&[("bank.wsdl", &main), ("bindings.wsdl", &bindings)], Some("http://core"));
    let expected = [
        "add-to-list (queue-on-error): http://core/ask",
        "describe-loans (sync): http://core/ask",
        "get-or-create-loan (queue-on-error): http://core/ask",
        "loan-get-balance (sync): http://core/ask",
        "other-operations (sync): http://core/pay",
        "pay (queue-on-error): http://core/pay http://core/pay12",
    ];
    assert_eq!(services, expected);
    assert!(notes.contains("wsdl=wsdl0") && notes.contains("port Web") && notes.lines().count() == 2, "{notes}");
}

#[test]
fn a_file_that_is_something_else_says_so() {
    for (file, text, cause) in [
        ("a.json", "{", "EOF"),
        ("a.yaml", "name: x", "not an OpenAPI description"),
        ("a.yaml", "openapi: 3.1.0", "no operation"),
        ("a.wsdl", "<html/>", "not a WSDL 1.1 document"),
    ] {
        let error = format!("{:#}", fronted(file, text).unwrap_err());
        assert!(error.contains(file) && error.contains(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn a_descriptions_text_stays_text(text in "(?s).{0,12}", path in "[a/{}*. \"\\\\é\n]{0,8}") {
        let operation = json!({"post": {"operationId": text, "summary": text}});
        let paths = json!({"/sound": operation, format!("/{path}"): operation});
        let document = json!({"openapi": "3.1.0", "info": {"title": text}, "servers": [{"url": text}], "paths": paths});
        let (_, services, _) = fronted("api.json", document.to_string()).unwrap();
        prop_assert!(services.iter().any(|service| service.contains("POST /sound")) && services.len() <= 2);
    }
}
