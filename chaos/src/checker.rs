//! The verdict on a [`History`]: a pure function that knows nothing of the scheduler's code.
//!
//! What happened comes from the jobs' own notes and the clients' records. What the control plane said is held against
//! them, and never taken on trust. No rule asks that something be quick, so a slow machine changes no verdict.

pub(crate) mod accounts;
mod causes;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use slotwise_local::stand_in::{Execution, double_bookings, handovers, run_twice};
use slotwise_model::{JobId, JobState, Timestamp};

use self::causes::Trial;
use crate::history::{History, Request, Told};

pub const PROMISES: [&str; 6] = [
    "A failure of the control plane never stops a job",
    "What was acknowledged is never lost or done twice",
    "A GPU has one owner, and so has a job",
    "A gang is allocated whole and ends as one",
    "A protected job is never preempted",
    "Size never starves a job",
];

/// A large job that never ran was starved, and not only waiting, if so many later ones did.
const OVERTAKERS_MIN: usize = 10;
pub const FINISHED_MIN: usize = 10;
pub const REPEATS_MIN: usize = 10;

#[derive(Debug, Clone, Default)]
pub struct Verdict {
    /// For each promise, what broke it.
    pub breaches: [Vec<String>; PROMISES.len()],
    pub tally: Tally,
}

/// How hard the promises were tried.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Tally {
    pub faults: usize,
    pub jobs: usize,
    pub repeated_submissions: usize,
    pub processes: usize,
    pub processes_finished: usize,
    /// Each process counts once for each fault that it ran into and outlived.
    pub faults_outlived: usize,
    pub gpu_handovers: usize,
    pub gangs: usize,
    pub tasks_of_steps: usize,
    pub rank_failures: usize,
    pub preemptions: usize,
    pub large_jobs: usize,
    pub service_replicas: usize,
}

impl Tally {
    /// What there was too little of for a verdict to mean anything.
    pub fn shortfalls(&self) -> Vec<String> {
        let needs = [
            (self.faults, 1, "faults"),
            (self.faults_outlived, 1, "processes that outlived a fault"),
            (self.repeated_submissions, REPEATS_MIN, "repeated submissions"),
            (self.processes_finished, FINISHED_MIN, "processes that finished"),
            (self.gpu_handovers, 1, "GPUs handed over"),
            (self.rank_failures, 1, "failures of a gang's rank"),
            (self.preemptions, 1, "preemptions"),
            (self.large_jobs, 1, "jobs that took a whole cluster"),
            (self.service_replicas, 1, "replicas of a service"),
        ];
        let short = needs.into_iter().filter(|(count, least, _)| count < least);
        short.map(|(count, least, what)| format!("{what}: {count}, and a run needs {least}")).collect()
    }
}

/// Nothing, if the control plane never said what had become of the jobs.
pub fn check(history: &History) -> Option<Verdict> {
    let (told, mut verdict) = (history.told.as_ref()?, Verdict::default());
    let requests: BTreeMap<_, _> = history.requests.iter().map(|request| (&request.name, request)).collect();
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    history.executions.iter().for_each(|run| runs.entry((run.job, run.attempt)).or_default().push(run));

    verdict.check_answers(history, told);
    verdict.check_processes(history);
    verdict.check_starvation(history);
    for (&id, job) in told {
        let request = requests.get(&job.name).copied().filter(|_| !job.serves);
        let trials = job.attempts.iter().zip(1..).map(|(attempt, number)| Trial {
            history,
            id,
            number,
            job,
            request,
            attempt,
            runs: runs.remove(&(id, number)).unwrap_or_default(),
        });
        let trials: Vec<_> = trials.collect();
        for trial in &trials {
            verdict.check_ranks(trial);
            verdict.check_stops(trial);
            verdict.check_outcome(trial);
        }
        verdict.check_attempts(id, job, request, &trials);
    }
    for run in runs.into_values().flatten().filter(|run| history.must_account_for(run.start)) {
        verdict.breach(2, format!("{run} ran, and the control plane knows nothing of it"));
    }
    Some(verdict)
}

impl Verdict {
    fn breach(&mut self, promise: usize, what: String) {
        self.breaches[promise - 1].push(what);
    }

