use proptest::prelude::*;
use serde_json::json;

use super::*;

/// The backend's address, and each service as `name: endpoint (mode)`.
fn fronted(file: &str, bytes: impl AsRef<[u8]>) -> anyhow::Result<(String, Vec<String>, String)> {
    let folder = tempfile::tempdir()?;
    let path = Some(folder.path().join(file));
    std::fs::write(folder.path().join(file), bytes)?;
    let (wsdl, openapi) = if file.ends_with("wsdl") { (path, None) } else { (None, path) };
    let text = Init { url: None, openapi, wsdl }.configuration()?;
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
  /_private: {get: {}}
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
        assert!(text.contains("# Left out: GET /_private") && text.contains("# Left out: /far"), "{text}");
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
