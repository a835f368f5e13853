//! From the order to stop, or a rank's exit, to what becomes of the job.

use slotwise_model::{AttemptId, Exit, JobId, JobState, NodeName, Runs, Span, Timestamp, planted};

use crate::{
    Attempt, Author, EventKind, Job, Origin, Outcome, Presence, Rank, Refusal, Service, State, Stop, StopCause,
};

/// After this many attempts a replica ends, and the planner may put its successor on other GPUs.
const REPLICA_ATTEMPTS_MAX: u32 = 8;
/// Before a replica's second attempt. It doubles with each further one.
const REPLICA_RESTART_PAUSE: Span = Span::from_millis(250);
const QUICK_FAULT: Span = Span::from_mins(5);
const QUICK_FAULTS_MAX: usize = 6;

impl State {
    /// Cancelling a job that has ended changes nothing, so that a retry is safe.
    pub(crate) fn cancel(&mut self, author: &Author, ids: &[JobId]) -> Result<Outcome, Refusal> {
        let by = author.name();
        for id in self.own_unfinished(author, ids)? {
            self.withdraw(id, StopCause::Cancelled { by: by.clone() });
        }
        Ok(Outcome::Done)
    }

    pub(crate) fn kill(&mut self, author: &Author, ids: &[JobId]) -> Result<Outcome, Refusal> {
        let by = author.name();
        for id in self.own_unfinished(author, ids)? {
            self.withdraw(id, StopCause::Cancelled { by: by.clone() });
            self.take_grace_away(id);
        }
        Ok(Outcome::Done)
    }

    /// For a job that has been withdrawn. Its silent nodes act on this when they are heard again.
    pub(crate) fn take_grace_away(&mut self, id: JobId) {
        let (Some(attempt), now) = (self.jobs[&id].attempts.last().cloned(), self.now) else { return };
        self.attempt_mut(attempt.id).is_killed = true;
        for Rank { block, .. } in attempt.ranks {
            if self.nodes.get(&block.node).is_some_and(|node| node.holdings.contains_key(&attempt.id)) {
                self.edit_node(&block.node, |node| {
                    node.holdings.entry(attempt.id).and_modify(|holding| holding.leaves_by = Some(now));
                });
            }
        }
    }

    /// Ends a job for good, whatever it is doing. This overrides an earlier stop that would have requeued it.
    pub(crate) fn withdraw(&mut self, id: JobId, cause: StopCause) {
        let job = &self.jobs[&id];
        let Some(attempt) = job.current() else {
            if job.state == JobState::Pending {
                self.job_mut(id).dropped = Some(Box::new(cause));
                self.end_job(id, JobState::Cancelled, self.now);
            }
            return;
        };
        let current = attempt.id;
        if attempt.stop.is_none() {
            self.stop(current, cause);
        } else if verdict(job, attempt) == JobState::Pending || could_be_requeued(attempt) {
            self.attempt_mut(current).stop.as_mut().expect("checked").cause = cause;
        }
        self.conclude(id);
    }

    /// Orders every rank to stop. The first cause stands.
    pub(crate) fn stop(&mut self, id: AttemptId, cause: StopCause) {
        let job = self.jobs[&id.job].clone();
        let Some(attempt) = job.current().filter(|attempt| attempt.id == id && attempt.stop.is_none()) else { return };
        let leaves_by = self.now + self.time_to_withdraw(&job) + job.spec.contract.grace;
        for rank in attempt.ranks.iter().filter(|rank| rank.exit.is_none()) {
            self.edit_node(&rank.block.node, |node| {
                node.holdings.entry(id).and_modify(|holding| holding.leaves_by = Some(leaves_by));
            });
        }
        self.starting.remove(&id.job);
        self.attempt_mut(id).stop = Some(Stop { at: self.now, cause });
        if attempt.ranks.iter().any(|rank| rank.exit.is_none()) {
            self.record(EventKind::Stopping(id));
        }
    }

