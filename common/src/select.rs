//! Choosing items, and reading them a page at a time.

use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta, Utc};
use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use serde::{Deserialize, Serialize};

use crate::Time;
use crate::item::{Reason, Status};

/// Items must match every field that is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Filter")]
pub struct Filter {
    /// Items in this queue
    #[arg(long, value_name = "NAME")]
    pub queue: Option<String>,
    /// Requests to this service
    #[arg(long, value_name = "NAME")]
    pub service: Option<String>,
    /// Queued calls to this connector
    #[arg(long, value_name = "NAME")]
    pub connector: Option<String>,
    /// Items with this status; one that is retrying is scheduled
    #[arg(long, ignore_case = true, value_parser = status_parser())]
    pub status: Option<Status>,
    /// Items whose cause contains this text
    #[arg(long, value_name = "TEXT")]
    pub cause: Option<String>,
    /// Items whose cause is exactly this text, as `causes` prints it
    #[arg(long, value_name = "TEXT")]
    pub exact_cause: Option<String>,
    /// Items that broke for this reason
    #[arg(long, ignore_case = true)]
    pub reason: Option<Reason>,
    /// Items with this ordering key
    #[arg(long)]
    pub key: Option<String>,
    /// Items whose body or error contains this text
    #[arg(long, value_name = "TEXT")]
    pub search: Option<String>,
    /// Items accepted at or after this time: RFC 3339, a date, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub since: Option<Time>,
    /// Items accepted before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub until: Option<Time>,
}

impl Filter {
    /// As an action reads it: with no status, it takes only broken items.
    pub fn as_taken(&self) -> Self {
        Self { status: self.status.or(Some(Status::Broken)), ..self.clone() }
    }
}

/// `causes` shows the word `retrying`, so people type it. It is no alias, since `scheduled` takes more than that.
fn status_parser() -> impl TypedValueParser<Value = Status> {
    let statuses = Status::value_variants().iter().filter_map(Status::to_possible_value);
    PossibleValuesParser::new(statuses.chain([PossibleValue::new("retrying").hide(true)])).try_map(|word| {
        let advice = "an item that is retrying is `scheduled`; use that, with a cause to leave out those not yet tried";
        Status::from_str(&word, true).map_err(|_| advice)
    })
}

/// Reads RFC 3339, a date (its midnight, UTC), or an age such as `2h`.
fn parse_time(text: &str) -> Result<Time, String> {
    let exact = || DateTime::parse_from_rfc3339(text).ok().map(|time| time.to_utc());
    let date = || text.parse::<NaiveDate>().ok().map(|date| date.and_time(NaiveTime::MIN).and_utc());
    let age = || Utc::now().checked_sub_signed(TimeDelta::from_std(humantime::parse_duration(text).ok()?).ok()?);
    exact()
        .or_else(date)
        .or_else(age)
        .ok_or_else(|| "write 2027-01-02T15:04:05Z, 2027-01-02, or an age such as 2h".into())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Selection {
    /// IDs, or observers' handles.
    Ids(Vec<String>),
    Filter(Box<Filter>),
}

impl Selection {
    /// See [`Filter::as_taken`].
    pub fn as_taken(&self) -> Self {
        match self {
            Self::Ids(_) => self.clone(),
            Self::Filter(filter) => filter.as_taken().into(),
        }
    }
}

impl From<Filter> for Selection {
    fn from(filter: Filter) -> Self {
        Self::Filter(Box::new(filter))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Paging {
    /// The `next` of the page before.
    #[serde(default)]
    pub cursor: Option<String>,
    /// The most rows wanted. The daemon gives no more than 1,000.
    pub limit: u32,
    /// An export is in this order regardless.
    #[serde(default)]
    pub oldest_first: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page<T> {
    pub rows: Vec<T>,
    /// Absent once there is nothing more.
    pub next: Option<String>,
    /// Why nothing matched, where that looks like a mistake.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}
