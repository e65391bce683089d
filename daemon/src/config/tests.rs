use serde_json::Value;

use super::*;

const FRONT: &str = r#"
[connector.core]
url = "http://127.0.0.1:9000"
[package.loans]
auth = "none"
[service.update-loan]
package = "loans"
rest = "PUT /loans/{number}"
steps = [{ forward = "core" }]
"#;

fn read(text: &str) -> Result<Config, ConfigError> {
    parse(text, Path::new("/etc/raincheck/raincheck.toml"), Secrets::Read)
}

#[test]
fn each_mistake_has_its_line_and_its_mend() {
    for (from, to, expected) in [
        ("steps =", "queue_wen = 'true'\nsteps =", ":9: unknown key `queue_wen`; did you mean `queue_when`?"),
        (
            "steps =",
            "mode = 'asynch'\nsteps =",
            ":9: service.update-loan.mode: unknown value `asynch`; did you mean `async`?",
        ),
        (
            "= \"core\"",
            "= \"cor\"",
            ":9: service.update-loan.steps.0: there is no connector `cor`; did you mean `core`?",
        ),
        (
            "= \"core\"",
            "= \"core\", json = '1'",
            ":9: service.update-loan.steps.0: a `forward` step does not take `json`",
        ),
        ("}]", "},\n{ when = 'true' }]", ":10: service.update-loan.steps.1: a step has exactly one of"),
        ("steps =", "response = [{},\n{ status = 99 }]\nsteps =", ":10: service.update-loan.response.1: a status is"),
        ("steps =", "queue_when = 'request.data.x'\nsteps =", "`async_when`"),
        ("steps =", "order_by = 'request.params.numbr'\nsteps =", "did you mean `number`?"),
        ("\"none\"", "\"nome\"", ":5: package.loans.auth: there is no auth `nome`; did you mean `none`?"),
        ("auth = \"none\"", "", "missing key `auth`"),
        (
            "\"http://127.0.0.1:9000\"",
            "{ env = 'NO_SUCH_VARIABLE' }",
            ":3: connector.core.url: the environment variable",
        ),
        ("PUT /loans", "PUT /%5Fitems", ":8: service.update-loan.rest: /_health, /_ready, /_items"),
        ("steps =", "async_when = 'request.params.number == 7'\nsteps =", "compares text with a number"),
        ("steps =", "success_when = \"result.status in ['200']\"\nsteps =", "compares text with a number"),
        (
            "}]",
            ", save = 'paid', when = 'has(clipboard.piad)' }]",
            "steps.0.when: no step saves or sets `piad`; did you mean `paid`?",
        ),
        (
            "steps =",
            "response = [{ when = \"request.params.n == ''\" }]\nsteps =",
            "response.0.when: the route has no parameter",
        ),
        ("\"none\"", "'none'\ncors = { origins = ['*'], credentials = true }", "any web page could act as your users"),
        ("\"none\"", "'none'\ncors = { origins = ['app.example'] }", "an origin is a scheme and a host"),
        (
            "[package",
            "[auth.d]\ntype = 'ldap'\nurl = 'ldap://dc.example'\nuser_base = 'o=a'\n[package",
            "allow_plaintext = true",
        ),
        (
            "[package",
            "[service.a]\npackage='loans'\nrest='PUT /loans/{n}'\nsteps=[{forward='core'}]\n[package",
            "clashes",
        ),
    ] {
        let error = read(&FRONT.replace(from, to)).unwrap_err().to_string();
        assert!(error.starts_with("/etc/raincheck/raincheck.toml:") && error.contains(expected), "{error}");
    }
}

