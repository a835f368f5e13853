//! A trace: the jobs that came to a cluster, one CSV row each, with times in seconds from its start.

use std::{collections::HashMap, io, path::Path};

use slotwise_model::{Priority, Span, Timestamp};

use crate::{FileError, Row, SheetWriter, Source, Table};

const REQUIRED: [&str; 4] = ["id", "submit", "gpus", "duration"];
const COLUMNS: [&str; 10] =
    ["id", "submit", "gpus", "duration", "time_limit", "min_runtime", "priority", "budget", "user", "name"];
pub(crate) const GPUS_MAX: u32 = 1_000_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TraceJob {
    pub id: String,
    pub submit: Timestamp,
    /// Over all its nodes.
    pub gpus: u32,
    /// How long it runs undisturbed. A scheduler must not see this.
    pub duration: Span,
    pub time_limit: Option<Span>,
    /// Set for a resumable job, and zero for a free one.
    pub min_runtime: Option<Span>,
    pub priority: Priority,
    pub budget: Option<String>,
    pub user: Option<String>,
    pub name: Option<String>,
    /// Where it was read from, for later checks to blame.
    pub line: usize,
}

/// The jobs in the file's order, which need not be that of their submission.
pub fn read(path: &Path) -> Result<Vec<TraceJob>, FileError> {
    parse(&Table::source(path)?)
}

pub fn parse(source: &Source) -> Result<Vec<TraceJob>, FileError> {
    let table = Table::parse(source, &COLUMNS, &REQUIRED)?;
    let [id, submit, gpus, duration, time_limit, min_runtime, priority, budget, user, name] = table.select(COLUMNS)?;
    let mut first_lines = HashMap::new();
    let read_job = |row: Row| {
        let job = TraceJob {
            id: row.require(&id, Row::parse)?,
            submit: Timestamp::EPOCH + row.require(&submit, Row::finite_span)?,
            gpus: row.require(&gpus, |row, column| row.whole(column, 0..=GPUS_MAX))?,
            duration: row.require(&duration, Row::finite_span)?,
            time_limit: row.time_limit(&time_limit)?,
            min_runtime: row.span(&min_runtime)?,
            priority: row.whole(&priority, 1..=10i64)?.and_then(|level| level.try_into().ok()).unwrap_or_default(),
            budget: row.parse(&budget)?,
            user: row.parse(&user)?,
            name: row.parse(&name)?,
            line: row.line(),
        };
        match first_lines.insert(job.id.clone(), job.line) {
            Some(first) => Err(row.refuse(&id, format!("is the id of line {first} too: give each job its own"))),
            None => Ok(job),
        }
    };
    table.rows().map(read_job).collect()
}

pub fn write(out: impl io::Write, jobs: &[TraceJob]) -> io::Result<()> {
    let secs = |span: Option<Span>| span.map(|span| span.as_secs_f64().to_string()).unwrap_or_default();
    let mut sheet = SheetWriter::new(out, &COLUMNS)?;
    for job in jobs {
        let [budget, user, name] = [&job.budget, &job.user, &job.name].map(|text| text.as_deref().unwrap_or_default());
        sheet.row(&[
            &job.id,
            &job.submit.as_secs_f64(),
            &job.gpus,
            &job.duration.as_secs_f64(),
            &secs(job.time_limit),
            &secs(job.min_runtime),
            &job.priority,
            &budget,
            &user,
            &name,
        ])?;
    }
    sheet.finish().map(drop)
}
