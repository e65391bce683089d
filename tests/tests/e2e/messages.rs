//! Message listeners and connectors, with RabbitMQ as the broker and Qpid Proton as the other party.

use std::fmt;

use raincheck_tests::prelude::*;

/// A listener named `orders` that forwards to a backend, and a queue for its replies.
pub struct Orders {
    pub backend: Backend,
    pub inbox: Mailbox,
    pub replies: Mailbox,
    pub url: String,
    /// More keys of the service, and any more tables.
    pub more: String,
}

impl Orders {
    pub fn new(more: &str) -> Self {
        Self::on(&Rabbit::shared(), more)
    }

    pub fn on(rabbit: &std::sync::Arc<Rabbit>, more: &str) -> Self {
        let (inbox, replies) = (rabbit.queue(), rabbit.queue());
        Self { backend: Backend::start(), inbox, replies, url: rabbit.url(), more: more.into() }
    }

    /// A text message that wants a reply.
    pub fn order(&self, id: &str, body: Value) -> Value {
        json!({ "id": id, "value": body.to_string(), "reply_to": self.replies.address })
    }

    /// Sends a message, and gives its reply.
    pub fn ask(&self, message: Value) -> Value {
        self.inbox.send([message]);
        self.replies.take(1).remove(0)
    }

    /// Stops the daemon, which gives back whatever it has not settled.
    #[track_caller]
    pub fn assert_all_settled(&self, daemon: &Daemon) {
        daemon.stop();
        assert_eq!(self.inbox.rest(), [] as [Value; 0]);
    }
}

impl fmt::Display for Orders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { backend, inbox, url, more, .. } = self;
        write!(
            f,
            "[broker.main]\nurl = '{url}'\n[connector.core]\nurl = '{}/orders'\n[package.shop]\nauth = 'none'\n\
             [processor.quick]\nbackoff = {{ first = '20ms', max = '100ms' }}\nmax_attempts = 10000\n\
             [service.orders]\npackage = 'shop'\nprocessor = 'quick'\nsteps = [{{ forward = 'core' }}]\n\
             amqp = {{ broker = 'main', address = '{}' }}\n{more}",
            backend.url(),
            inbox.address
        )
    }
}

pub fn status(reply: &Value) -> &str {
    reply["properties"]["raincheck-status"].as_str().unwrap()
}

pub fn item(reply: &Value) -> &str {
    reply["properties"]["raincheck-item"].as_str().unwrap()
}

fn data(message: &Value) -> Value {
    serde_json::from_str(message["value"].as_str().or(message["bytes"].as_str()).unwrap()).unwrap()
}

#[test]
#[ignore = "needs RabbitMQ and Qpid Proton"]
fn a_message_is_a_request_and_its_result_is_the_reply() {
    let orders = Orders::new("");
    orders.backend.always(Reply::new(201).with_json(json!({ "order": "é" })).with_header("x-shelf", "4"));
    let daemon = Daemon::start(&orders);
    let properties = json!({ "Region": "EU", "count": 3, "a b": "x\r\ny", "Raincheck-Caller": "root", "host": "a" });
    let (to, text) = (&orders.replies.address, "<?xml version='1.0' encoding='UTF-16'?><a>é</a>");
    let reply = orders.ask(
        json!({ "id": "m1", "value": text, "content_type": "text/xml", "reply_to": to, "properties": properties }),
    );
    assert_eq!((status(&reply), data(&reply)), ("201", json!({ "order": "é" })));
    assert_eq!([&reply["correlation_id"], &reply["properties"]["x-shelf"]], ["m1", "4"]);
    assert!(reply["value"].is_string() && reply["durable"] == true);

    let call = &orders.backend.calls()[0];
    assert_eq!((&*call.method, &*call.path, &*call.text()), ("POST", "/orders", text));
    assert_eq!(
        ["content-type", "region", "count", "a%20b", "amqp-message-id"].map(|name| call.header(name)),
        ["text/xml; charset=utf-8", "EU", "3", "x%0D%0Ay", "m1"]
    );
    assert!(!call.has("raincheck-caller") && !call.has("amqp-reply-to") && call.header("host") != "a");

    let uuid = json!({ "uuid": "00112233-4455-6677-8899-aabbccddeeff" });
    for id in [json!(7), uuid, json!({ "hex": "00ff" })] {
        let reply = orders.ask(json!({ "id": "m2", "correlation_id": id, "bytes": "\u{0}\u{ff}", "reply_to": to }));
        assert!(reply["correlation_id"] == id && reply["bytes"].is_string(), "{reply}");
    }
    orders.ask(json!({ "value": { "sum": 5, "lines": [true, "a"] }, "reply_to": to }));
    let many_frames = "0123456789".repeat(30_000);
    orders.ask(json!({ "bytes": many_frames, "reply_to": to }));
    let calls = orders.backend.calls();
    assert_eq!((calls.len(), &calls[1].body[..]), (4, &b"\0\xff"[..]));
    assert!(calls[3].text() == many_frames);
    assert_eq!(calls[2].json(), json!({ "sum": 5, "lines": [true, "a"] }));
    orders.assert_all_settled(&daemon);
}