    fn check_answers(&mut self, history: &History, told: &BTreeMap<JobId, Told>) {
        for Request { name, answers, ids, ended_as, .. } in &history.requests {
            self.tally.jobs += usize::from(*answers > 0);
            self.tally.repeated_submissions += answers.saturating_sub(1);
            for id in ids {
                match told.get(id) {
                    None => self.breach(2, format!("{name} was acknowledged as job {id}, which is gone")),
                    Some(job) if job.name != *name => {
                        self.breach(2, format!("{name} was acknowledged as job {id}, which is {}", job.name));
                    }
                    Some(job) => {
                        if let Some(first) = ended_as.filter(|&first| first != job.state && ids.len() == 1) {
                            self.breach(2, format!("job {id} had ended as {first}, and is now {}", job.state));
                        }
                    }
                }
            }
        }
        let mut firsts = BTreeMap::new();
        for (id, job) in told.iter().filter(|(_, job)| !job.serves) {
            let first = *firsts.entry(&job.name).or_insert(id);
            if first != id {
                self.breach(2, format!("{} was submitted once, and made jobs {first} and {id}", job.name));
            }
        }
    }

    fn check_processes(&mut self, history: &History) {
        let runs = &history.executions;
        for run in run_twice(runs) {
            self.breach(2, format!("{run} was run twice"));
        }
        for (gpu, first, second) in double_bookings(runs) {
            self.breach(3, format!("{second} started on GPU {gpu} while {first} was still there"));
        }
        let mut strikes: Vec<_> = history.blows.iter().map(|blow| blow.struck).collect();
        strikes.sort();
        let strikes_before = |time| strikes.partition_point(|&struck| struck < time);
        let outlived = |run: &Execution| {
            strikes_before(run.stopped.or(run.end).unwrap_or(Timestamp::NEVER))
                .saturating_sub(strikes_before(run.start))
        };
        self.tally.faults = strikes.len();
        self.tally.faults_outlived = runs.iter().map(outlived).sum();
        self.tally.processes = runs.len();
        self.tally.processes_finished = runs.iter().filter(|run| run.finished()).count();
        self.tally.gpu_handovers = handovers(runs).len();
    }

    fn check_starvation(&mut self, history: &History) {
        let ran: BTreeSet<_> = history.executions.iter().map(|run| run.job).collect();
        for request in history.requests.iter().filter(|request| request.large) {
            let Some(&id) = request.ids.first() else { continue };
            let overtakers = || ran.range(id..).count();
            if ran.contains(&id) {
                self.tally.large_jobs += 1;
            } else if request.cancelled_at.is_none() && request.ended_as.is_none() && overtakers() >= OVERTAKERS_MIN {
                self.breach(6, format!("job {id} never started, and {} later jobs did", overtakers()));
            }
        }
    }

    /// Where each rank ran, and how it ended.
    fn check_ranks(&mut self, trial: &Trial) {
        let Trial { attempt, request, runs, .. } = trial;
        let nodes: BTreeSet<_> = attempt.ranks.iter().map(|rank| &rank.node).collect();
        if let Some(request) = request.filter(|it| [nodes.len(), attempt.ranks.len()] != [it.nodes as usize; 2]) {
            self.breach(4, format!("{trial} asked for {} nodes, and was given {}", request.nodes, nodes.len()));
        }
        for run in runs {
            let Some(rank) =
                attempt.ranks.get(run.rank as usize).filter(|it| it.node == run.node && it.gpus == run.gpus)
            else {
                self.breach(3, format!("{run} ran on GPUs {:?}, which it had not been given", run.gpus));
                continue;
            };
            let is_task = request.is_some_and(|request| request.has_steps);
            self.tally.tasks_of_steps += usize::from(is_task);
            match (run.code, rank.exit_code) {
                (None, told) if told.is_some() || trial.history.settled => {
                    let promise = if run.stopped.is_some() { 3 } else { 1 };
                    self.breach(promise, format!("{run} was killed, or given up for gone, before its last word"));
                }
                (Some(code), Some(told)) if code != told && !is_task => {
                    self.breach(2, format!("{run} exited with code {code}, and {told} was recorded"));
                }
                (Some(code), None) if trial.history.settled => {
                    self.breach(2, format!("{run} exited with code {code}, which was never recorded"));
                }
                _ => {}
            }
        }
    }

