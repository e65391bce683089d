//! Messages, when the daemon, the broker, the network or the store fails.

use std::collections::BTreeSet;

use raincheck_tests::prelude::*;

use crate::messages::{Orders, item, publisher, status};

fn numbers(orders: &Orders) -> Vec<u64> {
    orders.backend.calls().iter().map(|call| call.json()["n"].as_u64().unwrap()).collect()
}

fn numbered(range: std::ops::Range<u64>) -> impl Iterator<Item = Value> {
    range.map(|n| json!({ "id": format!("m{n}"), "value": json!({ "n": n, "key": n % 3 }).to_string() }))
}

#[test]
#[ignore = "needs RabbitMQ and Qpid Proton"]
fn a_kill_between_storing_and_settling_makes_no_second_item() {
    // The first try holds the message unsettled, and one with an ID is stored before that.
    let orders = Orders::new("mode = 'queue-on-error'");
    let gate = orders.backend.hold();
    let daemon = Daemon::start(&orders);
    orders.inbox.send([orders.order("once", json!({}))]);
    let id = orders.backend.wait_for(1)[0].header("raincheck-item").to_owned();
    daemon.restart();
    let reply = &orders.replies.take(1)[0];
    assert_eq!((status(reply), item(reply)), ("202", &*id));
    gate.open();
    daemon.succeeded(&id);
    assert_eq!((daemon.items().len(), daemon.verdicts(&id)), (1, vec![Verdict::Unknown, Verdict::Success]));
    orders.assert_all_settled(&daemon);
}

#[test]
#[ignore = "needs RabbitMQ and Qpid Proton"]
fn kills_and_cuts_in_a_stream_of_messages_leave_one_item_for_each() {
    let mut orders = Orders::new("mode = 'async'");
    let link = Link::to(Rabbit::shared().port());
    orders.url = Rabbit::url_at(link.port());
    link.slow(millis(20));
    orders.inbox.send(numbered(0..600));
    let daemon = Daemon::start(&orders);
    for calls in [5, 100, 200] {
        orders.backend.wait_for(calls);
        daemon.restart();
        orders.backend.wait_for(calls + 50);
        link.cut();
        link.mend();
    }
    for wanted in (300..=600).step_by(50) {
        until(&format!("{wanted} messages to arrive"), || BTreeSet::from_iter(numbers(&orders)).len() >= wanted);
    }
    assert_eq!(daemon.settled().len(), 600);
}

#[test]
#[ignore = "needs RabbitMQ and Qpid Proton"]
fn messages_keep_their_order_through_a_full_queue_and_a_stop() {
    for mode in ["async", "queue-on-error"] {
        let orders =
            Orders::new(&format!("mode = '{mode}'\norder_by = 'request.data.key'\n[queue.service]\nmax_depth = 25"));
        let daemon = Daemon::start(&orders);
        daemon.ask("queues pause service");
        orders.inbox.send(numbered(0..120));
        until_equal(|| daemon.items().len(), 25);
        daemon.stop();
        daemon.restart();
        daemon.ask("queues resume service");
        orders.backend.wait_for(120);
        for key in 0..3 {
            let seen = numbers(&orders).into_iter().filter(|n| n % 3 == key);
            assert_eq!(Vec::from_iter(seen), Vec::from_iter((key..120).step_by(3)), "{mode}");
        }
        orders.assert_all_settled(&daemon);
    }
}

#[test]
#[ignore = "needs RabbitMQ, Qpid Proton and PostgreSQL"]
fn messages_stay_with_the_broker_while_the_store_is_down() {
    let (orders, database) = (Orders::new("mode = 'async'"), Database::create());
    let link = Link::to(database.server().port());
    let daemon = Daemon::new(&orders).setting(&format!("store = '{}'", database.url_at(link.port()))).started();
    link.cut();
    orders.inbox.send(numbered(0..3));
    daemon.logs("the store cannot be written");
    daemon.kill();
    assert_eq!(orders.inbox.take(3).len(), 3);

    link.mend();
    daemon.restart();
    link.cut();
    orders.inbox.send(numbered(3..30));
    until("the store to be missed", || !daemon.is_ready());
    link.mend();
    orders.backend.wait_for(27);
    assert_eq!(daemon.settled().len(), 27);
    orders.assert_all_settled(&daemon);
}

