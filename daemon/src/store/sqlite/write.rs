//! Running statements on SQLite's writing connection. Everything here blocks its thread.

use rusqlite::types::{Null, ValueRef};
use rusqlite::{CachedStatement, Connection};

use super::{STATEMENTS, list_as_json};
use crate::store::sql::{Arg, Row, Value, count_args, decode, request_args, state_args, unexpected};
use crate::store::{Change, Changes, Claim, ClaimResult, Claimant, Error, Result, State, StoredItem, Written};

/// A prepared statement.
pub struct Statement<'a>(CachedStatement<'a>);

impl<'a> Statement<'a> {
    pub fn new(connection: &'a Connection, sql: &str) -> Result<Self> {
        Ok(Self(connection.prepare_cached(sql)?))
    }

    fn named(connection: &'a Connection, name: &str) -> Result<Self> {
        Self::new(connection, STATEMENTS.get(name))
    }

    fn bind<'v>(&mut self, args: impl IntoIterator<Item = Arg<'v>>) -> rusqlite::Result<()> {
        (1..=self.0.parameter_count()).zip(args).try_for_each(|(at, arg)| match arg {
            Arg::Int(None) | Arg::Text(None) | Arg::Blob(None) => self.0.raw_bind_parameter(at, Null),
            Arg::Int(Some(number)) => self.0.raw_bind_parameter(at, number),
            Arg::Text(Some(text)) => self.0.raw_bind_parameter(at, text),
            Arg::Blob(Some(bytes)) => self.0.raw_bind_parameter(at, bytes),
            Arg::Ints(_) | Arg::Digests(_) => self.0.raw_bind_parameter(at, list_as_json(arg)),
        })
    }

    /// Returns how many rows it changed.
    pub fn execute<'v>(&mut self, args: impl IntoIterator<Item = Arg<'v>>) -> Result<usize> {
        self.bind(args)?;
        Ok(self.0.raw_execute()?)
    }

    pub fn query<'v>(&mut self, args: impl IntoIterator<Item = Arg<'v>>) -> Result<Vec<Row>> {
        self.bind(args)?;
        let (width, mut found) = (self.0.column_count(), Vec::new());
        let mut rows = self.0.raw_query();
        while let Some(row) = rows.next()? {
            let mut values = Vec::with_capacity(width);
            for column in 0..width {
                values.push(match row.get_ref(column)? {
                    ValueRef::Null => Value::Null,
                    ValueRef::Integer(number) => Value::Int(number),
                    ValueRef::Text(text) => Value::Text(str::from_utf8(text).map_err(|_| unexpected())?.into()),
                    ValueRef::Blob(bytes) => Value::Blob(bytes.into()),
                    ValueRef::Real(_) => return Err(unexpected()),
                });
            }
            found.push(values.into_iter().collect());
        }
        Ok(found)
    }
}

pub fn write(connection: &Connection, changes: &Changes<'_>) -> Result<Written> {
    let mut claimed = Vec::with_capacity(changes.claims.len());
    for (wanted, claimant) in changes.claims.iter().zip(changes.claimant.iter().cycle()) {
        claimed.push(claim(connection, wanted, *claimant)?);
    }
    if !changes.requests.is_empty() {
        let mut insert = Statement::named(connection, "insert_request")?;
        changes.requests.iter().try_for_each(|item| insert.execute(request_args(item)).map(drop))?;
    }
    let (mut statements, mut stale) = (StateStatements { connection, prepared: Vec::new() }, Vec::new());
    for (nth, change) in changes.states.iter().enumerate() {
        if !statements.change(*change)? {
            stale.push(nth);
        }
    }
    let written = Written::new(changes, stale, claimed);
    count_args(&written.effects).try_for_each(|count| statements.execute("add_to_count", count).map(drop))?;
    Ok(written)
}

fn claim(connection: &Connection, claim: &Claim, claimant: Claimant) -> Result<ClaimResult> {
    let (lane, now) = (&claim.lane, Arg::from(claimant.claimed_at));
    let lane = [lane.queue.as_str().into(), lane.target.0.as_str().into(), lane.waits_for.as_deref().into()];
    let wanted = lane.into_iter().chain([claim.from.into(), now, (claim.count as i64).into()]);
    let (mut read, mut take) =
        (Statement::named(connection, "read_for_claim")?, Statement::named(connection, "claim")?);
    let mut items = Vec::new();
    for seq in decode::<i64>(Statement::named(connection, "read_due")?.query(wanted)?)? {
        let item = decode(read.query([seq.into(), (StoredItem::SHORT as i64).into()])?)?.pop();
        items.push(item.ok_or_else(|| Error::Damaged("an item has a state and no request".into()))?);
        take.execute([seq.into(), claimant.run.into(), now])?;
    }
    let next_due = Statement::named(connection, "read_next_due")?.query(lane.into_iter().chain([now]))?;
    Ok(ClaimResult { items, next_due: decode::<Option<i64>>(next_due)?.pop().flatten() })
}

/// The statements that change states and counts. Each is looked up when it is first needed, and kept for the rest of the write.
struct StateStatements<'a> {
    connection: &'a Connection,
    prepared: Vec<(&'static str, Statement<'a>)>,
}

impl StateStatements<'_> {
    /// Returns false if the change is stale.
    fn change(&mut self, Change { before, after }: Change<'_>) -> Result<bool> {
        let is_finished = |state: &State| state.phase.is_finished();
        if let Some(before) = before {
            let current = [(before.phase as i64).into(), before.fence.into()];
            if let Some(after) = after.filter(|after| !is_finished(before) && !is_finished(after)) {
                return self.execute("update_unfinished_if_current", state_args(after).into_iter().chain(current));
            }
            let delete =
                if is_finished(before) { "delete_finished_if_current" } else { "delete_unfinished_if_current" };
            if !self.execute(delete, [before.seq.into()].into_iter().chain(current))? {
                return Ok(false);
            }
        }
        match after {
            Some(after) if is_finished(after) => self.execute("insert_finished", state_args(after))?,
            Some(after) => self.execute("insert_unfinished", state_args(after))?,
            None => self.execute("delete_request", before.map(|before| before.seq.into()))?,
        };
        Ok(true)
    }

    /// Returns whether it changed a row.
    fn execute<'v>(&mut self, name: &'static str, args: impl IntoIterator<Item = Arg<'v>>) -> Result<bool> {
        let at = self.prepared.iter().position(|(known, _)| *known == name).unwrap_or(self.prepared.len());
        if at == self.prepared.len() {
            self.prepared.push((name, Statement::named(self.connection, name)?));
        }
        Ok(self.prepared[at].1.execute(args)? > 0)
    }
}