    /// Every SIGTERM needs a cause that the promises allow, and so does an attempt that was given up before it ran.
    fn check_stops(&mut self, trial: &Trial) {
        let is_judged = |&at: &Timestamp| trial.attempt.reason.is_some() || trial.history.must_account_for(at);
        let first_stop = trial.runs.iter().filter_map(|run| run.stopped).min().filter(is_judged);
        let Some(at) = first_stop.or(trial.attempt.reason.as_ref().map(|_| Timestamp::NEVER)) else { return };
        if trial.had_cause_to_stop(at) {
            self.tally.preemptions += usize::from(first_stop.is_some() && trial.is_said_to_be_preempted());
            return;
        }
        let said = trial.attempt.reason.as_deref().unwrap_or("nothing");
        match trial.is_said_to_be_preempted() {
            true => self.breach(5, format!("{trial} was stopped while it was protected: {said}")),
            false => self.breach(1, format!("{trial} was stopped with no cause; its client was told: {said}")),
        }
    }

    /// An attempt that nothing stopped from outside decides its job.
    fn check_outcome(&mut self, trial: &Trial) {
        let Trial { job, attempt, runs, .. } = trial;
        let (is_gang, is_last) = (attempt.ranks.len() > 1, trial.number as usize == job.attempts.len());
        let (promise, state) = (if is_gang { 4 } else { 2 }, job.state);
        let failed: Vec<_> = runs.iter().filter(|run| run.failed()).collect();
        self.tally.gangs += usize::from(is_gang && !runs.is_empty());
        self.tally.rank_failures += usize::from(is_gang && !failed.is_empty());
        // Until a run has settled, the news of the failure or the order to stop may be on its way.
        let is_ignored = attempt.reason.is_none() && attempt.ranks.iter().any(|it| it.exit_code.unwrap_or(0) != 0);
        if (trial.history.settled || is_ignored)
            && let Some(failed) = failed.first()
            && let Some(left) = runs.iter().find(|run| run.stopped.or(run.end).is_none())
        {
            self.breach(4, format!("{failed} failed, and rank {} was never stopped", left.rank));
        }
        if is_last && !state.has_ended() {
            return;
        }
        if attempt.reason.is_none() && !(is_last && state == JobState::Succeeded && trial.succeeded()) {
            self.breach(promise, format!("{trial} is said to have run to its end, which its notes or its job belie"));
        }
        if attempt.reason.as_ref().is_some_and(|reason| reason.contains("exited with code"))
            && !(is_last && state == JobState::Failed && failed.iter().any(|run| run.code == job.exit_code))
        {
            self.breach(promise, format!("{trial} failed, and its job is {state} with code {:?}", job.exit_code));
        }
    }

    fn check_attempts(&mut self, id: JobId, job: &Told, request: Option<&Request>, trials: &[Trial]) {
        let ran: Vec<_> = trials.iter().filter(|trial| !trial.runs.is_empty()).collect();
        self.tally.service_replicas += usize::from(job.serves && !ran.is_empty());
        if job.state == JobState::Succeeded && !trials.iter().any(Trial::succeeded) {
            let promise = if request.is_some_and(|request| request.nodes > 1) { 4 } else { 2 };
            self.breach(promise, format!("job {id} is said to have succeeded, and not every rank finished"));
        }
        if job.state == JobState::Cancelled && request.is_some_and(|request| request.cancelled_at.is_none()) {
            self.breach(2, format!("job {id} is said to be cancelled, which nobody asked for"));
        }
        for pair in ran.windows(2) {
            let (earlier, later) = (pair[0], pair[1]);
            let began = later.runs.iter().map(|run| run.start).min().expect("it ran");
            if request.is_some_and(|request| !request.resumable) && !earlier.met_a_full_disk(began) {
                self.breach(2, format!("job {id} is not resumable, and ran again as attempt {}", later.number));
            }
            if !job.serves && earlier.runs.iter().any(|run| run.end > Some(began)) {
                self.breach(3, format!("{later} began while attempt {} still ran", earlier.number));
            }
        }
    }
}