#[test]
#[ignore = "needs RabbitMQ and Qpid Proton"]
fn a_reply_that_cannot_be_sent_is_queued_and_its_message_settled() {
    let (orders, gone) = (Orders::new(""), Rabbit::shared().at("/queues/gone"));
    let daemon = Daemon::start(&orders);
    orders.inbox.send([json!({ "value": "{}", "reply_to": gone.address })]);
    let reply = until("the reply to be stored", || daemon.items().pop());
    assert!(daemon.retrying(&reply.id, 1).error.unwrap().starts_with("orders.replies: the broker says: no queue"));
    assert_eq!(status(&orders.ask(orders.order("", json!({})))), "200");
    orders.assert_all_settled(&daemon);
    assert_eq!(orders.backend.count(), 2);
}

#[test]
#[ignore = "needs RabbitMQ and Qpid Proton"]
fn listeners_and_connectors_outlast_a_restart_of_the_broker() {
    let rabbit = Rabbit::start();
    let (orders, events) = (Orders::on(&rabbit, ""), rabbit.queue());
    let daemon = Daemon::start(format!("{orders}\n{}", publisher(&orders.url, &events.address, "")));
    daemon.post("/events", json!("before"));
    let gate = orders.backend.hold();
    orders.inbox.send([orders.order("held", json!({}))]);
    orders.backend.wait_for(1);

    rabbit.stop();
    assert_eq!(daemon.warning(WarningCode::ListenerDown).target, "listener orders");
    gate.open();
    let during = daemon.submit("/events", json!("during"));
    rabbit.resume();
    daemon.succeeded(&during);
    assert_eq!(Vec::from_iter(events.rest().iter().map(|event| event["bytes"].clone())), ["\"before\"", "\"during\""]);
    // One reply was stored while the broker was away, and backed off for as long. The redelivery earns another.
    daemon.ask("items requeue --connector orders.replies --status scheduled --yes");
    assert!(orders.replies.take(2).iter().all(|reply| status(reply) == "200" && reply["correlation_id"] == "held"));
    until("the warning to clear", || daemon.rows("listeners list")[0]["last_error"].is_null());
    assert_eq!((status(&orders.ask(orders.order("after", json!({})))), orders.backend.count()), ("200", 2));
    orders.assert_all_settled(&daemon);
}

#[test]
#[ignore = "needs RabbitMQ and Qpid Proton"]
fn listeners_and_connectors_give_up_on_a_broker_that_goes_silent() {
    let (mut orders, events) = (Orders::new("one_way = true"), Rabbit::shared().queue());
    let link = Link::to(Rabbit::shared().port());
    orders.url = Rabbit::url_at(link.port());
    let daemon = Daemon::start(format!("{orders}\n{}", publisher(&orders.url, &events.address, "timeout = '10m'")));
    assert!(!daemon.post("/events", json!("before")).has("location"));
    daemon.logs("listener orders is connected");

    link.silence();
    let during = daemon.request("POST", "/events").header("prefer", "respond-async").json(json!("during")).send();
    // The daemon waits for 30 seconds.
    until_within(PATIENCE * 5, "the listener to connect again", || {
        daemon.log().matches("listener orders is connected").count() > 1
    });
    daemon.succeeded(&during.receipt());
    assert_eq!(Vec::from_iter(events.rest().iter().map(|event| event["bytes"].clone())), ["\"before\"", "\"during\""]);
    // The broker gives the silent connection whatever it has credit for, and takes that back only when it closes.
    link.cut();
    link.mend();
    orders.inbox.send([orders.order("after", json!({}))]);
    orders.backend.wait_for(1);
}
