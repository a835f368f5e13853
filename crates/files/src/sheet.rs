//! CSV that is safe to open in a spreadsheet: no cell is ever run as a formula.

use std::{
    fmt::{Display, Write as _},
    io::{self, Write},
};

/// Writes rows, with an apostrophe before any text that a spreadsheet would evaluate. The readers here
/// take it off again.
#[derive(Debug)]
pub struct SheetWriter<W: Write> {
    csv: csv::Writer<W>,
    cell: String,
}

impl<W: Write> SheetWriter<W> {
    pub fn new(out: W, header: &[&str]) -> io::Result<Self> {
        let mut sheet = Self { csv: csv::Writer::from_writer(out), cell: String::new() };
        sheet.row(&header.iter().map(|name| name as &dyn Display).collect::<Vec<_>>())?;
        Ok(sheet)
    }

    pub fn row(&mut self, cells: &[&dyn Display]) -> io::Result<()> {
        for cell in cells {
            self.cell.clear();
            write!(self.cell, "{cell}").map_err(io::Error::other)?;
            if needs_guard(&self.cell) {
                self.cell.insert(0, '\'');
            }
            self.csv.write_field(&self.cell)?;
        }
        Ok(self.csv.write_record(None::<&str>)?)
    }

    /// Flushes, and so reports the errors that dropping would hide.
    pub fn finish(self) -> io::Result<W> {
        self.csv.into_inner().map_err(|error| error.into_error())
    }
}

/// Looks past apostrophes, so that text which already looks guarded survives the round trip.
fn needs_guard(cell: &str) -> bool {
    let is_number = cell.parse().is_ok_and(f64::is_finite);
    cell.trim_start_matches(|c: char| c == '\'' || c.is_whitespace()).starts_with(['=', '+', '-', '@']) && !is_number
}

pub(crate) fn unguard(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| needs_guard(text)).unwrap_or(cell)
}
