//! A series: a time column, in seconds or dates, and a column of values that are not negative, with gaps.

use std::path::Path;

use slotwise_model::{Span, Timestamp};

use crate::{Column, FileError, Row, Source, Table, error::quoted, table::key};

/// In order of preference.
const TIME_NAMES: [&str; 10] =
    ["time", "timestamp", "datetime", "date", "times", "timeutc", "seconds", "ts", "ds", "t"];
const VALUE_NAMES: [&str; 3] = ["gpus", "demand", "value"];
/// What exporters write where they have no value.
const GAPS: [&str; 7] = ["nan", "na", "n/a", "#n/a", "null", "none", "-"];
/// As seconds this is the year 5138, and as milliseconds 1973.
const SECONDS_MAX: f64 = 1e11;

/// How a file writes its times, so that an answer can be written the same way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notation {
    Seconds,
    Milliseconds,
    Dates,
}

impl Notation {
    pub fn write(self, time: Timestamp) -> String {
        match self {
            Self::Seconds => time.as_secs_f64().to_string(),
            Self::Milliseconds => time.as_millis().to_string(),
            Self::Dates => time.to_string().replace(".000Z", "Z"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Point {
    pub time: Timestamp,
    /// `None` is a gap: unknown, which is not zero.
    pub value: Option<f64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Series {
    /// The value column's name.
    pub name: String,
    pub notation: Notation,
    /// In order of time, no two at once, and at least one with a value.
    pub points: Vec<Point>,
}

impl Series {
    /// The usual time between rows, if there are two.
    pub fn step(&self) -> Option<Span> {
        let mut steps: Vec<Span> = self.points.windows(2).map(|pair| pair[1].time.since(pair[0].time)).collect();
        let middle = steps.len().checked_sub(1)? / 2;
        Some(*steps.select_nth_unstable(middle).1)
    }

    /// The points that are not gaps.
    pub fn samples(&self) -> impl Iterator<Item = (Timestamp, f64)> {
        self.points.iter().filter_map(|point| Some((point.time, point.value?)))
    }
}

/// Reads the column named `values`, or else the only one with numbers, or else `gpus`, `demand` or `value`.
pub fn read(path: &Path, values: Option<&str>) -> Result<Series, FileError> {
    parse(&Table::source(path)?, values)
}

pub fn parse(source: &Source, values: Option<&str>) -> Result<Series, FileError> {
    let is_header = |row: &csv::StringRecord| {
        let names = || row.iter().map(str::trim).filter(|name| !name.is_empty());
        // "Date,2026-03-01" above a table is a note about it.
        let words = names().filter(|name| !name.starts_with(|c: char| c.is_ascii_digit())).count();
        let ranks = names().filter_map(time_rank).filter(|_| words >= 2);
        ranks.map(|rank| if rank < TIME_NAMES.len() { 2 } else { 1 }).max().unwrap_or(0)
    };
    let table = Table::under_best_header(source, is_header, "a `time` column and a column of values")?;
    let mut others: Vec<Column> = table.columns().collect();
    others.sort_by_key(|column| time_rank(column.name()).unwrap_or(usize::MAX));
    let time = &others.remove(0);
    let value = value_column(&table, others, values)?;
    let first = table.rows().next().ok_or_else(|| table.header_error("there are no rows under the header"))?;
    let notation = match first.holds_number(time) {
        false => Notation::Dates,
        true if first.require(time, Row::number)? > SECONDS_MAX => Notation::Milliseconds,
        true => Notation::Seconds,
    };
    let read_point = |row| Ok((Point { time: read_time(row, time, notation)?, value: read_value(row, &value)? }, row));
    let mut points = table.rows().map(read_point).collect::<Result<Vec<_>, FileError>>()?;
    points.sort_by_key(|(point, _)| point.time);
    points.dedup_by_key(|(point, _)| *point);
    if let Some([(_, first), (_, second)]) = points.array_windows().find(|[one, next]| one.0.time == next.0.time) {
        let cure = "keep one row for each time, and give local times their offset";
        return Err(second.refuse(time, format!("has another value on line {}: {cure}", first.line())));
    }
    if points.iter().all(|(point, _)| point.value.is_none()) {
        return Err(table.header_error("has no values").in_field(value.name()));
    }
    Ok(Series { name: value.name().to_owned(), notation, points: points.into_iter().map(|(point, _)| point).collect() })
}

/// Names like `unix_time` come last, as `response_time` is one too.
fn time_rank(name: &str) -> Option<usize> {
    let name = key(name);
    let ends_as_one = ["time", "timestamp", "date"].iter().any(|ending| name.ends_with(ending));
    TIME_NAMES.iter().position(|known| *known == name).or(ends_as_one.then_some(TIME_NAMES.len()))
}

fn value_column(table: &Table, mut columns: Vec<Column>, wanted: Option<&str>) -> Result<Column, FileError> {
    let names = quoted(&columns.iter().map(Column::name).collect::<Vec<_>>().join(", "));
    if let Some(wanted) = wanted {
        columns.retain(|column| key(column.name()) == key(wanted));
    }
    if columns.len() > 1 {
        columns.retain(|column| table.rows().any(|row| row.holds_number(column)));
    }
    if columns.len() > 1 {
        columns.retain(|column| VALUE_NAMES.contains(&key(column.name()).as_str()));
    }
    match (<[Column; 1]>::try_from(columns), wanted) {
        (Ok([column]), _) => Ok(column),
        (Err(_), Some(wanted)) => Err(table.header_error(format!("no single column of {names} is {}", quoted(wanted)))),
        (Err(_), None) => Err(table.header_error(format!("which of {names} holds the values? Name that one `value`"))),
    }
}

fn read_time(row: Row, column: &Column, notation: Notation) -> Result<Timestamp, FileError> {
    let millis = match notation {
        Notation::Dates => return row.require(column, Row::date),
        Notation::Seconds => row.require(column, Row::number)? * 1000.0,
        Notation::Milliseconds => row.require(column, Row::number)?,
    };
    if millis.abs() > SECONDS_MAX * 1000.0 {
        return Err(row.refuse(column, "is too far off to be a time: write seconds or dates"));
    }
    Ok(Timestamp::from_millis(millis.round() as i64))
}

fn read_value(row: Row, column: &Column) -> Result<Option<f64>, FileError> {
    if row.text(column).is_some_and(|text| GAPS.iter().any(|gap| gap.eq_ignore_ascii_case(text))) {
        return Ok(None);
    }
    match row.number(column)? {
        Some(value) if !(0.0..=1e15).contains(&value) => {
            Err(row.refuse(column, "is not between 0 and 1e15: leave the cell empty for a gap"))
        }
        value => Ok(value),
    }
}
