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
        ("steps =", "mode = 'asynch'\nsteps =", ":9: unknown value `asynch`; did you mean `async`?"),
        (
            "= \"core\"",
            "= \"cor\"",
            ":9: service.update-loan.steps.0: there is no connector `cor`; did you mean `core`?",
        ),
        ("= \"core\"", "= \"core\", json = '1'", ":9: a `forward` step does not take `json`"),
        ("steps =", "queue_when = 'request.data.x'\nsteps =", "`async_when`"),
        ("steps =", "order_by = 'request.params.numbr'\nsteps =", "did you mean `number`?"),
        ("\"none\"", "\"nome\"", ":5: package.loans.auth: there is no auth `nome`; did you mean `none`?"),
        ("auth = \"none\"", "", "missing key `auth`"),
        ("\"http://127.0.0.1:9000\"", "{ env = 'NO_SUCH_VARIABLE' }", ":3: the environment variable NO_SUCH_VARIABLE"),
        ("PUT /loans", "PUT /_loans", ":8: paths that start with /_"),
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
fn an_error_does_not_quote_a_secret() {
    let error = read(&FRONT.replace("[package", "sign = { scheme = 'nope', secret = 'hunter2' }\n[package"));
    assert!(!error.unwrap_err().to_string().contains("hunter2"));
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
        ("'int'", "'datetime'".into(), ":8: unknown value `datetime`; did you mean `dateTime`?"),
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
        ("auth =", "wsdl = 'gone.wsdl'\nauth =".into(), ":5: cannot read /etc/raincheck/gone.wsdl"),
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
