//! Draining a RabbitMQ queue that was filled beforehand, and sending to one.

use std::time::Instant;

use anyhow::{Result, ensure};
use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::link::CreditMode;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::messaging::{ApplicationProperties, Data, Header, Message, Properties};
use fe2o3_amqp::{Connection, Receiver, Sender, Session};
use futures::FutureExt;
use raincheck_common::change::Change;
use raincheck_tests::prelude::*;

use crate::outcome::Flow;
use crate::request::order;
use crate::scenario::{Bench, Scenario};
use crate::stage::Stage;
use crate::traffic::Traffic;

/// Messages in the queue, for each second that a load is to last.
const PER_SECOND: u64 = 25_000;
/// As much as an `async` listener gives.
const CREDIT: u32 = 1024;

pub fn all() -> Vec<Scenario> {
    let listener = |name, about, run: fn(&Bench) -> Flow| Scenario::new(name, about, run).against("amqp-ack");
    vec![
        Scenario::new("amqp-ack", "A consumer that only acknowledges", acknowledge),
        listener("amqp-store", "A listener that stores messages, in a paused queue", store),
        listener("amqp-async", "A listener that stores and delivers them", |bench| deliver(bench, "async", true)),
        listener("amqp-sync", "A sync listener, of messages with no ID", |bench| deliver(bench, "sync", false)),
        Scenario::new("amqp-send", "Requests forwarded to a broker", send).unstored(),
    ]
}

fn acknowledge(bench: &Bench) -> Flow {
    let queue = Rabbit::shared().queue();
    let items = fill(&queue, bench, true, None);
    let began = Instant::now();
    block_on(consume(&queue, items)).expect("the queue is drained");
    Flow { items, elapsed: began.elapsed(), ..Flow::default() }
}

fn store(bench: &Bench) -> Flow {
    let (queue, receipts) = (Rabbit::shared().queue(), Rabbit::shared().queue());
    let stage = stopped_listener(bench, &queue, "async");
    stage.daemon.ask("queues pause service");
    let items = fill(&queue, bench, true, Some(&receipts));
    let flow = stage.measure(|| {
        start_listener(&stage);
        block_on(consume(&receipts, 1)).expect("the last message gets a receipt");
        items
    });
    until_equal(|| stage.daemon.queue("service").scheduled, items);
    flow
}

fn deliver(bench: &Bench, mode: &str, with_ids: bool) -> Flow {
    let queue = Rabbit::shared().queue();
    let stage = stopped_listener(bench, &queue, mode);
    let items = fill(&queue, bench, with_ids, None);
    let flow = stage.measure(|| {
        start_listener(&stage);
        stage.wait_for(items, |arrivals| arrivals.numbered);
        stage.wait_until_idle();
        items
    });
    assert_eq!(stage.sink.arrivals().repeated, 0, "messages arrived twice");
    flow
}

fn send(bench: &Bench) -> Flow {
    let connector = format!("connector.out = {{ broker = 'main', address = '{}' }}", Rabbit::shared().queue().address);
    let traffic = with_broker().rules(&connector).service("steps = [{ forward = 'out' }]");
    traffic.expecting(&[202]).undelivered().stage(bench).flow()
}

fn with_broker() -> Traffic {
    Traffic::mode("sync").rules(&format!("broker.main.url = '{}'", Rabbit::shared().url()))
}

fn stopped_listener(bench: &Bench, queue: &Mailbox, mode: &str) -> Stage {
    let service = format!(
        "[service.inbox]\npackage = 'shop'\nmode = '{mode}'\namqp = {{ broker = 'main', address = '{}' }}\n\
         steps = [{{ forward = 'core', path = '/orders/{{{{ request.headers.number }}}}' }}]",
        queue.address
    );
    let stage = with_broker().rules(&service).stage(bench);
    stage.daemon.ask("listeners stop inbox");
    stage
}

fn start_listener(stage: &Stage) {
    let start = Change::StartListener { name: "inbox".into(), node: None };
    stage.daemon.rpc(async |rpc, context| rpc.change(context, start).await).expect("the listener starts");
}

async fn connect() -> Result<(ConnectionHandle<()>, SessionHandle<()>)> {
    let stream = tokio::net::TcpStream::connect(("127.0.0.1", Rabbit::shared().port())).await?;
    stream.set_nodelay(true)?;
    let builder = Connection::builder().container_id("bench").sasl_profile(("raincheck", Rabbit::PASSWORD));
    let mut connection = builder.open_with_stream(stream).await?;
    let session = Session::begin(&mut connection).await?;
    Ok((connection, session))
}

/// With durable orders of 256 bytes. Gives how many. Only the last asks for a reply.
fn fill(queue: &Mailbox, bench: &Bench, with_ids: bool, reply_to: Option<&Mailbox>) -> u64 {
    let (count, body) = (PER_SECOND * bench.span.as_secs() / bench.shrink, order(256).into_bytes());
    let message = |number: u64| {
        let properties = Properties {
            message_id: with_ids.then(|| format!("order-{number}").into()),
            reply_to: reply_to.filter(|_| number + 1 == count).map(|queue| queue.address.clone()),
            content_type: Some("application/json".into()),
            ..Properties::default()
        };
        let message = Message::builder().header(Header { durable: true, ..Header::default() }).properties(properties);
        let own = ApplicationProperties::builder().insert("number", number).build();
        message.application_properties(own).data(Data::from(body.clone())).build()
    };
    let send = async {
        let (mut connection, mut session) = connect().await?;
        let (mut sender, mut sent) = (Sender::attach(&mut session, "fill", &*queue.address).await?, Vec::new());
        for number in 0..count {
            sent.push(sender.send_batchable(message(number)).await?);
        }
        for outcome in sent {
            ensure!(outcome.await?.is_accepted(), "the broker refused a message");
        }
        Ok(connection.close().await?)
    };
    block_on(send).expect("the queue is filled");
    count
}

/// Accepts at once all that have come, in one frame, as a listener does.
async fn consume(queue: &Mailbox, mut left: u64) -> Result<()> {
    let (mut connection, mut session) = connect().await?;
    let receiver = Receiver::builder().name("drain").source(&*queue.address).credit_mode(CreditMode::Auto(CREDIT));
    let mut receiver = receiver.auto_accept(false).attach(&mut session).await?;
    while left > 0 {
        let mut come = vec![tokio::time::timeout(PATIENCE * 5, receiver.recv::<Data>()).await??];
        while let Some(next) = receiver.recv().now_or_never() {
            come.push(next?);
        }
        left -= come.len() as u64;
        receiver.accept_all(come).await?;
    }
    receiver.close().await?;
    Ok(connection.close().await?)
}