#[test]
fn a_condition_that_can_never_hold_is_a_mistake_wherever_it_is() {
    for (from, to, key) in [
        ("steps =", "queue_when = 'result.status + 1'\nsteps =", "service.update-loan.queue_when"),
        ("steps =", "reject_when = \"'yes'\"\nsteps =", "service.update-loan.reject_when"),
        ("steps =", "async_when = 'request.method'\nsteps =", "service.update-loan.async_when"),
        ("steps =", "response = [{ when = '404' }]\nsteps =", "service.update-loan.response.0.when"),
        ("= \"core\"", "= 'core', when = '1'", "service.update-loan.steps.0.when"),
        ("[package", "reject_when = 'result.status'\n[package", "connector.core.reject_when"),
        ("[package", "[processor.p]\nqueues = [{ name = 'a', when = '1' }, { name = 'b' }]\n[package", "queues.0.when"),
    ] {
        let error = read(&FRONT.replace(from, to)).unwrap_err().to_string();
        assert!(error.contains(&format!("{key}: a condition must be true or false")), "{error}");
    }
}

#[test]
fn a_value_of_the_wrong_type_is_told_what_to_be() {
    for (text, expected) in [
        ("connector.c.timeout = 30", "this needs a unit, and quotes: such as \"30s\""),
        ("connector.c.rate = 50", "this needs a unit, and quotes: such as \"50/s\""),
        ("daemon.max_body = 1024", "this needs a unit, and quotes: such as \"1024B\""),
        ("daemon.lease = 1.5", "this is not a duration such as"),
        ("daemon.listen = 8080", "this is not an address such as"),
        ("processor.p.max_attempts = 0", "this must be a whole number from 1 to"),
        ("processor.p.backoff = '1s'", "this must be a table"),
        ("service.s.one_way = 'yes'", "this must be true or false"),
        ("service.s.queue_when = true", "this must be text in quotes"),
        ("package.p.worker = 'python3 w.py'", "this must be a list in square brackets"),
    ] {
        let error = read(text).unwrap_err().to_string();
        let (key, _) = text.split_once(" = ").unwrap();
        assert!(error.contains(&format!(":1: {key}: {expected}")), "{error}");
    }
}

/// Each key and list element under `schema`, as an inline value with `VALUE` in its place.
fn places(root: &Value, schema: &Value) -> Vec<String> {
    let mut found = vec!["VALUE".to_owned()];
    let referred = schema["$ref"].as_str().and_then(|target| root.pointer(&target[1..]));
    let choices = ["anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    found.extend(referred.into_iter().chain(choices).flat_map(|same| places(root, same)));
    let named = schema["properties"].as_object().into_iter().flatten().map(|(key, inner)| (key.as_str(), inner));
    for (key, inner) in named.chain([("n", &schema["additionalProperties"])]).filter(|(_, inner)| inner.is_object()) {
        found.extend(places(root, inner).iter().map(|place| format!("{{ {key} = {place} }}")));
    }
    found.extend(schema.get("items").iter().flat_map(|inner| places(root, inner)).map(|place| format!("[{place}]")));
    // What has a `type` is read only once that is known.
    if let Some(tag) = schema["properties"]["type"]["const"].as_str() {
        let untagged = found.iter_mut().filter(|place| !place.starts_with("{ type ="));
        untagged.for_each(|place| *place = place.replacen("{ ", &format!("{{ type = '{tag}', "), 1));
    }
    found.sort();
    found.dedup();
    found
}

#[test]
fn no_value_for_any_key_is_refused_in_the_words_of_rust() {
    let schema = schemars::schema_for!(Config).to_value();
    let jargon = r"invalid (type|value|length)|, expected|wanted|private|spanned|struct|enum|variant|sequence|\bmap\b|\b[uif](\d+|size)\b";
    let (jargon, places) = (regex::Regex::new(jargon).unwrap(), places(&schema, &schema));
    assert!(places.len() > 200);
    for place in places.iter().filter_map(|place| place.strip_prefix("{ ")?.strip_suffix(" }")) {
        for value in ["0", "-2", "5000000000", "1.5", "true", "'x'", "[]", "[1]", "{}", "{ x = 1 }", "2027-01-01"] {
            let text = place.replace("VALUE", value);
            let error = read(&text).err().map(|error| error.to_string()).unwrap_or_default();
            assert!(!jargon.is_match(&error), "{text}: {error}");
        }
    }
}

#[test]
fn an_error_does_not_quote_a_secret() {
    for line in ["sign = { scheme = 'nope', secret = 'hunter2' }", "auth = 'Bearer hunter2'"] {
        let error = read(&FRONT.replace("[package", &format!("{line}\n[package")));
        assert!(!error.unwrap_err().to_string().contains("hunter2"));
    }
}

#[test]
fn an_issuer_is_a_url_like_any_other() {
    let folder = tempfile::tempdir().unwrap();
    let text = "[auth.a]\ntype = 'oauth2'\naudience = 'loans'\nissuer = { file = 'issuer' }";
    let read = |secrets| parse(text, &folder.path().join("raincheck.toml"), secrets).unwrap();
    read(Secrets::Skip);
    std::fs::write(folder.path().join("issuer"), "https://id.example\n").unwrap();
    let Auth::Oauth2(auth) = &read(Secrets::Read).auths["a"] else { panic!("another kind") };
    assert_eq!(auth.keys_or_discovery_url().unwrap().as_str(), "https://id.example/.well-known/openid-configuration");
}

#[test]
fn a_file_saved_on_windows_is_the_same_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("raincheck.toml");
    let windows = format!("\u{feff}{}", FRONT.replace('\n', "\r\n"));
    for bytes in [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        std::fs::write(&path, bytes).unwrap();
        assert_eq!(load(&path, Secrets::Read).unwrap().hash, read(FRONT).unwrap().hash);
    }
}