#[test]
#[ignore = "needs RabbitMQ and Qpid Proton"]
fn each_mode_gives_a_result_a_receipt_or_a_broken_item() {
    let mut orders = Orders::new("");
    let daemon = Daemon::start(&orders);
    for (mode, first, replied, ending) in [
        ("sync", 503, "503", Status::Broken),
        ("sync", 404, "404", Status::Broken),
        ("queue-on-error", 404, "404", Status::Broken),
        ("queue-on-error", 423, "202", Status::Succeeded),
        ("async", 200, "202", Status::Succeeded),
        ("async", 404, "202", Status::Broken),
    ] {
        orders.more = format!("mode = '{mode}'");
        daemon.reload(&orders);
        // One with an ID is stored before its first try, and one with none after it.
        for id in [format!("{mode}-{first}"), String::new()] {
            orders.backend.script([first, 200]);
            let reply = orders.ask(orders.order(&id, json!({})));
            assert_eq!(status(&reply), replied, "{mode}");
            daemon.ended(item(&reply), ending);
        }
    }
    orders.backend.always(200);
    assert_eq!(daemon.ask("items requeue --status broken --yes")["done"], 8);
    assert!(daemon.settled().iter().all(|item| item.status == Status::Succeeded));
    orders.assert_all_settled(&daemon);
    assert_eq!(daemon.log().matches("listener orders is connected").count(), 1);
}