    /// Takes a node's word that an attempt's processes there are gone. Only the first such word counts.
    pub(crate) fn record_exit(&mut self, node: &NodeName, id: AttemptId, exit: &Exit, ago: Span) {
        if self.edit_node(node, |node| node.holdings.remove(&id)).is_none() {
            return;
        }
        let Some(rank) = self.attempt(id).and_then(|attempt| attempt.rank_on(node)) else { return };
        let at = self.now - ago.max(Span::ZERO);
        let exit = &self.judge_exit(node, id, exit, at);
        let attempt = self.attempt_mut(id);
        attempt.ranks[rank].confirmed = true;
        attempt.ranks[rank].exit = Some((at.max(attempt.started_at), exit.clone()));
        let job = &self.jobs[&id.job];
        let is_needed_no_more = (job.spec.program.runs != Runs::OnEveryNode || job.service().is_some())
            && self.attempt(id).is_some_and(|attempt| attempt.ranks.iter().any(|rank| rank.exit.is_none()));
        match exit {
            &Exit::SUCCESS | Exit::Unrecorded if is_needed_no_more => self.stop(id, StopCause::CommandEnded),
            // Had such a rank failed, the lost control plane would have stopped the others.
            &Exit::SUCCESS | Exit::Unrecorded => self.note_confirmation(id),
            Exit::TimedOut { .. } => self.stop(id, StopCause::TimeLimit),
            Exit::CutOff { .. } => self.blame(id, StopCause::NodeLost { node: node.clone() }),
            Exit::Vanished if self.nodes[node].leases(&self.jobs[&id.job]) => {
                self.blame(id, StopCause::RankFailed { rank: rank as u32 })
            }
            Exit::Finished { .. } if planted::Bug::RanksFailAlone.is_planted() => {}
            _ => self.stop(id, StopCause::RankFailed { rank: rank as u32 }),
        }
        // A job that was requeued while its node was away may turn out to have finished there.
        let job = &self.jobs[&id.job];
        if (self.pending.contains(&id.job) || self.blocked.contains(&id.job))
            && job.attempts.last().is_some_and(|last| verdict(job, last) == JobState::Succeeded)
        {
            self.end_job(id.job, JobState::Succeeded, at);
        }
        self.conclude(id.job);
    }

    /// Ends the job's current attempt if nothing more need be heard of any rank.
    pub(crate) fn conclude(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id).cloned() else { return };
        let Some(attempt) = job.current().filter(|attempt| !self.is_incomplete_gang(attempt.id)) else { return };
        let next = match verdict(&job, attempt) {
            JobState::Pending if job.origin == Origin::Adopted => JobState::Failed,
            JobState::Pending if self.is_followed_by_fault(&job, attempt) => JobState::Failed,
            next => next,
        };
        let given_up = |rank: &Rank| {
            let node = &self.nodes[&rank.block.node];
            match node.presence {
                Presence::Up => false,
                // A requeue waits until the node is lost, or two attempts could overlap. So does the failure of a rank,
                // which may have died of this one's death.
                Presence::Silent { .. } => next.has_ended() && !(node.leases(&job) && attempt.failed_by_itself()),
                // Nothing has stopped a job that is not resumable.
                Presence::Lost { declared, .. } => {
                    let is_stopped = declared || self.policy.fence() || job.spec.contract.resumable;
                    is_stopped || next.has_ended() || node.is_of_first_release()
                }
            }
        };
        if !attempt.ranks.iter().all(|rank| rank.exit.is_some() || (attempt.stop.is_some() && given_up(rank))) {
            return;
        }
        let ends = attempt.ranks.iter().map(|rank| rank.exit.as_ref().map_or(self.now, |(at, _)| *at));
        let ended_at = ends.max().expect("an attempt has a rank");
        let charged_until = attempt.charged_until(ended_at);
        self.stop_charging(attempt, charged_until);
        self.count_lost_work(&job, attempt, next, charged_until);
        self.attempt_mut(attempt.id).ended_at = Some(ended_at);
        self.running.remove(&id);
        self.count_running(&job, -1);
        self.starting.remove(&id);

        if job.service().is_some() {
            self.conclude_replica(&job, attempt, ended_at);
        } else if next.has_ended() {
            self.end_job(id, next, ended_at);
        } else {
            self.requeue(attempt.id);
            self.enqueue(id);
        }
        self.account_for_attempt(&job, attempt, ended_at, self.jobs[&id].state);
    }

    /// A replica that died by itself is restarted on the same GPUs. A gang's ranks end one by one, so others may have taken
    /// some of its GPUs meanwhile, and the planner then makes another.
    fn conclude_replica(&mut self, job: &Job, attempt: &Attempt, ended_at: Timestamp) {
        let died = attempt.has_died();
        let (number, blocks) = (attempt.id.number, Vec::from_iter(attempt.ranks.iter().map(|rank| rank.block.clone())));
        let has_room = blocks.len() == 1 || self.check_room(&job.spec.shape, &blocks, &[]).is_ok();
        let is_wanted = self.service_of(job).is_some() && !self.is_due_for_replacement(job);
        if died && number < REPLICA_ATTEMPTS_MAX && is_wanted && has_room {
            self.requeue(attempt.id);
            let pause = Span::from_millis(REPLICA_RESTART_PAUSE.as_millis() << (number - 1));
            return self.claim(job.id, &blocks, &[], Some(self.now + pause));
        }
        if let Some(name) = job.service().filter(|_| died && number >= REPLICA_ATTEMPTS_MAX && self.is_on_trial(job)) {
            self.fail_trial(name);
        }
        let now = self.now;
        if let Some(name) = self.service_of(job).and(job.service()) {
            let service = self.service_mut(name).expect("checked");
            Service::note_swap(&mut service.releases, service.spec.swap_window, now, attempt.gpus());
        }
        let wanted = matches!(attempt.cause(), Some(StopCause::Retired | StopCause::Cancelled { .. }));
        self.end_job(job.id, if wanted { JobState::Cancelled } else { JobState::Failed }, ended_at);
    }

    fn requeue(&mut self, after: AttemptId) {
        self.record(EventKind::Requeued(after));
        let now = self.now;
        let job = self.job_mut(after.job);
        (job.state, job.queued_at) = (JobState::Pending, now);
    }

    pub(crate) fn end_job(&mut self, id: JobId, state: JobState, at: Timestamp) {
        let job = self.job_mut(id);
        (job.state, job.ended_at) = (state, Some(at));
        if let Some(service) = job.service().cloned().and_then(|name| self.service_mut(&name)) {
            service.replicas.remove(&id);
        }
        self.note_end(id);
        self.record(EventKind::Ended(id, state));
        self.note_ended(id);
        self.remember_run(id);
    }
}