#[test]
fn every_queue_has_an_agent() {
    let more = "[processor.p]\nqueues = [{ name = 'calls' }]\n[connector.crm]\nurl = 'http://a'\nprocessor = 'p'\n\
                [queue.night]\n[queue.spare]\n[agent.owl]\nqueues = ['night']";
    let config = read(&format!("{FRONT}{more}")).unwrap();
    let drained = |agent: &str| config.agents[agent].queues.join(" ");
    assert_eq!(
        [drained(SERVICE_AGENT), drained(CONNECT_AGENT), drained("owl")],
        ["service spare", "calls connect", "night"]
    );
}

#[test]
fn a_schedule_runs_once_on_the_nights_that_the_clocks_change() {
    for (schedule, from, runs) in [
        ("30 2 * * *", "2027-03-13T12:00:00Z", ["2027-03-14T07:00:00Z", "2027-03-15T06:30:00Z"]),
        ("30 1 * * *", "2027-11-06T12:00:00Z", ["2027-11-07T05:30:00Z", "2027-11-08T06:30:00Z"]),
    ] {
        let text = format!("[agent.a]\nqueues = ['service']\nschedule = '{schedule}'\ntimezone = 'America/New_York'");
        let config = read(&text).unwrap();
        // Every minute, as nodes that start at any moment of the night would ask.
        let from: raincheck_common::Time = from.parse().unwrap();
        let asked = (0..24 * 60).map(|minute| from + chrono::TimeDelta::milliseconds(minute * 60_000 + 500));
        let mut seen: Vec<_> = asked.filter_map(|at| config.agents["a"].next_run(at)).collect();
        seen.dedup();
        assert_eq!(seen, runs.map(|run| run.parse::<raincheck_common::Time>().unwrap()));
    }
}

