//! The parameters and the result of the statement `write`, which takes one array for each column.

use std::sync::LazyLock;

use regex::Regex;
use sqlx::Arguments;
use sqlx::postgres::PgArguments;

use super::STATEMENTS;
use super::connection::bind;
use crate::store::sql::{ARRIVED, Arg, Row, count_args, request_args, state_args, unexpected};
use crate::store::{Change, Changes, Claim, ClaimResult, Error, Result, State, StoredItem, Written};

/// The type of each column, in the order of the statement's parameters: `i` is bigint, `t` is text and `b` is bytea.
const REQUEST_TYPES: &[u8; 8] = b"ibibbbbi";
const CHANGE_TYPES: &[u8; 23] = b"ittiiiiiiiitibiibitiitt";
const CLAIM_TYPES: &[u8; 5] = b"tttii";
const COUNT_TYPES: &[u8; 6] = b"tttiti";

/// A piece of the statement, which is sent only if its condition holds.
struct Part {
    condition: &'static str,
    text: &'static str,
    /// For `unnest($N::TYPE[])`: N, and a null of that type.
    column: Option<(usize, String)>,
}

static PARTS: LazyLock<Vec<Part>> = LazyLock::new(|| {
    let marks = Regex::new(r"(?m)^-- (always|if \w+)\n|^--.*\n|unnest\(\$(\d+)(::\w+)\[\]\)").expect("it is valid");
    let (sql, mut at, mut condition, mut parts) = (STATEMENTS.get("write"), 0, "always", Vec::new());
    for mark in marks.captures_iter(sql) {
        let whole = mark.get_match();
        parts.push(Part { condition, text: &sql[at..whole.start()], column: None });
        (at, condition) = (whole.end(), mark.get(1).map_or(condition, |marker| marker.as_str()));
        if let Some(number) = mark.get(2).and_then(|number| number.as_str().parse().ok()) {
            parts.push(Part { condition, text: whole.as_str(), column: Some((number, format!("NULL{}", &mark[3]))) });
        }
    }
    parts.push(Part { condition, text: &sql[at..], column: None });
    parts
});

/// Returns the parts of the statement that these changes need, and its parameters. `None` if there is nothing to write.
pub fn statement(changes: &Changes<'_>, slot: i64) -> Result<Option<(String, PgArguments)>> {
    let Changes { requests, states, claims, claimant, must_be_durable } = changes;
    if requests.is_empty() && states.is_empty() && claims.is_empty() && !must_be_durable {
        return Ok(None);
    }
    let expected = Written::new(changes, Vec::new(), Vec::new()).effects;
    let mut counts: Vec<_> = count_args(&expected).collect();
    counts.extend(must_be_durable.then(|| ["".into(), "".into(), "".into(), ARRIVED.into(), "".into(), 0.into()]));
    let (run, now) = claimant.map(|claimant| (claimant.run, claimant.claimed_at)).unzip();
    let mut bound = bind(&[slot.into(), run.into(), now.into(), (StoredItem::SHORT as i64).into()])?;
    let nulls = &mut [false; 48];
    (bound.add(must_be_durable))
        .and_then(|()| add_columns(&mut bound, nulls, REQUEST_TYPES, requests.iter().map(|item| request_args(item))))
        .and_then(|()| add_columns(&mut bound, nulls, CHANGE_TYPES, states.iter().filter_map(change_args)))
        .and_then(|()| add_columns(&mut bound, nulls, CLAIM_TYPES, claims.iter().map(claim_args)))
        .and_then(|()| add_columns(&mut bound, nulls, COUNT_TYPES, counts.into_iter()))
        .map_err(|cause| Error::Refused(cause.to_string()))?;
    let parts =
        PARTS.chunk_by(|a, b| a.condition == b.condition).filter(|parts| is_needed(parts[0].condition, changes));
    let text =
        |part: &'static Part| part.column.as_ref().filter(|(at, _)| nulls[*at]).map_or(part.text, |(_, null)| null);
    Ok(Some((parts.flatten().map(text).collect(), bound)))
}