/// What the job becomes if its attempt ends as things stand. `Pending` is a requeue.
fn verdict(job: &Job, attempt: &Attempt) -> JobState {
    let every_rank = |exit: Exit| attempt.ranks.iter().all(|rank| rank.exit() == Some(&exit));
    let again_or =
        |state| if job.spec.contract.resumable || every_rank(Exit::NeverRan) { JobState::Pending } else { state };
    if attempt.is_unrecorded() {
        return JobState::Pending;
    }
    let Some(cause) = attempt.cause() else { return JobState::Succeeded };
    // A node with no command exits with 0 unless the stop cut a step short, and the script may have ended only of that.
    let has_finished = match job.spec.program.runs {
        Runs::OnEveryNode => every_rank(Exit::SUCCESS),
        _ => {
            attempt.has_exit(&Exit::SUCCESS)
                && attempt.ranks.iter().all(|rank| rank.exit().and_then(Exit::code) == Some(0))
        }
    };
    match cause {
        StopCause::Requeued { .. } => JobState::Pending,
        StopCause::CommandEnded => JobState::Succeeded,
        // A job that finished before a stop reached it has succeeded, and must not run again.
        _ if has_finished => JobState::Succeeded,
        StopCause::Cancelled { .. } | StopCause::Retired | StopCause::Dependency { .. } => JobState::Cancelled,
        StopCause::Growing => JobState::Pending,
        StopCause::TimeLimit => {
            let reached = job.counted_attempts().iter().filter(|it| it.cause() == Some(&StopCause::TimeLimit)).count();
            if reached <= job.spec.contract.continuations as usize { JobState::Pending } else { JobState::TimedOut }
        }
        StopCause::RankFailed { .. } if attempt.failed_by_itself() => {
            let failures = job.counted_attempts().iter().filter(|attempt| attempt.failed_by_itself()).count();
            if failures <= job.spec.contract.retries as usize { JobState::Pending } else { JobState::Failed }
        }
        StopCause::Preempted { .. } | StopCause::Drained { .. } => again_or(JobState::Preempted),
        StopCause::Maintenance { protected, .. } => {
            again_or(if *protected { JobState::Failed } else { JobState::Preempted })
        }
        StopCause::RankFailed { .. } | StopCause::StartTimeout { .. } if is_crash_looping(job) => JobState::Failed,
        StopCause::RankFailed { .. } if attempt.was_failed_by_node() => JobState::Pending,
        StopCause::GpuFault { .. } | StopCause::Hung { .. } if job.has_relapsed(attempt) => JobState::Failed,
        StopCause::GpuFault { .. } | StopCause::Hung { .. } => again_or(JobState::Failed),
        StopCause::RankFailed { .. }
        | StopCause::Evacuated { .. }
        | StopCause::NodeLost { .. }
        | StopCause::Superseded
        | StopCause::StartTimeout { .. } => again_or(JobState::Failed),
    }
}

/// So many quick faults in a row are more likely the job's own doing than its nodes'.
fn is_crash_looping(job: &Job) -> bool {
    let quick_fault = |attempt: &&Attempt| {
        attempt.stop.as_ref().is_some_and(|stop| {
            matches!(stop.cause, StopCause::RankFailed { .. } | StopCause::StartTimeout { .. })
                && !attempt.failed_by_itself()
                && stop.at.since(attempt.started_at) < QUICK_FAULT
        })
    };
    job.counted_attempts().iter().rev().take_while(quick_fault).count() >= QUICK_FAULTS_MAX
}

/// An attempt that no node has confirmed is requeued, resumable or not, if it turns out never to have run.
fn could_be_requeued(attempt: &Attempt) -> bool {
    attempt.ranks.iter().all(|rank| rank.exit().map_or(!rank.confirmed, |exit| *exit == Exit::NeverRan))
}
