//! CSV as people and spreadsheets save it.
//!
//! The header is the first row that names the columns asked for, which skips titles and tells the separator. A cell
//! that can be read two ways, like `1,234` or `01/02/2026`, is read as its neighbours must be, or refused.

use std::{
    cell::OnceCell,
    fmt,
    ops::{Range, RangeInclusive},
    path::{Path, PathBuf},
    str::FromStr,
};

use csv::StringRecord;
use slotwise_model::{Span, Timestamp};

use crate::{FileError, Source, date::DateOrder, error::quoted, number::DecimalMark, sheet};

/// About five million jobs, or a decade of demand by the minute.
const TABLE_MIB_MAX: u64 = 256;
const ROWS_ABOVE_HEADER_MAX: usize = 50;
const COLUMNS_MAX: usize = 1000;
const SEPARATORS: [u8; 4] = *b",;\t|";

/// The rows under a header, without the empty ones.
#[derive(Debug)]
pub struct Table {
    path: PathBuf,
    separator: u8,
    header: Vec<String>,
    header_line: usize,
    /// Every row's cells end to end, to spare an allocation for each row.
    cells: StringRecord,
    rows: Vec<(usize, Range<usize>)>,
}

/// A column of one table, and the conventions that its cells have settled.
#[derive(Debug)]
pub struct Column {
    name: String,
    /// `None` for an optional column that the table lacks: all its cells are empty.
    index: Option<usize>,
    decimal_mark: OnceCell<Option<DecimalMark>>,
    date_order: OnceCell<Option<DateOrder>>,
}

/// One row. Each reader returns `None` for an empty cell; [`Row::require`] makes that an error.
#[derive(Debug, Clone, Copy)]
pub struct Row<'a> {
    table: &'a Table,
    index: usize,
}

