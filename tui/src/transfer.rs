//! Items to and from JSON Lines, a page at a time.

use std::io::{self, BufRead, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use raincheck_common::change::Tally;
use raincheck_common::client::{Client, answer, within};
use raincheck_common::item::Record;
use raincheck_common::select::{Paging, Selection};

use crate::calls::{self, PATIENCE};
use crate::{json, words};

/// A batch ends at whichever it reaches first, which keeps its frame small and its turn in the store short.
const BATCH_RECORDS: usize = 500;
const BATCH_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Exported {
    pub count: u64,
    /// The daemon's, if nothing matched or damaged items were left out.
    pub hint: Option<String>,
}

pub async fn export(client: &Client, selection: &Selection, to: &mut impl Write) -> anyhow::Result<Exported> {
    let (mut count, mut cursor, mut hint) = (0, None, None);
    loop {
        let paging = Paging { cursor, limit: BATCH_RECORDS as u32, oldest_first: true };
        let page = calls::export(client, selection.clone(), paging).await?;
        for record in &page.rows {
            writeln!(to, "{}", json::line(record)?)?;
            count += 1;
        }
        (cursor, hint) = (page.next, hint.or(page.hint));
        if cursor.is_none() {
            return Ok(Exported { count, hint });
        }
    }
}

/// The file is private, is never one that was there before, and appears only once it is whole and on disk: people
/// delete items on the strength of it.
pub async fn export_to_file(client: &Client, selections: &[Selection], path: &Path) -> anyhow::Result<Exported> {
    let cannot = || format!("cannot write {}", path.display());
    ensure!(!path.exists(), "{}: it exists already", cannot());
    let folder = path.parent().with_context(cannot)?;
    let draft = tempfile::NamedTempFile::new_in(folder).with_context(cannot)?;
    let mut lines = BufWriter::new(draft.as_file());
    let mut all = Exported::default();
    for selection in selections {
        let Exported { count, hint } = export(client, selection, &mut lines).await?;
        all = Exported { count: all.count + count, hint: all.hint.or(hint) };
    }
    lines.into_inner().map_err(|failed| failed.into_error()).and_then(|file| file.sync_all()).with_context(cannot)?;
    draft.persist_noclobber(path).map_err(|failed| failed.error).with_context(cannot)?;
    Ok(all)
}

pub fn exported(count: u64, path: &Path) -> String {
    format!("Exported {} to {}", words::several(count, "item"), path.display())
}

/// Stops at the first line that is not an item. Running it again is safe, since what was stored is skipped.
pub async fn import(client: &Client, from: impl BufRead, mut progress: impl FnMut(Tally)) -> anyhow::Result<Tally> {
    let mut tally = Tally::default();
    let mut lines = from.lines().zip(1..);
    loop {
        let stopped = || format!("stopped with {} imported", words::several(tally.done, "item"));
        let batch = read_batch(&mut lines).with_context(stopped)?;
        if batch.is_empty() {
            // An export that failed, or matched nothing, must not pass for one that was restored.
            ensure!(tally != Tally::default(), "there are no items in the input, so nothing was imported");
            return Ok(tally);
        }
        let stored = answer(client.rpc.import(within(PATIENCE), batch).await).with_context(stopped)?;
        tally = Tally { done: tally.done + stored.done, skipped: tally.skipped + stored.skipped };
        progress(tally);
    }
}

/// Empty at the end of the input.
fn read_batch(lines: &mut impl Iterator<Item = (io::Result<String>, u64)>) -> anyhow::Result<Vec<Record>> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while batch.len() < BATCH_RECORDS
        && bytes < BATCH_BYTES
        && let Some((line, number)) = lines.next()
    {
        let line = line.with_context(|| format!("cannot read line {number}"))?;
        if !line.trim().is_empty() {
            batch.push(serde_json::from_str(&line).map_err(|error| not_an_item(number, &error))?);
            bytes += line.len();
        }
    }
    Ok(batch)
}

/// The parser saw one line only, so the line that it names is always the first.
fn not_an_item(number: u64, error: &serde_json::Error) -> anyhow::Error {
    anyhow!("line {number} is not an exported item: {}", error.to_string().replace(" at line 1 column ", " at column "))
}
