//! Jobs that only sleep, and the audit of what they themselves wrote down.
//!
//! The audit asks the scheduler for nothing but each job's output, so it would catch a scheduler that lied.

use std::{collections::BTreeMap, path::Path};

use slotwise_model::{JobId, NodeName, Span, Timestamp};
use slotwise_server::json;

use crate::client::Client;

/// `wait` lets the trap run at once, which a shell otherwise puts off until its command has ended.
const SCRIPT: &str = r#"left=$0 checkpoint=${1:+$1/$SLOTWISE_JOB_ID.$SLOTWISE_NODE_RANK}
[ -s "$checkpoint" ] && read -r left < "$checkpoint"
note() { now=$(date +%s%3N); echo "$1 $now $SLOTWISE_NODE $CUDA_VISIBLE_DEVICES"; }
note started; due=$((now + left))
trap 'trap "" TERM; note stopped; echo $((due > now ? due - now : 0)) > "${checkpoint:-/dev/null}"; exit 143' TERM
sleep "${left}e-3" & wait $! && trap "" TERM && note finished"#;

/// With a folder for checkpoints, an attempt sleeps only for what the last one left.
pub fn command(duration: Span, checkpoints: Option<&Path>) -> Vec<String> {
    let folder = checkpoints.map(|folder| folder.display().to_string());
    ["sh".into(), "-c".into(), SCRIPT.into(), duration.as_millis().to_string()].into_iter().chain(folder).collect()
}

/// One execution of the command on one node, by that node's clock.
#[derive(Debug, Clone, PartialEq)]
pub struct Execution {
    pub job: JobId,
    pub attempt: u32,
    pub node: NodeName,
    pub gpus: Vec<u32>,
    pub start: Timestamp,
    /// Unset if it left no last word.
    pub end: Option<Timestamp>,
    pub finished: bool,
}

pub async fn executions(client: &Client, job: &json::Job) -> anyhow::Result<Vec<Execution>> {
    let mut executions = Vec::new();
    for attempt in &job.attempts {
        for rank in 0..attempt.ranks.len() as u32 {
            let query = json::OutputQuery { attempt: Some(attempt.number), rank, ..Default::default() };
            let output = client.output(job.id, &query).await?.bytes;
            executions.extend(parse(job.id, attempt.number, &String::from_utf8_lossy(&output)));
        }
    }
    Ok(executions)
}

fn parse(job: JobId, attempt: u32, output: &str) -> Vec<Execution> {
    let mut executions = Vec::<Execution>::new();
    for line in output.lines() {
        let [event, millis, node, gpus] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
        let (Ok(at), Ok(node)) = (millis.parse().map(Timestamp::from_millis), node.parse()) else { continue };
        if event == "started" {
            let gpus = gpus.split(',').filter_map(|index| index.parse().ok()).collect();
            executions.push(Execution { job, attempt, node, gpus, start: at, end: None, finished: false });
        } else if let Some(open) = executions.last_mut() {
            (open.end, open.finished) = (Some(at), open.finished || event == "finished");
        }
    }
    executions
}

/// Attempts whose command ran more than once on one node.
pub fn run_twice(executions: &[Execution]) -> usize {
    let mut counts = BTreeMap::<_, usize>::new();
    executions.iter().for_each(|run| *counts.entry((run.job, run.attempt, &run.node)).or_default() += 1);
    counts.values().filter(|&&count| count > 1).count()
}

/// Times that a job started on a GPU before the one before it had ended.
pub fn double_bookings(executions: &[Execution]) -> usize {
    let mut bookings = BTreeMap::<_, Vec<_>>::new();
    for run in executions {
        run.gpus.iter().for_each(|gpu| {
            bookings.entry((&run.node, gpu)).or_default().push((run.start, run.end.unwrap_or(run.start)))
        });
    }
    let overlaps = bookings.into_values().map(|mut spans| {
        spans.sort();
        spans.windows(2).filter(|pair| pair[1].0 < pair[0].1).count()
    });
    overlaps.sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_audit_catches_a_second_run_and_a_shared_gpu() {
        let first = parse(JobId(1), 1, "started 100 a 0,1\nfinished 200 a 0,1\n");
        let audit = |output| {
            let all = [first.clone(), parse(JobId(2), 1, output)].concat();
            (run_twice(&all), double_bookings(&all))
        };
        assert_eq!(audit("started 200 a 1,2\nstopped 300 a 1,2\n"), (0, 0));
        assert_eq!(audit("started 150 b 1\nfinished 300 b 1\n"), (0, 0));
        assert_eq!(audit("started 199 a 1,2\nfinished 300 a 1,2\n"), (0, 1));
        assert_eq!(audit("started 200 a 5\nstarted 250 a 5\n"), (1, 0));
    }
}