/// A column's name without letter case, spaces or punctuation: `Time limit` is `time_limit`.
pub(crate) fn key(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Each record with the line that it starts on.
fn records(text: &str, separator: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let reader =
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    // Text in memory, with rows of any length, gives the reader nothing to fail on.
    reader.into_records().flatten().filter_map(|record| {
        let start = record.position()?;
        let blank_lines = text.bytes().skip(start.byte() as usize).take_while(|&byte| byte == b'\n').count();
        Some((start.line() as usize + blank_lines, record))
    })
}

impl Table {
    /// Reads a table that has at least the `required` columns.
    pub fn read(path: &Path, required: &[&str]) -> Result<Self, FileError> {
        Self::parse(&Self::source(path)?, required)
    }

    pub(crate) fn source(path: &Path) -> Result<Source, FileError> {
        Source::read(path, TABLE_MIB_MAX)
    }

    pub fn parse(source: &Source, required: &[&str]) -> Result<Self, FileError> {
        let named =
            |row: &StringRecord| required.iter().filter(|name| row.iter().any(|cell| key(cell) == key(name))).count();
        let table = Self::under_best_header(source, named, &format!("the columns {}", required.join(", ")))?;
        match required.iter().find(|name| table.indexes_of(name).next().is_none()) {
            Some(name) => {
                Err(table
                    .header_error(format!("there is no column `{name}`, only {}", quoted(&table.header.join(", ")))))
            }
            None => Ok(table),
        }
    }

    /// Takes for the header the first row with the highest `score` above zero, under any separator.
    pub(crate) fn under_best_header(
        source: &Source,
        score: impl Fn(&StringRecord) -> usize,
        wanted: &str,
    ) -> Result<Self, FileError> {
        let text = source.text();
        let (_, header_line, separator, header) = SEPARATORS
            .into_iter()
            .flat_map(|separator| {
                records(text, separator).take(ROWS_ABOVE_HEADER_MAX + 1).map(move |row| (separator, row))
            })
            .map(|(separator, (line, row))| (score(&row), line, separator, row))
            .filter(|&(score, ..)| score > 0)
            .min_by_key(|&(score, line, ..)| (std::cmp::Reverse(score), line))
            .ok_or_else(|| source.error(format!("found no header: the table's first row must name {wanted}")))?;
        if header.len() > COLUMNS_MAX {
            return Err(source
                .error(format!("more than {COLUMNS_MAX} columns: keep only {wanted}"))
                .on_line(header_line));
        }
        let header: Vec<String> = header.iter().map(|name| name.trim().to_owned()).collect();
        let (mut cells, mut rows) = (StringRecord::new(), Vec::new());
        let mut body = records(text, separator).skip_while(|&(line, _)| line <= header_line).peekable();
        while let Some((line, record)) = body.next() {
            let refuse = |problem: &str| Err(source.error(problem).on_line(line));
            if body.peek().is_none() && has_open_quote(text, &record) {
                return refuse("a quote opens here and never closes");
            }
            if record.iter().skip(header.len()).any(|cell| !cell.trim().is_empty()) {
                return refuse("more cells than the header has: put quotes around a value that contains the separator");
            }
            if record.iter().any(|cell| !cell.trim().is_empty()) && !record.as_slice().starts_with("```") {
                let first = cells.len();
                cells.extend(record.iter().map(str::trim));
                rows.push((line, first..cells.len()));
            }
        }
        Ok(Self { path: source.path().to_owned(), separator, header, header_line, cells, rows })
    }

    /// The column of this name, which is all empty if the table lacks it. A near miss is refused as a typing
    /// mistake, since ignoring it would silently drop the column's values.
    pub fn column(&self, name: &str) -> Result<Column, FileError> {
        let mut indexes = self.indexes_of(name);
        let index = indexes.next();
        if indexes.next().is_some() {
            return Err(self.header_error(format!("two columns are named `{name}`: remove one")));
        }
        let is_near = |other: &&String| name.len() > 5 && strsim::osa_distance(&key(other), &key(name)) == 1;
        if let (None, Some(near)) = (index, self.header.iter().find(is_near)) {
            return Err(self.header_error(format!("is {} meant to be `{name}`? Rename or remove it", quoted(near))));
        }
        Ok(Column::new(name, index))
    }

    /// Several [`column`](Self::column)s at once.
    pub fn select<const N: usize>(&self, names: [&str; N]) -> Result<[Column; N], FileError> {
        let columns: Vec<Column> = names.iter().map(|name| self.column(name)).collect::<Result<_, _>>()?;
        Ok(columns.try_into().expect("one column for each name"))
    }

    /// Every column that has a name.
    pub fn columns(&self) -> impl Iterator<Item = Column> {
        self.header
            .iter()
            .enumerate()
            .filter(|(_, name)| !name.is_empty())
            .map(|(index, name)| Column::new(name, Some(index)))
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        (0..self.rows.len()).map(|index| Row { table: self, index })
    }

    pub fn header_error(&self, problem: impl fmt::Display) -> FileError {
        FileError::new(&self.path, problem).on_line(self.header_line)
    }

    fn indexes_of(&self, name: &str) -> impl Iterator<Item = usize> {
        let wanted = key(name);
        (0..self.header.len()).filter(move |&index| key(&self.header[index]) == wanted)
    }

    fn texts<'a>(&'a self, column: &'a Column) -> impl Iterator<Item = &'a str> {
        self.rows().filter_map(|row| row.text(column))
    }

    fn decimal_mark(&self, column: &Column) -> Option<DecimalMark> {
        *column.decimal_mark.get_or_init(|| {
            // Semicolons are the mark of a spreadsheet that may write a thousand as `1.000`.
            let is_plain = self.separator != b';' && self.texts(column).all(|text| !text.contains(','));
            settle(DecimalMark::BOTH, DecimalMark::read, self.texts(column))
                .or(is_plain.then_some(DecimalMark::Point))
                .or_else(|| settle(DecimalMark::BOTH, DecimalMark::read, self.cells.iter()))
        })
    }

    fn date_order(&self, column: &Column) -> Option<DateOrder> {
        *column.date_order.get_or_init(|| settle(DateOrder::BOTH, DateOrder::read, self.texts(column)))
    }
}

/// An open quote swallows the rest of the file into the last record.
fn has_open_quote(text: &str, last: &StringRecord) -> bool {
    let raw = last.position().map_or("", |start| &text[start.byte() as usize..]);
    last.as_slice().contains('\n') && raw.matches('"').count() % 2 == 1
}

/// The convention of the first text that only one of the two can read.
fn settle<'a, C: Copy, T>(
    conventions: [C; 2],
    read: fn(C, &str) -> Option<T>,
    mut texts: impl Iterator<Item = &'a str>,
) -> Option<C> {
    texts.find_map(|text| match conventions.map(|convention| read(convention, text)) {
        [Some(_), None] => Some(conventions[0]),
        [None, Some(_)] => Some(conventions[1]),
        _ => None,
    })
}

enum Reading<T> {
    Value(T),
    Ambiguous,
    Unreadable,
}

