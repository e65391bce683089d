//! How long calls may take, and the calls that both the commands and the console make.

use std::time::Duration;

use raincheck_common::change::{Change, Changed};
use raincheck_common::client::{Client, Error, answer, within};
use raincheck_common::data::Data;
use raincheck_common::item::{Detail, Item, Record};
use raincheck_common::overview::Overview;
use raincheck_common::select::{Page, Paging, Selection};

/// For any call but those that wait for something.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// For a drain, a backup or a trial, which take as long as they take.
pub const UNHURRIED: Duration = Duration::from_secs(24 * 3600);

pub async fn overview(client: &Client) -> Result<Overview, Error> {
    answer(client.rpc.overview(within(PATIENCE)).await)
}

pub async fn change(client: &Client, change: Change) -> Result<Changed, Error> {
    let limit = if matches!(change, Change::Drain | Change::Backup { .. }) { UNHURRIED } else { PATIENCE };
    answer(client.rpc.change(within(limit), change).await)
}

pub async fn items(client: &Client, selection: Selection, paging: Paging) -> Result<Page<Item>, Error> {
    answer(client.rpc.items(within(PATIENCE), selection, paging).await)
}

pub async fn item(client: &Client, id: String) -> Result<Detail, Error> {
    answer(client.rpc.item(within(PATIENCE), id).await)
}

pub async fn edit(client: &Client, id: String, body: Data) -> Result<Item, Error> {
    answer(client.rpc.edit(within(PATIENCE), id, body).await)
}

pub async fn export(client: &Client, selection: Selection, paging: Paging) -> Result<Page<Record>, Error> {
    answer(client.rpc.export(within(PATIENCE), selection, paging).await)
}
