//! Results on stdout: text, tables and JSON. A reader that leaves early, like `head`, ends the program quietly.

use std::{
    borrow::Cow,
    fmt::{self, Write as _},
    io::{self, BufWriter, Write},
    ops::Range,
    sync::atomic::{AtomicBool, Ordering},
};

use serde::Serialize;
use slotwise_model::{Span, Timestamp};
use unicode_width::UnicodeWidthStr;

/// Prints `text` as it is, with no line end added. Users' text in it must have been through [`safe`].
pub fn print(text: impl fmt::Display) -> io::Result<()> {
    write(|out| write!(out, "{text}"))
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    write(|out| {
        serde_json::to_writer_pretty(&mut *out, value)?;
        writeln!(out)
    })
}

// The choice that every command with a table offers.
#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn print<Text: fmt::Display>(self, value: &impl Serialize, text: impl FnOnce() -> Text) -> anyhow::Result<()> {
        Ok(if self.json { print_json(value) } else { print(text()) }?)
    }
}

/// In the past, for a flag.
pub fn moment(text: &str) -> Result<Timestamp, &'static str> {
    moment_by(text, |now, span| now - span)
}

pub fn moment_ahead(text: &str) -> Result<Timestamp, &'static str> {
    moment_by(text, |now, span| now + span)
}

fn moment_by(text: &str, shift: fn(Timestamp, Span) -> Timestamp) -> Result<Timestamp, &'static str> {
    let relative = text.parse().ok().map(|span| shift(std::time::SystemTime::now().into(), span));
    (relative.or_else(|| text.parse().ok()).or_else(|| format!("{text}T00:00:00Z").parse().ok()))
        .ok_or("write it like 2026-03-01, 2026-03-01T14:00:00Z or 30d")
}

pub fn or_dash(value: &Option<impl fmt::Display>) -> String {
    value.as_ref().map_or("-".into(), ToString::to_string)
}

/// With commas between, and only the first few of many.
pub fn joined(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    const SHOWN_MAX: usize = 12;
    let mut items = items.into_iter();
    let shown = Vec::from_iter(items.by_ref().take(SHOWN_MAX).map(|item| item.to_string())).join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// A line for each label that has a value. The values are made [`safe`].
pub fn fields(fields: &[(&str, Option<String>)]) -> String {
    let width = fields.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    fields.iter().filter_map(|(label, value)| Some(format!("{label:width$}  {}\n", safe(value.as_ref()?)))).collect()
}

/// Lends buffered stdout to `produce`.
pub fn write(produce: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(QuietPipe(io::stdout().lock()));
    produce(&mut out)?;
    out.flush()
}

/// Meets a closed pipe below any library that would wrap the error in one of its own.
struct QuietPipe<W>(W);

impl<W: Write> Write for QuietPipe<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect_err(exit_if_closed)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().inspect_err(exit_if_closed)
    }
}

static FAIL_IF_CUT: AtomicBool = AtomicBool::new(false);

/// For a command whose exit code is a verdict, which `head` must not turn into a success.
pub fn fail_if_output_is_cut(fail: bool) {
    FAIL_IF_CUT.store(fail, Ordering::Relaxed);
}

fn exit_if_closed(error: &io::Error) {
    if error.kind() == io::ErrorKind::BrokenPipe {
        std::process::exit(FAIL_IF_CUT.load(Ordering::Relaxed).into());
    }
}

/// Spells out whatever in a user's text would move the cursor, restyle the terminal or reverse the line.
pub fn safe(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if is_plain(text) || !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Nearly all text is, and each of its bytes takes one column.
fn is_plain(text: &str) -> bool {
    text.bytes().fold(true, |plain, byte| plain & (b' '..=b'~').contains(&byte))
}

/// Aligned columns under a header, to [`print`]. Cells are made [`safe`], and columns of figures align right.
pub struct Table {
    columns: usize,
    /// Of every cell, row by row.
    text: String,
    cells: Vec<Cell>,
}

struct Cell {
    bytes: Range<usize>,
    width: usize,
}

impl Table {
    pub fn new(header: &[&str]) -> Self {
        let mut table = Self { columns: header.len(), text: String::new(), cells: Vec::new() };
        header.iter().for_each(|name| table.push(name));
        table
    }

    pub fn row(&mut self, cells: &[&dyn fmt::Display]) {
        debug_assert_eq!(cells.len(), self.columns, "a cell for each column");
        cells.iter().for_each(|cell| self.push(cell));
    }

    fn push(&mut self, cell: impl fmt::Display) {
        let start = self.text.len();
        let _ = write!(self.text, "{cell}");
        let mut width = self.text.len() - start;
        if !is_plain(&self.text[start..]) {
            let harmless = safe(&self.text.split_off(start)).into_owned();
            width = harmless.width();
            self.text += &harmless;
        }
        self.cells.push(Cell { bytes: start..self.text.len(), width });
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = |cell: &Cell| &self.text[cell.bytes.clone()];
        let is_figure =
            |cell: &Cell| text(cell).trim_start_matches(['-', '+']).chars().next().is_none_or(|c| c.is_ascii_digit());
        let columns = (0..self.columns).map(|index| self.cells[index..].iter().step_by(self.columns));
        let mut layout: Vec<(usize, bool)> = columns
            .map(|column| (column.clone().map(|cell| cell.width).max().unwrap_or(0), column.skip(1).all(is_figure)))
            .collect();
        // Text at the end needs no padding, and one long note there would cost its length on every line.
        if let Some((width, false)) = layout.last_mut() {
            *width = 0;
        }
        let (spaces, mut line) = (" ".repeat(layout.iter().map(|&(width, _)| width).max().unwrap_or(0)), String::new());
        for row in self.cells.chunks(self.columns) {
            line.clear();
            for (cell, &(width, figures)) in row.iter().zip(&layout) {
                let padding = &spaces[..width.saturating_sub(cell.width)];
                line.extend(if figures { [padding, text(cell), "  "] } else { [text(cell), padding, "  "] });
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_aligns_wide_text_and_disarms_escapes() {
        let mut table = Table::new(&["NAME", "GPUS", "STATE"]);
        table.row(&[&"訓練", &8, &"running"]);
        table.row(&[&"\x1b[2J\n", &128, &""]);
        assert_eq!(table.to_string(), "NAME         GPUS  STATE\n訓練            8  running\n\\u{1b}[2J\\n   128\n");
    }
}
