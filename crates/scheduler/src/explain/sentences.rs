//! A job's past, present and prospects, in plain sentences.

use std::{collections::BTreeMap, ops::RangeInclusive};

use slotwise_model::{JobId, JobState, NodeName, Span, Timestamp};
use slotwise_state::{Array, Attempt, Job, Refusal, StopCause};

use crate::{
    Obstacle, PredictedStart, Waiting,
    explain::{
        inquiry::{Change, Inquiry, start_of},
        prospect::{AHEAD_MAX, Certainty, Lead, Prospect, Rivals},
    },
};

/// Of attempts, of groups of rivals and of names, more would bury the answer.
const LISTED_MAX: usize = 3;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Explanation {
    pub sentences: Vec<String>,
    /// The rest is of a job that waits or, of an array, the task that is described.
    pub waiting: Option<Waiting>,
    pub expected_start: Option<Timestamp>,
    pub start_range: Option<RangeInclusive<Timestamp>>,
    pub expected_nodes: Vec<NodeName>,
    pub ahead: usize,
    pub sooner: Vec<(Change, Timestamp)>,
}

impl Inquiry<'_> {
    pub fn explain(&self, id: JobId) -> Result<Explanation, Refusal> {
        let mut told = Explanation::default();
        match self.state.arrays().get(&id) {
            Some(array) => self.tell_of_array(array, &mut told)?,
            None => self.tell(self.state.job(id)?, &format!("Job {id}"), &mut told),
        }
        Ok(told)
    }

    /// For a job or an array that is in this state only on trial, and so has no id worth naming.
    pub fn preview(&self, id: JobId) -> Result<Explanation, Refusal> {
        let (job, mut told) = (self.state.members(id)?.next().expect("there is one"), Explanation::default());
        self.tell(
            job,
            if job.task.is_some() { "Submitted now, its first task" } else { "Submitted now, it" },
            &mut told,
        );
        Ok(told)
    }

    fn tell_of_array(&self, array: &Array, told: &mut Explanation) -> Result<(), Refusal> {
        let (tasks, mut counts): (Vec<_>, _) = (self.state.members(array.id)?.collect(), BTreeMap::new());
        tasks.iter().for_each(|task| *counts.entry(task.state).or_insert(0) += 1);
        let mut counts: Vec<_> = counts.iter().map(|(state, count)| format!("{count} {state}")).collect();
        let forgotten = array.tasks as usize - tasks.len();
        counts.extend((forgotten > 0).then(|| format!("{forgotten} ended and forgotten")));
        let cap = array.cap.map(|cap| format!(", to run {cap} at a time")).unwrap_or_default();
        let size = counted(array.tasks as usize, "task");
        told.sentences.push(format!("Job {} is an array of {size}{cap}: {}.", array.id, counts.join(", ")));

        let unsuccessful = tasks.iter().find(|task| task.state.has_ended() && task.state != JobState::Succeeded);
        let waiting = tasks.iter().filter(|task| task.state == JobState::Pending);
        let next = waiting.min_by_key(|task| !self.state.pending().contains(&task.id));
        for task in unsuccessful.into_iter().chain(next) {
            let index = task.task.map_or(0, |task| task.index);
            self.tell(task, &format!("Task {index} (job {})", task.id), told);
        }
        Ok(())
    }

    fn tell(&self, job: &Job, subject: &str, told: &mut Explanation) {
        match job.current() {
            Some(attempt) => self.tell_of_run(job, attempt, subject, &mut told.sentences),
            None if job.state == JobState::Pending => self.tell_of_wait(job, subject, told),
            None => {
                let ran = if job.attempts.is_empty() {
                    "never ran, and".into()
                } else {
                    format!("ran for {}, and", job.ran(self.now).rough())
                };
                told.sentences.push(format!("{subject} {ran} {}.", ending(job)));
            }
        }
        let mut past = Vec::new();
        for attempt in job.attempts.iter().rev().take(LISTED_MAX) {
            let is_told = attempt.id.number as usize == job.attempts.len()
                && job.state != JobState::Pending
                && job.dropped.is_none();
            past.extend(self.why_preempted(job, attempt));
            if let (Some(end), Some(why), false) = (attempt.ended_at, attempt.stop_reason(), is_told) {
                past.push(format!(
                    "Attempt {} ended after {}: {why}.",
                    attempt.id.number,
                    end.since(attempt.started_at).rough()
                ));
            }
        }
        told.sentences.extend(past.into_iter().rev());
        if job.state == JobState::Preempted {
            told.sentences.push("With --resumable it would have been requeued.".into());
        }
    }

    fn tell_of_run(&self, job: &Job, attempt: &Attempt, subject: &str, sentences: &mut Vec<String>) {
        let (contract, nodes) = (job.spec.contract, attempt.ranks.iter().map(|rank| &rank.block.node));
        let place = format!("on {} for {}", listed(nodes), self.now.since(attempt.started_at).rough());
        if let Some((stop, why)) = attempt.stop.as_ref().zip(attempt.stop_reason()) {
            sentences.push(format!("{subject} has run {place}, and is stopping: {why}."));
            return sentences
                .push(format!("Whatever is left of it is killed {}.", self.when(stop.at + contract.grace)));
        }
        sentences.push(format!("{subject} has been running {place}."));
        sentences.extend(attempt.ended_ranks().map(|ranks| format!("Of its ranks, {ranks}.")));
        let (safe_until, limit_at) = (self.state.protected_until(attempt), attempt.started_at + contract.time_limit);
        let then = if contract.resumable { "be requeued" } else { "end, since it is not --resumable" };
        sentences.push(match safe_until {
            at if at >= limit_at => "It is protected for its whole run.".into(),
            at if at > self.now => {
                format!("Its protection ends {}. If it is preempted after that, it will {then}.", self.when(at))
            }
            _ => format!("It is not protected now. If it is preempted, it will {then}."),
        });
        sentences.extend(
            (limit_at < Timestamp::NEVER).then(|| format!("It reaches its time limit {}.", self.when(limit_at))),
        );
    }

    fn why_preempted(&self, job: &Job, attempt: &Attempt) -> Option<String> {
        let &StopCause::Preempted { by } = attempt.cause()? else { return None };
        let protection = attempt.protected_until.since(attempt.started_at);
        let exposed = match protection {
            Span::ZERO => "It had no protection".into(),
            span => format!("Its {span} of protection had run out"),
        };
        let Some(rival) = self.state.jobs().get(&by) else { return Some(format!("{exposed}.")) };
        let claim = match (rival.service(), &rival.spec.budget) {
            (Some(service), _) => format!("service {service} needed the GPUs for a replica"),
            _ if protection == Span::ZERO => format!("free work gives way to any job that pays, like job {by}"),
            (_, Some(budget)) if rival.spec.budget != job.spec.budget => {
                format!("job {by} of budget {budget} had the better claim: `slotwise budgets` shows use against share")
            }
            _ if rival.priority > job.priority => {
                format!("job {by} has priority {} against its {}", rival.priority, job.priority)
            }
            _ => format!("job {by} had a reservation, or a contract short enough to skip the line"),
        };
        Some(format!("{exposed}, and {claim}."))
    }

    fn tell_of_wait(&self, job: &Job, subject: &str, told: &mut Explanation) {
        told.sentences.extend(self.state.why_avoided(job).map(|why| format!("For now {why}.")));
        if let Some(waiting) = Waiting::of_blocked(self.state, job) {
            told.sentences.push(format!("{subject} is not in line: {waiting}."));
            told.sentences.push(match &waiting.obstacle {
                Obstacle::Held { .. } => format!("It joins the line at `slotwise release {}`.", job.submitted_as()),
                Obstacle::Dependency { job, .. } => format!("`slotwise explain {job}` says how that stands."),
                _ => "It joins the line as earlier tasks end.".into(),
            });
            told.waiting = Some(waiting);
            return;
        }
        let Some(prospect) = self.prospect(job.id) else {
            return told.sentences.push(format!("{subject} waits for a node to join a cluster that it may use."));
        };
        let Prospect { waiting, start, nodes, victims, ahead } = &prospect;
        let place = if nodes.is_empty() { String::new() } else { format!(", on {}", listed(nodes)) };
        told.start_range = start.map(|start| PredictedStart::of(start, self.now).range);
        let sentences = &mut told.sentences;
        if let Some((at, Certainty::Settled)) = *start {
            let by = if at > self.now { " at the latest" } else { "" };
            sentences.push(format!("{subject} starts {}{by}{place}.", self.when(at)));
            sentences.extend((!victims.is_empty()).then(|| format!("It preempts job {}.", listed(victims))));
        } else {
            sentences.push(format!("{subject} waits: {}.", waiting.obstacle));
            told.ahead = ahead.iter().map(|rivals| rivals.count).sum();
            let standing = match told.ahead {
                0 if waiting.reserved.is_empty() => "No waiting job is ahead of it.".into(),
                0 => "It has a reservation, which it keeps however the order changes.".into(),
                AHEAD_MAX.. => format!("At least {AHEAD_MAX} jobs are ahead of it."),
                count => format!("It is behind {}.", counted(count, "job")),
            };
            sentences.extend((!matches!(waiting.obstacle, Obstacle::Paused { .. })).then_some(standing));
            sentences.extend(ahead.iter().take(LISTED_MAX).map(|rivals| self.describe(rivals)));
            sentences.push(match (*start, &waiting.obstacle) {
                (Some((at, Certainty::Promised)), _) => {
                    format!("It is promised a start {}{place}, unless a fault or a service delays it.", self.when(at))
                }
                (Some((at, Certainty::Rough)), _) => format!("At a rough guess it starts {}.", self.when(at)),
                (Some((at, _)), _) => format!("By time limits and estimates it should start {}{place}.", self.when(at)),
                (None, Obstacle::UserCap { .. }) => {
                    format!("It can start once other jobs of {} or their team have ended.", job.owner)
                }
                (None, Obstacle::NodesUnavailable { .. }) => {
                    "It can start once they are back: see `slotwise nodes`.".into()
                }
                (None, Obstacle::Paused { .. }) => "It can start once an operator has resumed that.".into(),
                (None, Obstacle::Outranked) => "It can start once more GPUs are idle.".into(),
                (None, Obstacle::HeldForServices) => "The forecast shows no gap that is long enough for it.".into(),
                (None, _) => "No start can be predicted, since what is in its way has no known end.".into(),
            });
            if let (Some((_, Certainty::Planned | Certainty::Rough)), Some(range)) = (start, &told.start_range) {
                let [from, by] = [range.start(), range.end()].map(|at| at.since(self.now).rough());
                sentences.push(format!("Other jobs come and go, so expect a wait of {from} to {by}."));
            }
            told.sooner = self.sooner(job, start_of(&prospect));
            sentences.extend(told.sooner.iter().map(|(change, at)| {
                let price = match change {
                    Change::MinRuntime(Span::ZERO) => ", free of charge and unprotected",
                    Change::MinRuntime(_) => ", and could be preempted after that long",
                    _ => "",
                };
                format!("With {} it would start {}{price}.", change.flag(), self.when(*at))
            }));
        }
        (told.waiting, told.expected_start) = (Some(waiting.clone()), start.map(|(at, _)| at));
        told.expected_nodes.clone_from(nodes);
    }

    fn describe(&self, Rivals { first, count, lead }: &Rivals) -> String {
        let why = match lead {
            Lead::Reserved => "by a reservation".into(),
            Lead::Debug => "by a contract short enough to skip the line".into(),
            Lead::Funded => "since work that is charged goes before work that is free".into(),
            Lead::Budget { theirs, ours } => format!(
                "by use over share: {:.3} for budget {}, against {:.3} for {}",
                theirs.1, theirs.0, ours.1, ours.0
            ),
            Lead::BudgetsTurn => "since budgets take turns by their use over share".into(),
            Lead::Priority { theirs, ours } => format!("by priority: {theirs} against {ours}"),
            Lead::Shorter => "by a shorter expected run".into(),
            Lead::Owed => "by time that its budget is owed".into(),
            Lead::Ageing => "by a wait that outweighs priority".into(),
            Lead::Earlier => "by an earlier place in line".into(),
            Lead::UsersTurn => "since users take turns at equal priority".into(),
        };
        let more = if *count > 1 { format!(" and {} more go", count - 1) } else { " goes".into() };
        format!("Job {first} of {}{more} first, {why}.", self.state.jobs()[first].owner)
    }

    fn when(&self, at: Timestamp) -> String {
        match at.since(self.now) {
            wait if wait < Span::from_secs(1) => "now".into(),
            wait => format!("in {}", wait.rough()),
        }
    }
}

fn ending(job: &Job) -> String {
    let state = job.state.to_string();
    match job.end_reason() {
        Some(why) if why.starts_with(&state) => format!("was {why}"),
        Some(why) => format!("ended as {state}: {why}"),
        None => format!("ended as {state}"),
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn listed(names: impl IntoIterator<Item = impl ToString>) -> String {
    let mut names: Vec<_> = names.into_iter().map(|name| name.to_string()).collect();
    if names.len() > LISTED_MAX {
        let more = names.drain(LISTED_MAX - 1..).count();
        names.push(format!("{more} more"));
    }
    match names.split_last() {
        Some((last, first @ [_, ..])) => format!("{} and {last}", first.join(", ")),
        _ => names.concat(),
    }
}
