//! Controlling a daemon: through the real commands, or through the client that they are built on.

use std::fmt::Display;
use std::process::Command;
use std::time::Instant;

use raincheck_common::api::{Answer, ControlClient};
use raincheck_common::change::Change;
use raincheck_common::client::{Address, Client, Error, answer, within};
use raincheck_common::item::{Detail, Item, Status, Verdict};
use raincheck_common::overview::{Overview, Queue, Warning, WarningCode};
use raincheck_common::select::{Filter, Paging};
use serde_json::Value;
use tarpc::client::RpcError;
use tarpc::context::Context;

use crate::daemon::Daemon;
use crate::programs::{Ran, Words, raincheck, run};
use crate::wait::{PATIENCE, block_on, until, until_within};

/// The commands.
impl Daemon {
    /// `raincheck`, pointed at this daemon and run in its folder.
    pub fn console(&self) -> Command {
        let mut command = raincheck();
        command.current_dir(self.folder()).arg("--socket").arg(self.socket());
        command
    }

    /// Runs `raincheck WORDS`, however it ends.
    #[track_caller]
    pub fn command(&self, words: impl Words) -> Ran {
        self.command_with(words, "")
    }

    #[track_caller]
    pub fn command_with(&self, words: impl Words, input: impl AsRef<[u8]>) -> Ran {
        let mut command = self.console();
        command.args(words.words());
        run(command, input)
    }

    /// What `raincheck --json WORDS` prints. It must succeed.
    #[track_caller]
    pub fn ask(&self, words: impl Words) -> Value {
        let mut command = self.console();
        command.arg("--json").args(words.words());
        run(command, "").ok().json()
    }

    /// [`ask`](Self::ask), for a command that prints a list.
    #[track_caller]
    pub fn rows(&self, words: impl Words) -> Vec<Value> {
        serde_json::from_value(self.ask(words)).unwrap()
    }
}

/// The control API.
impl Daemon {
    /// One call on a connection of its own: `daemon.rpc(async |rpc, context| rpc.causes(context).await)`.
    pub fn rpc<T>(
        &self,
        call: impl AsyncFnOnce(ControlClient, Context) -> Result<Answer<T>, RpcError>,
    ) -> Result<T, Error> {
        block_on(async {
            let client = Client::connect(&Address::Socket(self.socket())).await?;
            answer(call(client.rpc, within(PATIENCE)).await)
        })
    }

    /// Rewrites the configuration and reloads it, which must work.
    #[track_caller]
    pub fn reload(&self, rules: impl Display) {
        self.configure(rules);
        self.rpc(async |rpc, context| rpc.change(context, Change::Reload).await).unwrap();
    }

    /// It may be a second old, so wait for what you expect of it.
    #[track_caller]
    pub fn overview(&self) -> Overview {
        self.rpc(async |rpc, context| rpc.overview(context).await).unwrap()
    }

    #[track_caller]
    pub fn queue(&self, name: &str) -> Queue {
        until(&format!("the queue {name}"), || self.overview().queues.into_iter().find(|queue| queue.name == name))
    }

    /// Waits for a warning of this kind.
    #[track_caller]
    pub fn warning(&self, code: WarningCode) -> Warning {
        until(&format!("the warning {code:?}"), || self.overview().warnings.into_iter().find(|each| each.code == code))
    }

    #[track_caller]
    pub fn detail(&self, id: &str) -> Detail {
        self.rpc(async |rpc, context| rpc.item(context, id.into()).await).unwrap()
    }

    #[track_caller]
    pub fn item(&self, id: &str) -> Item {
        self.detail(id).item
    }

    #[track_caller]
    pub fn verdicts(&self, id: &str) -> Vec<Verdict> {
        self.detail(id).history.iter().map(|entry| entry.verdict).collect()
    }

    /// Every item, newest first.
    #[track_caller]
    pub fn items(&self) -> Vec<Item> {
        let (mut items, mut cursor) = (Vec::new(), None);
        loop {
            let paging = Paging { cursor, limit: 1000, ..Paging::default() };
            let page =
                self.rpc(async |rpc, context| rpc.items(context, Filter::default().into(), paging).await).unwrap();
            items.extend(page.rows);
            cursor = page.next;
            if cursor.is_none() {
                return items;
            }
        }
    }

    /// Waits for the item to end, and asserts how.
    #[track_caller]
    pub fn ended(&self, id: &str, status: Status) -> Item {
        let start = Instant::now();
        let over = |item: &Item| item.status.has_ended() || start.elapsed() > PATIENCE;
        let item = until("the item to end", || Some(self.item(id)).filter(over));
        assert_eq!(item.status, status, "{item:#?}");
        item
    }

    #[track_caller]
    pub fn succeeded(&self, id: &str) -> Item {
        self.ended(id, Status::Succeeded)
    }

    #[track_caller]
    pub fn broken(&self, id: &str) -> Item {
        self.ended(id, Status::Broken)
    }

    /// Waits for the item to be scheduled again after at least so many attempts.
    #[track_caller]
    pub fn retrying(&self, id: &str, attempts: u32) -> Item {
        until(&format!("a retry after attempt {attempts}"), || {
            Some(self.item(id)).filter(|item| item.status == Status::Scheduled && item.attempts >= attempts)
        })
    }

    /// Waits until every item has ended, and gives them all, newest first.
    #[track_caller]
    pub fn settled(&self) -> Vec<Item> {
        // Only the whole list is proof, but making it often would slow the very work that is waited for.
        let newest = |status| {
            let (filter, paging) =
                (Filter { status: Some(status), ..Filter::default() }, Paging { limit: 1, ..Paging::default() });
            self.rpc(async |rpc, context| rpc.items(context, filter.into(), paging).await).ok()?.rows.pop()
        };
        until_within(PATIENCE * 3, "every item to end", || {
            let looks_done = newest(Status::Scheduled).or_else(|| newest(Status::Running)).is_none();
            looks_done.then(|| self.items()).filter(|all| all.iter().all(|item| item.status.has_ended()))
        })
    }
}