/// Reads `text` by both conventions, and asks which one is `settled` only if they disagree.
fn read_either<C: Copy, T: PartialEq>(
    conventions: [C; 2],
    read: fn(C, &str) -> Option<T>,
    text: &str,
    settled: impl FnOnce() -> Option<C>,
) -> Reading<T> {
    match conventions.map(|convention| read(convention, text)) {
        [Some(one), Some(other)] if one != other => {
            settled().and_then(|convention| read(convention, text)).map_or(Reading::Ambiguous, Reading::Value)
        }
        [one, other] => one.or(other).map_or(Reading::Unreadable, Reading::Value),
    }
}

impl Column {
    fn new(name: &str, index: Option<usize>) -> Self {
        Self { name: name.to_owned(), index, decimal_mark: OnceCell::new(), date_order: OnceCell::new() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}

type Cell<T> = Result<Option<T>, FileError>;

impl<'a> Row<'a> {
    pub fn line(self) -> usize {
        self.table.rows[self.index].0
    }

    pub fn error(self, column: &Column, problem: impl fmt::Display) -> FileError {
        FileError::new(&self.table.path, problem).on_line(self.line()).in_field(&column.name)
    }

    /// An error that quotes the cell and goes on with `complaint`.
    pub fn refuse(self, column: &Column, complaint: impl fmt::Display) -> FileError {
        self.error(column, format!("{} {complaint}", quoted(self.text(column).unwrap_or_default())))
    }

    /// Reads a cell that must not be empty: `row.require(&gpus, Row::number)`.
    pub fn require<T>(self, column: &Column, read: impl FnOnce(Self, &Column) -> Cell<T>) -> Result<T, FileError> {
        read(self, column)?.ok_or_else(|| self.error(column, "is empty, and needs a value"))
    }

    pub fn text(self, column: &Column) -> Option<&'a str> {
        let cell = self.table.rows[self.index].1.clone().nth(column.index?)?;
        Some(sheet::unguard(&self.table.cells[cell])).filter(|text| !text.is_empty())
    }

    /// Any type that parses from text, with that type's own complaint.
    pub fn parse<T: FromStr<Err: fmt::Display>>(self, column: &Column) -> Cell<T> {
        self.text(column).map(|text| text.parse().map_err(|error| self.error(column, error))).transpose()
    }

    /// Whether the cell spells a number, however ambiguously.
    pub fn holds_number(self, column: &Column) -> bool {
        self.text(column).is_some_and(|text| DecimalMark::BOTH.iter().any(|mark| mark.read(text).is_some()))
    }

    /// A finite number.
    pub fn number(self, column: &Column) -> Cell<f64> {
        let Some(text) = self.text(column) else { return Ok(None) };
        match read_either(DecimalMark::BOTH, DecimalMark::read, text, || self.table.decimal_mark(column)) {
            Reading::Value(number) => Ok(Some(number)),
            Reading::Ambiguous => {
                Err(self.refuse(column, "could be thousands or a fraction: save numbers like 1234.5"))
            }
            Reading::Unreadable => Err(self.refuse(column, "is not a number: write digits alone, like 12 or 0.5")),
        }
    }

    pub fn whole<T>(self, column: &Column, range: RangeInclusive<T>) -> Cell<T>
    where
        T: TryFrom<i64> + PartialOrd + fmt::Display,
    {
        let Some(number) = self.number(column)? else { return Ok(None) };
        match T::try_from(number as i64) {
            Ok(whole) if number.fract() == 0.0 && range.contains(&whole) => Ok(Some(whole)),
            _ => Err(self.refuse(column, format!("is not a whole number from {} to {}", range.start(), range.end()))),
        }
    }

    /// Seconds, or a duration with units like `2h`.
    pub fn span(self, column: &Column) -> Cell<Span> {
        if !self.holds_number(column) {
            return self.parse(column);
        }
        let secs = self.require(column, Self::number)?;
        if !(0.0..=Span::WRITTEN_MAX.as_secs_f64()).contains(&secs) {
            return Err(self.refuse(column, format!("is not a number of seconds between 0 and {}", Span::WRITTEN_MAX)));
        }
        Ok(Some(Span::from_secs_f64(secs)))
    }

    /// A date, with or without a time of day.
    pub fn date(self, column: &Column) -> Cell<Timestamp> {
        let Some(text) = self.text(column) else { return Ok(None) };
        let cure = "write dates like 2026-03-01 14:30";
        match read_either(DateOrder::BOTH, DateOrder::read, text, || self.table.date_order(column)) {
            Reading::Value(moment) => Ok(Some(moment)),
            Reading::Ambiguous => Err(self.refuse(column, format!("could have the day or the month first: {cure}"))),
            Reading::Unreadable => Err(self.refuse(column, format!("is not a time: {cure}, or seconds throughout"))),
        }
    }
}
