//! What passes between the state and the world.

use std::path::PathBuf;

use raincheck_common::api::Welcome;
use raincheck_common::change::{AuditEntry, Change, ItemAction, Job};
use raincheck_common::data::Data;
use raincheck_common::item::{Cause, Item};
use raincheck_common::overview::{Endpoints, Overview, Requestor};
use raincheck_common::select::{Filter, Page, Selection};

use super::keys::Key;
use crate::document::Section;

/// How many items one query asks for.
pub const PAGE: usize = 200;

#[derive(Debug)]
pub enum Event {
    Key(Key),
    Paste(String),
    /// Nothing has changed but the time or the size of the terminal.
    Tick,
    Connected(Welcome),
    Lost(String),
    Overview(Box<Overview>),
    Answer(Query, Result<Reply, String>),
    Prepared(Order, Result<Vec<Job>, String>),
    Progress(Job),
    /// An item's body, exactly as stored.
    Editable {
        id: String,
        body: Data,
    },
    /// No body if the editor left it as it was.
    Edited {
        id: String,
        body: Result<Option<Data>, String>,
    },
    /// A task has ended, with a sentence either way.
    Done(Result<String, String>),
}

/// Something that the page shows. It is asked again and again for as long as the state wants it.
#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    Endpoints,
    Requestors,
    Causes,
    Audit,
    Items {
        selection: Selection,
        cursor: Option<String>,
        oldest_first: bool,
    },
    /// Listed items, as they are now.
    Recheck(Vec<String>),
    Item(String),
    /// The newest item that matches.
    Example(Box<Filter>),
}

#[derive(Debug)]
pub enum Reply {
    Endpoints(Endpoints),
    Requestors(Vec<Requestor>),
    Causes(Vec<Cause>),
    Audit(Vec<AuditEntry>),
    Items(Page<Item>),
    /// Empty if there is no such item.
    Document(Vec<Section>),
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Run(Task),
    /// Asks every query again now.
    Refresh,
    Copy(String),
    Edit {
        id: String,
        body: Data,
    },
    Redraw,
    Suspend,
    Quit,
}

/// Something done once. It is never sent again, whatever happens to the connection.
#[derive(Clone, Debug, PartialEq)]
pub enum Task {
    Change(Change),
    Prepare(Order),
    Start {
        jobs: Vec<u64>,
        action: ItemAction,
    },
    /// Lets go of prepared jobs.
    Discard(Vec<u64>),
    StopJob(u64),
    FetchBody(String),
    ReplaceBody {
        id: String,
        body: Data,
        requeue: bool,
    },
    Export {
        selections: Vec<Selection>,
        path: PathBuf,
    },
}

/// An action on items, before the daemon has counted them.
#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub action: ItemAction,
    pub selections: Vec<Selection>,
}
