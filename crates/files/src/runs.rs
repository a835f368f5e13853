//! Jobs to estimate and past runs to learn from: CSV with a row for each, or TOML for one job.

use std::path::Path;

use serde::Deserialize;
use slotwise_model::{
    Span,
    work::{Count, Work, WorkForm},
};

use crate::{Column, Document, FileError, Row, Source, Table, table::key, trace::GPUS_MAX};

const JOB_COLUMNS: [&str; 6] = ["user", "name", "command", "gpus", "gpu_type", "time_limit"];
const WORD_COLUMNS: [&str; 6] = ["kind", "method", "adapter", "model", "precision", "stack"];
const NUMBER_COLUMNS: [&str; 3] = ["params_b", "active_params_b", "epochs"];
const COUNT_COLUMNS: [&str; 9] = [
    "tokens",
    "seq_len",
    "batch_size",
    "eval_tokens",
    "checkpoints",
    "requests",
    "tokens_in",
    "tokens_out",
    "calibration_samples",
];
/// Slotwise's states and Slurm's, by whether the work was done. Slurm may go on, as in `CANCELLED by 1000`.
const STATES: [(&str, bool); 7] = [
    ("succeeded", true),
    ("completed", true),
    ("failed", false),
    ("cancelled", false),
    ("preempted", false),
    ("timed-out", false),
    ("timeout", false),
];

/// Empty text is unknown.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct DescribedJob {
    pub user: String,
    pub name: String,
    pub command: String,
    /// Over all its nodes.
    pub gpus: Option<u32>,
    pub gpu_type: String,
    pub time_limit: Option<Span>,
    pub work: Option<Work>,
    /// Where it was read from, for later warnings to name.
    pub line: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PastRun {
    pub job: DescribedJob,
    pub ran: Span,
    /// Whether it did all its work, or was cut short.
    pub finished: bool,
}

pub fn read_jobs(path: &Path) -> Result<Vec<DescribedJob>, FileError> {
    let table = table(&Table::source(path)?, &[])?;
    table.rows().map(job_reader(&table)?).collect()
}

pub fn read_history(path: &Path) -> Result<Vec<PastRun>, FileError> {
    let table = table(&Table::source(path)?, &["runtime_s"])?;
    let ([runtime, state], read_job) = (table.select(["runtime_s", "state"])?, job_reader(&table)?);
    let read_run = |row: Row| {
        let known =
            |text| STATES.iter().find(|(word, _)| key(text).starts_with(&key(word))).map(|&(_, finished)| finished);
        let finished = row.text(&state).map_or(Some(true), known).ok_or_else(|| {
            row.refuse(&state, format!("is not known: choose from {}", STATES.map(|(word, _)| word).join(", ")))
        })?;
        Ok(PastRun { job: read_job(row)?, ran: row.require(&runtime, Row::finite_span)?, finished })
    };
    table.rows().map(read_run).collect()
}

fn table(source: &Source, required: &[&str]) -> Result<Table, FileError> {
    Table::parse(
        source,
        &[&WORD_COLUMNS[..], &NUMBER_COLUMNS, &COUNT_COLUMNS, &JOB_COLUMNS, required].concat(),
        required,
    )
}

fn job_reader(table: &Table) -> Result<impl Fn(Row) -> Result<DescribedJob, FileError>, FileError> {
    let [user, name, command, gpus, gpu_type, time_limit] = table.select(JOB_COLUMNS)?;
    let words = table.select(WORD_COLUMNS)?;
    let [params_b, active_params_b, epochs] = table.select(NUMBER_COLUMNS)?;
    let counts = table.select(COUNT_COLUMNS)?;
    Ok(move |row: Row| {
        let text = |column: &Column| row.text(column).map(str::to_owned);
        let count =
            |column| if row.holds_number(column) { Ok(row.number(column)?.map(Count)) } else { row.parse(column) };
        let [kind, method, adapter, model, precision, stack] = words.each_ref().map(text);
        let [tokens, seq_len, batch_size, eval_tokens, checkpoints, requests, tokens_in, tokens_out, samples] =
            counts.each_ref().map(count);
        let form = WorkForm {
            kind,
            method,
            adapter,
            model,
            precision,
            stack,
            params_b: row.number(&params_b)?,
            active_params_b: row.number(&active_params_b)?,
            epochs: row.number(&epochs)?,
            tokens: tokens?,
            seq_len: seq_len?,
            batch_size: batch_size?,
            eval_tokens: eval_tokens?,
            checkpoints: checkpoints?,
            requests: requests?,
            tokens_in: tokens_in?,
            tokens_out: tokens_out?,
            calibration_samples: samples?,
        };
        let [user, name, command, gpu_type] =
            [&user, &name, &command, &gpu_type].map(|column| text(column).unwrap_or_default());
        let job = DescribedJob {
            user,
            name,
            command,
            gpus: row.whole(&gpus, 0..=GPUS_MAX)?,
            gpu_type,
            time_limit: row.time_limit(&time_limit)?,
            work: form.check().map_err(|error| row.error(error.field, error.problem))?,
            line: row.line(),
        };
        if job.work.is_some() && job.gpus == Some(0) {
            return Err(row.error("gpus", NEEDS_GPUS));
        }
        Ok(job)
    })
}

const NEEDS_GPUS: &str = "work of this kind needs 1 or more";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct JobFile {
    #[serde(rename = "version")]
    _version: Option<u32>,
    user: String,
    name: String,
    command: String,
    gpus: Option<u32>,
    gpu_type: String,
    time_limit: Option<Span>,
    work: WorkForm,
}

/// One job in TOML, and its description under `[work]` as it was written.
pub fn read_job_file(path: &Path) -> Result<(DescribedJob, WorkForm), FileError> {
    let document = Document::toml(path)?;
    let JobFile { user, name, command, gpus, gpu_type, time_limit, work: form, .. } = document.parse()?;
    let work = form.check().map_err(|error| document.error_at(&format!("work.{}", error.field), error.problem))?;
    if work.is_some() && gpus == Some(0) {
        return Err(document.error_at("gpus", NEEDS_GPUS));
    }
    if time_limit == Some(Span::ZERO) {
        return Err(document.error_at("time_limit", "leaves no time to run: leave it out for no limit"));
    }
    Ok((DescribedJob { user, name, command, gpus, gpu_type, time_limit, work, line: 1 }, form))
}
