//! What ran where and when: the record of a simulation, from which all its figures follow.

use std::{fmt, io};

use slotwise_files::SheetWriter;
use slotwise_model::{GpuSet, Span, Timestamp};

use slotwise_scheduler::PredictedStart;

use crate::Workload;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Schedule {
    /// The attempts of each of the workload's jobs, in order.
    pub jobs: Vec<Vec<Run>>,
    /// The replicas of each of its services, in order of their start.
    pub services: Vec<Vec<Run>>,
    /// A sample of the jobs that had to wait, each with the start that it was told to expect when it was submitted.
    pub predictions: Vec<(usize, Option<PredictedStart>)>,
}

/// An attempt of a job, or a replica of a service.
#[derive(Debug, Clone, PartialEq)]
pub struct Run {
    /// By the index of the workload's node.
    pub blocks: Vec<(usize, GpuSet)>,
    pub start: Timestamp,
    /// When the GPUs are free.
    pub end: Timestamp,
    pub ended_by: Ending,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Finished,
    Preempted,
    Scaled,
    /// One of its nodes did.
    Failed,
    /// The simulation ended first.
    Running,
}

impl Run {
    pub fn gpus(&self) -> u32 {
        self.blocks.iter().map(|(_, gpus)| gpus.len()).sum()
    }
}

impl Schedule {
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.jobs.iter().chain(&self.services).flatten()
    }

    /// The spans in which a job made progress that it kept.
    pub fn progress<'a>(&'a self, workload: &'a Workload, job: usize) -> impl Iterator<Item = (Timestamp, Timestamp)> {
        self.jobs[job].iter().enumerate().map(move |(attempt, run)| {
            let until = if run.ended_by == Ending::Preempted { run.end - workload.grace } else { run.end };
            let from = if attempt == 0 { run.start } else { run.start + workload.restart_cost };
            let from = from.min(until);
            match workload.failures.filter(|_| run.ended_by == Ending::Failed) {
                Some(failures) if workload.jobs[job].min_runtime.is_some() => {
                    (from, from + failures.saved(until.since(from)))
                }
                Some(_) => (from, from),
                None => (from, until),
            }
        })
    }

    /// Of its first `attempts`, as the time that it would have taken on all its nodes.
    pub fn work_done(&self, workload: &Workload, job: usize, attempts: usize) -> Span {
        let runs = self.progress(workload, job).zip(&self.jobs[job]).take(attempts);
        let nodes = i64::from(workload.jobs[job].shape.nodes);
        Span::from_millis(
            runs.map(|((from, until), run)| until.since(from).as_millis() * run.blocks.len() as i64 / nodes).sum(),
        )
    }

    /// A job's stays in the queue, with the one that the end of the simulation cuts short.
    pub fn stays<'a>(&'a self, workload: &'a Workload, job: usize) -> impl Iterator<Item = (Timestamp, Timestamp)> {
        let (runs, job) = (&self.jobs[job], &workload.jobs[job]);
        let requeued = runs.iter().filter(|run| {
            run.ended_by == Ending::Failed || (run.ended_by == Ending::Preempted && job.min_runtime.is_some())
        });
        let joined = [job.submit].into_iter().chain(requeued.map(|run| run.end));
        joined.zip(runs.iter().map(|run| run.start).chain([workload.end]))
    }

    /// One CSV row for each node of each run.
    pub fn write_csv(&self, workload: &Workload, out: impl io::Write) -> io::Result<()> {
        let mut sheet = SheetWriter::new(out, &["workload", "attempt", "node", "gpus", "start", "end", "ended_by"])?;
        let jobs = workload.jobs.iter().map(|job| job.id.as_str()).zip(&self.jobs);
        let services = workload.manifest.services.iter().map(|service| service.name.as_str()).zip(&self.services);
        for (name, runs) in jobs.chain(services) {
            for (attempt, run) in (1..).zip(runs) {
                let (start, end) = (run.start.as_secs_f64(), run.end.as_secs_f64());
                for (node, gpus) in &run.blocks {
                    let gpus = gpus.iter().map(|gpu| gpu.to_string()).collect::<Vec<_>>().join(" ");
                    sheet.row(&[&name, &attempt, node, &gpus, &start, &end, &run.ended_by])?;
                }
            }
        }
        sheet.finish().map(drop)
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Finished => "finished",
            Self::Preempted => "preempted",
            Self::Scaled => "scaled",
            Self::Failed => "failed",
            Self::Running => "running",
        })
    }
}
