//! Standard output, as tables or as JSON, and notes and progress on standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

use raincheck_common::Time;
use raincheck_common::text::{fit, visible};
use serde::Serialize;

use crate::document::{self, Section};
use crate::table::layout::{self, GAP, Slot};
use crate::table::{Cell, Heading, Row, Shape, Table};
use crate::{json, words};

/// A reader that goes away, as `head` does, is no error: the command still ends with the status that it has earned.
pub struct Output {
    pub json: bool,
    stdout: BufWriter<StdoutLock<'static>>,
    closed: bool,
    /// The terminal's. Nothing is cut or dropped on its way to a pipe or a file.
    width: Option<usize>,
}

impl Output {
    pub fn new(json: bool) -> Self {
        let width = io::stdout().is_terminal().then(terminal_width).flatten();
        Self { json, stdout: BufWriter::new(io::stdout().lock()), closed: false, width }
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// For text that is safe already.
    pub fn line(&mut self, text: impl Display) -> io::Result<()> {
        let written = writeln!(self, "{text}");
        self.forgive(written)
    }

    pub fn finish(&mut self) -> io::Result<()> {
        let flushed = self.flush();
        self.forgive(flushed)
    }

    fn forgive(&self, written: io::Result<()>) -> io::Result<()> {
        if self.closed { Ok(()) } else { written }
    }

    fn notice<T>(&mut self, written: io::Result<T>) -> io::Result<T> {
        written.inspect_err(|error| self.closed |= error.kind() == io::ErrorKind::BrokenPipe)
    }

    /// Something that a person should know about what was printed. It goes to standard error, so no script parses it.
    pub fn note(&mut self, text: Option<impl AsRef<str>>) -> io::Result<()> {
        let Some(text) = text else { return Ok(()) };
        self.finish()?;
        _ = writeln!(io::stderr(), "{}", visible(&words::capitalised(text.as_ref())));
        Ok(())
    }

    pub fn value(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.line(json::line(value)?)
    }

    pub fn say(&mut self, value: &impl Serialize, sentence: &str) -> io::Result<()> {
        if self.json { self.value(value) } else { self.line(visible(sentence)) }
    }

    pub fn document(&mut self, value: &impl Serialize, sections: &[Section]) -> io::Result<()> {
        if self.json { self.value(value) } else { self.line(document::as_text(sections)) }
    }

    pub fn table<R: Row + Serialize>(&mut self, rows: &[R], now: Time) -> io::Result<()> {
        if self.json { self.value(&rows) } else { self.rows(rows, now, &mut None) }
    }

    /// One part of a table. The first part prints the headings and sets `slots`, so a long list needs no memory.
    pub fn rows<R: Row>(&mut self, rows: &[R], now: Time, slots: &mut Option<Vec<Slot>>) -> io::Result<()> {
        let table: Vec<_> = rows.iter().collect();
        let cells: Vec<_> = (0..rows.len()).map(|row| table.cells(row, now)).collect();
        let is_first = slots.is_none();
        let slots = slots.get_or_insert_with(|| self.lay_out(&table.headings(), &cells));
        if is_first {
            self.row(slots, |slot| slot.heading.title)?;
        }
        cells.iter().try_for_each(|row| self.row(slots, |slot| &row[slot.column].text))
    }

    fn lay_out(&self, headings: &[Heading], cells: &[Vec<Cell>]) -> Vec<Slot> {
        let mut widths = Vec::new();
        layout::widen(&mut widths, cells);
        let mut slots = layout::slots(headings, &widths);
        slots.retain(|slot| !slot.heading.is_picture());
        let Some(width) = self.width else { return slots };
        // A name or an ID is printed to be pasted into the next command.
        for slot in slots.iter_mut().filter(|slot| slot.heading.shape != Shape::Prose) {
            slot.keep_whole();
        }
        layout::squeeze(slots, width)
    }

    fn row<'a>(&mut self, slots: &[Slot], text: impl Fn(&Slot) -> &'a str) -> io::Result<()> {
        let field = |slot: &Slot| match text(slot) {
            "" => slot.pad("-"),
            text if self.width.is_some() && slot.heading.shape == Shape::Prose => slot.fill(text, "..."),
            text => slot.pad(&visible(text)),
        };
        let fields: Vec<_> = slots.iter().map(field).collect();
        self.line(fields.join(&" ".repeat(GAP)).trim_end())
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.stdout.write(bytes);
        self.notice(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        let flushed = self.stdout.flush();
        self.notice(flushed)
    }
}

fn terminal_width() -> Option<usize> {
    crossterm::terminal::window_size().ok().map(|size| size.columns.into()).filter(|&width| width > 0)
}

/// A line that is rewritten in place and then erased. Only a terminal gets it.
#[derive(Default)]
pub struct Progress {
    shown: bool,
}

impl Progress {
    pub fn show(&mut self, text: &str) {
        if let Some(width) = io::stderr().is_terminal().then(terminal_width).flatten() {
            self.shown = write!(io::stderr(), "\r{}\x1b[K", fit(text, width - 1, "...")).is_ok();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