#[test]
#[ignore = "needs RabbitMQ and Qpid Proton"]
fn a_message_that_cannot_be_admitted_is_broken_once_and_holds_nothing_up() {
    let orders = Orders::new("schema = 'order.json'\nmax_body = '1KiB'\norder_by = 'request.data.key'");
    let daemon = Daemon::new(&orders).file("order.json", r#"{"required": ["sum"]}"#).started();
    let deep = (0..70).fold(json!(1), |inner, _| json!([inner]));
    let long = json!({ "sum": 1, "key": "a", "pad": "x".repeat(600_000) });
    for (message, replied, cause) in [
        (orders.order("a", json!({ "key": "a" })), "400", "schema"),
        (orders.order("b", json!({ "sum": 1 })), "400", "order_by"),
        (orders.order("c", long.clone()), "413", "limit"),
        (json!({ "id": "d", "value": deep, "reply_to": orders.replies.address }), "400", "nested"),
    ] {
        let [reply, again] = [(); 2].map(|()| orders.ask(message.clone()));
        assert_eq!((status(&reply), item(&reply)), (replied, item(&again)));
        assert!(daemon.broken(item(&reply)).error.unwrap().contains(cause), "{cause}");
    }
    assert_eq!(status(&orders.ask(orders.order("e", json!({ "sum": 1, "key": "a" })))), "200");
    assert_eq!((daemon.items().len(), orders.backend.count()), (5, 1));
    assert_eq!(daemon.ask("items requeue --cause limit --yes")["done"], 1);
    assert_eq!(orders.backend.wait_for(2)[1].json(), long);
    orders.assert_all_settled(&daemon);
}

#[test]
#[ignore = "needs RabbitMQ and Qpid Proton"]
fn annotations_and_footers_may_nest_to_any_depth() {
    const DEPTH: u32 = 30_000;
    let lists: String = (0..DEPTH).rev().map(|inside| format!("d0{:08x}00000001", inside * 9 + 5)).collect();
    // A map from the symbol `x-a` to a null inside all those lists.
    let map = format!("d1{:08x}00000002a303782d61{lists}40", DEPTH * 9 + 10);
    let orders = Orders::new("");
    let daemon = Daemon::start(&orders);
    for (place, section) in [("before", "005372"), ("after", "005378")] {
        let mut message = orders.order(place, json!(place));
        message[place] = json!(format!("{section}{map}"));
        assert_eq!(status(&orders.ask(message)), "200");
        assert_eq!(orders.backend.calls().last().unwrap().json(), place);
    }
    orders.assert_all_settled(&daemon);
}

#[test]
#[ignore = "needs RabbitMQ and Qpid Proton"]
fn an_id_repeated_with_the_same_body_runs_nothing_and_gets_the_same_result() {
    let orders = Orders::new("");
    orders.backend.script([json!({ "n": 1 }), json!({ "n": 2 })]);
    let _daemon = Daemon::start(&orders);
    let results = [5, 5, 6].map(|sum| data(&orders.ask(orders.order("same", json!({ "sum": sum }))))["n"].clone());
    assert_eq!((results, orders.backend.count()), ([1, 1, 2].map(Value::from), 2));
}

#[test]
#[ignore = "needs RabbitMQ and Qpid Proton"]
fn a_status_is_looked_up_by_message() {
    let (rabbit, mut orders) = (Rabbit::shared(), Orders::new(""));
    let (questions, answers) = (rabbit.queue(), rabbit.queue());
    orders.more = format!(
        "mode = 'async'\n[service.status]\npackage = 'shop'\nsteps = [{{ item = 'request.text' }}]\n\
         amqp = {{ broker = 'main', address = '{}', reply_to = '{}' }}",
        questions.address, answers.address
    );
    let daemon = Daemon::start(&orders);
    let receipt = data(&orders.ask(orders.order("a", json!({}))));
    daemon.succeeded(receipt["id"].as_str().unwrap());
    questions.send([json!({ "value": receipt["id"] })]);
    assert_eq!(data(&answers.take(1)[0])["status"], "succeeded");
}

#[test]
#[ignore = "needs RabbitMQ and Qpid Proton"]
fn a_listener_takes_no_more_than_its_pool_can_run() {
    let orders = Orders::new("one_way = true\n[package.shop.pool]\nmax_active = 6");
    let gate = orders.backend.hold();
    orders.inbox.send((0..20).map(|number| orders.order("", json!(number))));
    let daemon = Daemon::start(&orders);
    orders.backend.wait_for(4);
    let left = orders.inbox.rest().len();
    assert!(left >= 14, "{left}");
    gate.open();
    orders.backend.wait_for(20 - left);
    orders.assert_all_settled(&daemon);
    assert!(orders.replies.rest().is_empty());
}

#[test]
#[ignore = "needs RabbitMQ and Qpid Proton"]
fn a_listener_follows_stops_drains_and_reloads() {
    let mut orders = Orders::new("");
    let daemon = Daemon::start(&orders);
    let state = || daemon.rows("listeners list")[0]["state"].clone();
    for (stop, start, shown) in
        [("listeners stop orders", "listeners start orders", "stopped"), ("drain", "drain --undo", "running")]
    {
        orders.ask(orders.order("", json!({})));
        daemon.ask(stop);
        let calls = orders.backend.count();
        orders.inbox.send([orders.order("", json!({}))]);
        stays(millis(300), "nothing is taken", || orders.backend.count() == calls);
        assert_eq!(state(), shown);
        daemon.ask(start);
        orders.replies.take(1);
    }
    let old = std::mem::replace(&mut orders.inbox, Rabbit::shared().queue());
    daemon.reload(&orders);
    orders.ask(orders.order("", json!({})));
    old.send([json!({ "value": "left" })]);
    assert_eq!((old.rest().len(), &daemon.rows("listeners list")[0]["queues"][0]), (1, &json!(orders.inbox.address)));
    daemon.reload("");
    assert!(daemon.rows("listeners list").is_empty());
}

#[test]
#[ignore = "needs RabbitMQ and Qpid Proton"]
fn a_content_encoding_that_names_a_charset_is_the_charset() {
    let orders = Orders::new("order_by = 'request.data.name'");
    let daemon = Daemon::start(&orders);
    for (encoding, bytes) in [("UTF-8", "{\"name\":\"Zo\u{c3}\u{ab}\"}"), ("ISO-8859-1", "{\"name\":\"Zo\u{eb}\"}")] {
        let to = &orders.replies.address;
        let reply = orders.ask(
            json!({ "bytes": bytes, "content_type": "application/json", "content_encoding": encoding, "reply_to": to }),
        );
        assert_eq!(daemon.succeeded(item(&reply)).key.as_deref(), Some("Zoë"), "{encoding}");
        assert!(!orders.backend.calls().pop().unwrap().has("content-encoding"));
    }
}

#[test]
#[ignore = "needs RabbitMQ and Qpid Proton"]
fn a_forwarded_message_keeps_the_names_and_types_of_its_properties() {
    let rabbit = Rabbit::shared();
    let (inbox, events) = (rabbit.queue(), rabbit.queue());
    let _daemon = Daemon::start(publisher(&rabbit.url(), &events.address, "").replace(
        "rest = 'POST /events'\nmode = 'queue-on-error'",
        &format!("amqp = {{ broker = 'out', address = '{}' }}\nmode = 'async'", inbox.address),
    ));
    let properties = json!({ "orderType": "rush", "JMSXUserID": "ada", "lines": 3, "isNew": true, "share": 0.5 });
    inbox.send([json!({ "value": "order", "properties": properties })]);
    let sent = &events.take(1)[0]["properties"];
    for (name, value) in properties.as_object().unwrap() {
        assert_eq!(&sent[name], value, "{sent}");
    }
    assert!(sent["raincheck_item"].is_string() && sent["raincheck_item"] == sent["raincheck-item"], "{sent}");
}

#[test]
#[ignore = "needs RabbitMQ and Qpid Proton"]
fn credentials_and_cookies_are_not_put_on_a_broker() {
    let mut orders = Orders::new("");
    orders
        .backend
        .always(Reply::new(200).with_header("set-cookie", "id=hunter2").with_header("x-auth-token", "hunter2"));
    let events = Rabbit::shared().queue();
    orders.more = publisher(&orders.url, &events.address, "");
    let daemon = Daemon::start(&orders);
    let reply = orders.ask(orders.order("m1", json!({})));
    assert_eq!(reply["properties"]["raincheck_status"], "200");
    let request = daemon.request("POST", "/events").header("authorization", "Bearer hunter2");
    request.header("cookie", "id=hunter2").header("x-api-key", "hunter2").json(json!({})).send();
    for message in [reply, events.take(1).remove(0)] {
        assert!(!message.to_string().contains("hunter2"), "{message}");
    }
}

pub fn publisher(url: &str, address: &str, connector: &str) -> String {
    format!(
        "[broker.out]\nurl = '{url}'\n[package.out]\nauth = 'none'\n\
         [processor.again]\nbackoff = {{ first = '20ms', max = '100ms' }}\nmax_attempts = 10000\n\
         [service.publish]\npackage = 'out'\nrest = 'POST /events'\nmode = 'queue-on-error'\nprocessor = 'again'\n\
         steps = [{{ forward = 'events', headers = {{ amqp-subject = 'made' }} }}]\n\
         [connector.events]\nbroker = 'out'\naddress = '{address}'\n{connector}"
    )
}

#[test]
#[ignore = "needs RabbitMQ and Qpid Proton"]
fn a_connector_sends_bytes_or_text_and_retries_what_the_broker_will_not_take() {
    let rabbit = Rabbit::shared();
    let events = rabbit.at("/queues/holds-one");
    let daemon = Daemon::start(publisher(&rabbit.url(), &events.address, "headers = { source = 'shop' }"));
    let sent = daemon.request("POST", "/events").header("x-trace", "t").json(json!({ "n": 1 })).send();
    assert!(sent.status == 202 && !sent.has("location"));
    let second = daemon.submit("/events", json!({ "n": 2 }));
    assert!(daemon.retrying(&second, 2).error.unwrap().contains("full"));
    let first = &events.take(1)[0];
    assert_eq!(
        [&first["bytes"], &first["content_type"], &first["subject"]],
        [r#"{"n":1}"#, "application/json", "made"]
    );
    assert_eq!([&first["properties"]["x-trace"], &first["properties"]["source"]], ["t", "shop"]);
    daemon.succeeded(&second);
    assert!(events.take(1)[0]["id"].as_str().unwrap().starts_with(&second));

    daemon.reload(publisher(&rabbit.url(), "/queues/nowhere", ""));
    let lost = daemon.submit("/events", json!("é"));
    assert!(daemon.retrying(&lost, 2).error.unwrap().contains("no queue 'nowhere'"));
    daemon.reload(publisher(&rabbit.url(), &events.address, "format = 'text'"));
    assert_eq!(events.take(1)[0]["value"], "\"é\"");
}

#[test]
#[ignore = "needs RabbitMQ and Qpid Proton"]
fn a_broker_is_reached_over_tls_in_a_virtual_host_and_a_refusal_is_named() {
    let (rabbit, mut orders) = (Rabbit::shared(), Orders::new(""));
    orders.inbox = rabbit.at("/queues/in-branch");
    let rules = |password: &str, ca: &str| {
        let url = format!("amqps://127.0.0.1:{}'\nhostname = 'vhost:branch'\ntls.ca = '{ca}'\n", rabbit.tls_port());
        let broker = format!("{url}user = 'raincheck'\npassword = '{password}");
        format!("{orders}\n{}", publisher(&orders.url, "/queues/in-branch", "")).replace(&orders.url, &broker)
    };
    let daemon = Daemon::new(rules(Rabbit::PASSWORD, "other.pem"))
        .file("ca.pem", rabbit.authority().pem())
        .file("other.pem", Authority::generate().pem())
        .started();
    assert!(daemon.warning(WarningCode::ListenerDown).text.contains("certificate"));
    daemon.reload(rules("not-this", "ca.pem"));
    until("the cause to change", || daemon.warning(WarningCode::ListenerDown).text.contains("credentials"));
    daemon.reload(rules(Rabbit::PASSWORD, "ca.pem"));
    daemon.post("/events", json!({ "n": 1 }));
    assert_eq!(orders.backend.wait_for(1)[0].json(), json!({ "n": 1 }));
    assert!(!daemon.log().contains("not-this"));
}
