//! Items to and from JSON Lines, a page at a time.

use std::io::{BufRead, BufWriter, Write};
use std::mem;
use std::path::Path;

use anyhow::{Context, ensure};
use raincheck_common::change::Tally;
use raincheck_common::client::{Client, answer, within};
use raincheck_common::item::Record;
use raincheck_common::select::{Paging, Selection};

use crate::{PATIENCE, json, words};

/// A batch ends at whichever it reaches first, which keeps its frame small and its turn in the store short.
const BATCH_RECORDS: usize = 500;
const BATCH_BYTES: usize = 4 << 20;

/// Returns how many items it wrote.
pub async fn export(client: &Client, selection: &Selection, to: &mut impl Write) -> anyhow::Result<u64> {
    let (mut written, mut cursor) = (0, None);
    loop {
        let paging = Paging { cursor, limit: BATCH_RECORDS as u32 };
        let page = answer(client.rpc.export(within(PATIENCE), selection.clone(), paging).await)?;
        for record in &page.rows {
            writeln!(to, "{}", json::line(record)?)?;
            written += 1;
        }
        cursor = page.next;
        if cursor.is_none() {
            return Ok(written);
        }
    }
}

/// The file is private, is never one that was there before, and appears only once it is whole and on disk: people
/// delete items on the strength of it.
pub async fn export_to_file(client: &Client, selections: &[Selection], path: &Path) -> anyhow::Result<u64> {
    let cannot = || format!("cannot write {}", path.display());
    ensure!(!path.exists(), "{}: it exists already", cannot());
    let folder = path.parent().with_context(cannot)?;
    let draft = tempfile::NamedTempFile::new_in(folder).with_context(cannot)?;
    let mut lines = BufWriter::new(draft.as_file());
    let mut written = 0;
    for selection in selections {
        written += export(client, selection, &mut lines).await?;
    }
    lines.into_inner().map_err(|failed| failed.into_error()).and_then(|file| file.sync_all()).with_context(cannot)?;
    draft.persist_noclobber(path).map_err(|failed| failed.error).with_context(cannot)?;
    Ok(written)
}

pub fn exported(count: u64, path: &Path) -> String {
    format!("Exported {} to {}", words::several(count, "item"), path.display())
}

/// Stops at the first line that is not an item. Running it again is safe, since what was stored is skipped.
pub async fn import(client: &Client, from: impl BufRead, mut progress: impl FnMut(Tally)) -> anyhow::Result<Tally> {
    let mut tally = Tally::default();
    let mut lines = from.lines().zip(1u64..).peekable();
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while let Some((line, number)) = lines.next() {
        let stopped = || format!("stopped at line {number}, with {} imported", words::several(tally.done, "item"));
        let line = line.with_context(stopped)?;
        let text = line.trim_start_matches('\u{feff}').trim();
        if !text.is_empty() {
            let record = serde_json::from_str::<Record>(text).context("it is not an exported item");
            batch.push(record.with_context(stopped)?);
            bytes += text.len();
        }
        if batch.len() >= BATCH_RECORDS || bytes >= BATCH_BYTES || lines.peek().is_none() {
            let stored = answer(client.rpc.import(within(PATIENCE), mem::take(&mut batch)).await);
            let stored = stored.with_context(stopped)?;
            tally = Tally { done: tally.done + stored.done, skipped: tally.skipped + stored.skipped };
            bytes = 0;
            progress(tally);
        }
    }
    Ok(tally)
}