#[test]
fn each_soap_mistake_is_found_at_load() {
    let front = FRONT.replace("rest = \"PUT /loans/{number}\"", "soap = { operation = 'Op', input = { N = 'int' } }");
    let other =
        |keys: &str| format!("[package.b]\nauth='none'\n[service.a]\nsteps=[{{forward='core'}}]\n{keys}\n[package.");
    for (from, to, expected) in [
        ("'int'", "'datetime'".into(), "soap.input.N: unknown value `datetime`; did you mean `dateTime`?"),
        ("'int'", "['int', 'int']".into(), "a list of one"),
        ("N =", "'a b' =".into(), "`a b` cannot be the name"),
        ("'Op'", "'*'".into(), "no `input` or `output`"),
        ("'Op'", "'GetExecutionRequest'".into(), "already"),
        ("'Op'", "'Op', path = '/a/{b}'".into(), "a fixed path"),
        ("steps =", "rest = 'GET /'\nsteps =".into(), "exactly one of"),
        ("steps =", "order_by = 'request.data.M'\nsteps =".into(), "no field `M`; did you mean `N`?"),
        ("steps =", "response = [{ fault = { code = 'a b', reason = '' } }]\nsteps =".into(), "not a fault code"),
        ("forward = \"core\"", "call = 'core', soap = 'urn:a', body = '<a>{{ 1 }}'".into(), "not valid XML"),
        ("forward = \"core\"", "call = 'core', soap = 'urn:a'".into(), "needs a `body`"),
        ("steps =", "response = [{ body = '{{ request.data.N }}' }]\nsteps =".into(), "it must be XML"),
        ("auth =", "namespace = 'loans'\nauth =".into(), "must be a URI"),
        ("auth =", "wsdl = 'gone.wsdl'\nauth =".into(), ":5: package.loans.wsdl: cannot read /etc/raincheck/gone.wsdl"),
        ("[package.", other("package='loans'\nsoap={operation='Op'}"), "clashes with the operation"),
        ("[package.", other("package='b'\nsoap={operation='B',path='/soap/loans'}"), "belongs to the package `b`"),
        ("[package.", other("package='b'\nrest='POST /soap/loans'"), "is the route of"),
        ("[package.", other("package='b'\nrest='GET /'\nresponse=[{fault={code='Client',reason=''}}]"), "only a SOAP"),
    ] {
        let error = read(&front.replace(from, &to)).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn each_message_mistake_is_found_at_load() {
    let relay = "[broker.main]\nurl = 'amqp://mq'\n[package.shop]\nauth = 'none'\n\
                 [connector.out]\nbroker = 'main'\naddress = 'b'\n\
                 [service.relay]\npackage = 'shop'\namqp = { broker = 'main', address = 'a' }\nsteps = [{ call = 'out' }]";
    assert!(read(relay).unwrap().connectors.contains_key("relay.replies"));
    for (from, to, expected) in [
        ("amqp://mq", "http://mq", "must start with amqp://"),
        ("amqp://mq", "amqp://mq/vhost", "`hostname`"),
        ("url =", "tls.ca = 'ca.pem'\nurl =", "needs amqps://"),
        ("url =", "user = 'me'\nurl =", "go together"),
        ("{ broker = 'main'", "{ broker = 'mian'", "did you mean `main`?"),
        ("address = 'b'", "", "needs an `address`"),
        ("address = 'b'", "address = 'b'\nurl = 'http://a'", "either `url`, or"),
        ("broker = 'main'\naddress", "url = 'http://a'\naddress", "goes with `broker`"),
        ("address = 'b'", "address = 'b'\nsuccess_status = [404]", "there is no result"),
        ("address = 'b'", "address = 'b'\nauth = { type = 'bearer', token = 't' }", "its broker's"),
        ("call = 'out'", "call = 'out', path = '/a'", "no `path` or `method`"),
        ("'a' }", "'a', reply_to = 'a' }", "its own replies"),
        ("'a' }", "'a', reply_to = 'r' }\none_way = true", "sends no replies"),
        ("'none'", "'basic'", "the broker decides who may send"),
        ("'none'", "'none'\nstateful = true", "no session"),
        ("[service.", "[connector.'relay.replies']\nurl = 'http://a'\n[service.", "that name is taken"),
    ] {
        let error = read(&relay.replace(from, to)).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