fn is_needed(condition: &str, changes: &Changes<'_>) -> bool {
    // For each change, whether its item is finished before it and after it. `None` where there is no item.
    let is_finished = |state: Option<&State>| state.map(|state| state.phase.is_finished());
    let mut moves = changes.states.iter().map(|change| (is_finished(change.before), is_finished(change.after)));
    match condition {
        "if requests" => !changes.requests.is_empty(),
        "if claims" => !changes.claims.is_empty(),
        "if old_states" => moves.any(|(before, _)| before.is_some()),
        "if updated" => moves.any(|it| it == (Some(false), Some(false))),
        "if left_unfinished" => moves.any(|(before, after)| before == Some(false) && after != Some(false)),
        "if left_finished" => moves.any(|(before, _)| before == Some(true)),
        "if new_unfinished" => moves.any(|(before, after)| before != Some(false) && after == Some(false)),
        "if new_finished" => moves.any(|(_, after)| after == Some(true)),
        "if deleted" => moves.any(|(_, after)| after.is_none()),
        _ => true,
    }
}

fn change_args<'a>(change: &Change<'a>) -> Option<[Arg<'a>; 23]> {
    const PHASE: usize = 3;
    let mut args = [Arg::Int(None); 23];
    let (new, old) = args.split_at_mut(19);
    new.copy_from_slice(&state_args(change.after.or(change.before)?));
    if change.after.is_none() {
        new[PHASE..].fill(Arg::Int(None));
    }
    if let Some(before) = change.before {
        let (cause, waits_for) = (before.cause.as_deref(), before.lane.waits_for.as_deref());
        old.copy_from_slice(&[(before.phase as i64).into(), before.fence.into(), cause.into(), waits_for.into()]);
    }
    Some(args)
}

fn claim_args(Claim { lane, count, from }: &Claim) -> [Arg<'_>; 5] {
    let (queue, target) = (lane.queue.as_str(), lane.target.0.as_str());
    [queue.into(), target.into(), lane.waits_for.as_deref().into(), (*from).into(), (*count as i64).into()]
}

/// Notes in `nulls`, by its parameter's number, each column that is null in every row.
fn add_columns<'a, const N: usize>(
    bound: &mut PgArguments,
    nulls: &mut [bool],
    types: &[u8; N],
    rows: impl Iterator<Item = [Arg<'a>; N]>,
) -> std::result::Result<(), sqlx::error::BoxDynError> {
    let rows: Vec<_> = rows.collect();
    /// Most columns are null in every row, and the statement makes up a short or null array with nulls.
    fn column<'a, T, const N: usize>(
        rows: &[[Arg<'a>; N]],
        get: impl Fn(&[Arg<'a>; N]) -> Option<T>,
    ) -> Option<Vec<Option<T>>> {
        let last = rows.iter().rposition(|row| get(row).is_some())?;
        Some(rows[..=last].iter().map(get).collect())
    }
    for at in (0..N).filter(|_| !rows.is_empty()) {
        let is_null = |row: &[Arg<'_>; N]| matches!(row[at], Arg::Int(None) | Arg::Text(None) | Arg::Blob(None));
        nulls[bound.len() + at + 1] = rows.iter().all(is_null);
    }
    types.iter().enumerate().try_for_each(|(at, kind)| match kind {
        b'i' => bound.add(column(&rows, |row| if let Arg::Int(number) = row[at] { number } else { None })),
        b't' => bound.add(column(&rows, |row| if let Arg::Text(text) = row[at] { text } else { None })),
        _ => bound.add(column(&rows, |row| if let Arg::Blob(bytes) = row[at] { bytes } else { None })),
    })
}

pub fn result(changes: &Changes<'_>, rows: Vec<Row>) -> Result<Written> {
    let mut claimed: Vec<_> = changes.claims.iter().map(|_| ClaimResult::default()).collect();
    let mut stale = Vec::new();
    for mut row in rows {
        let (stale_change, claim, next_due) = row.take::<(Option<u64>, Option<u64>, _)>()?;
        stale.extend(stale_change.map(|nth| nth as usize));
        if let Some(nth) = claim {
            claimed.get_mut(nth as usize).ok_or_else(unexpected)?.next_due = next_due;
        }
        if let Some((nth, item)) = row.take_if_present::<(u64, _)>()? {
            claimed.get_mut(nth as usize).ok_or_else(unexpected)?.items.push(item);
        }
    }
    Ok(Written::new(changes, stale, claimed))
}
