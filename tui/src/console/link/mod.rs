//! The console's side of the connection.
//!
//! - One task polls the overview. It is also the heartbeat, and reconnects when that fails.
//! - Each query that the state wants has a task, which is dropped, and its call cancelled, when it is wanted no more.
//! - Each action has a task, which sends it once.

mod query;
mod task;

use std::time::Duration;

use raincheck_common::client::{Address, Client, Error, answer, within};
use tokio::sync::{mpsc, watch};
use tokio::task::AbortHandle;
use tokio::time::sleep;

pub use self::query::ask;
use super::message::{Event, Query, Task};

const BEAT: Duration = Duration::from_secs(1);
/// A daemon that is silent for this long counts as gone.
const SILENCE: Duration = Duration::from_secs(5);
/// A refused log-in costs the daemon a password hash, and will not mend in a second.
const AFTER_REFUSAL: Duration = Duration::from_secs(10);

type Events = mpsc::UnboundedSender<Event>;

pub struct Link {
    /// The latest connection, which may be dead: a call on it then fails at once.
    client: watch::Receiver<Client>,
    sender: Events,
    events: mpsc::UnboundedReceiver<Event>,
    polls: Vec<(Query, AbortHandle)>,
}

impl Link {
    pub fn new(address: Address, client: Client) -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        let (current, client) = watch::channel(client);
        tokio::spawn(keep_connected(address, current, sender.clone()));
        Self { client, sender, events, polls: Vec::new() }
    }

    pub async fn next_event(&mut self) -> Event {
        self.events.recv().await.unwrap_or(Event::Tick)
    }

    pub fn keep_asking(&mut self, wanted: Vec<Query>) {
        self.polls.extract_if(.., |(query, _)| !wanted.contains(query)).for_each(|(_, task)| task.abort());
        for query in wanted {
            if !self.polls.iter().any(|(running, _)| *running == query) {
                let task = tokio::spawn(query::poll(self.client.borrow().clone(), query.clone(), self.sender.clone()));
                self.polls.push((query, task.abort_handle()));
            }
        }
    }

    pub fn refresh(&mut self) {
        self.keep_asking(Vec::new());
    }

    pub fn run(&self, task: Task) {
        tokio::spawn(task::run(self.client.borrow().clone(), task, self.sender.clone()));
    }
}

async fn keep_connected(address: Address, current: watch::Sender<Client>, events: Events) {
    loop {
        let client = current.borrow().clone();
        let mut failure = loop {
            sleep(BEAT).await;
            match answer(client.rpc.overview(within(SILENCE)).await) {
                Ok(overview) => drop(events.send(Event::Overview(Box::new(overview)))),
                Err(failure) => break failure,
            }
        };
        loop {
            let _ = events.send(Event::Lost(failure.to_string()));
            sleep(if matches!(failure, Error::Refused(_)) { AFTER_REFUSAL } else { BEAT }).await;
            match reconnect(&address, &current, &events).await {
                Ok(()) => break,
                Err(again) => failure = again,
            }
        }
    }
}

/// The console says that it is live only once it has a fresh picture.
async fn reconnect(address: &Address, current: &watch::Sender<Client>, events: &Events) -> Result<(), Error> {
    let client = Client::connect(address).await?;
    let overview = answer(client.rpc.overview(within(SILENCE)).await)?;
    let welcome = client.welcome.clone();
    current.send_replace(client);
    let _ = events.send(Event::Overview(Box::new(overview)));
    let _ = events.send(Event::Connected(welcome));
    Ok(())
}
