//! Telling a job that cannot start from a node that cannot start jobs.
//!
//! A node that has lost a mount fails every job in an instant, and so is always free for the next: it would eat a whole
//! sweep. But a sweep with a typing mistake fails in the same way everywhere, and must not drain the fleet. What tells
//! them apart is whether the same program has started on another node, and has failed on no other since: a folder that is
//! deleted in the middle of a sweep must not drain the fleet either.

use slotwise_model::{AttemptId, Exit, NodeName, Timestamp};

use crate::{Attempt, DrainReason, Job, State};

/// In a row, before the node is drained.
const STRIKES_MAX: u32 = 3;
/// Of those that run, and of those that have ended, so many are searched for a start.
const RECENT_JOBS: usize = 1000;

impl State {
    /// The exit as it should be recorded, after any blame has been laid on the node.
    pub(crate) fn judge_exit(&mut self, node: &NodeName, id: AttemptId, exit: &Exit, at: Timestamp) -> Exit {
        let deserves_another_node = self.note_exit(node, id, exit, at);
        match exit {
            Exit::NodeFault { reason } | Exit::DiskFull { reason, .. } => {
                self.stop_launching(node, DrainReason::Quoted(reason.clone()))
            }
            Exit::LaunchFailed { reason } => {
                let (now, to_blame) = (self.now, self.starts_elsewhere(&self.jobs[&id.job], node));
                let strikes = self.edit_node(node, |node| {
                    node.health.failed_launch = Some((id.job, now));
                    node.health.strikes += u32::from(to_blame);
                    node.health.strikes
                });
                if to_blame || deserves_another_node {
                    if to_blame && strikes >= STRIKES_MAX {
                        self.stop_launching(node, DrainReason::LaunchesFail(reason.clone()));
                    }
                    return Exit::NodeFault { reason: reason.clone() };
                }
            }
            Exit::NeverRan | Exit::Vanished | Exit::Unrecorded => {}
            _ => self.edit_node(node, |node| node.health.strikes = 0),
        }
        exit.clone()
    }

    pub(crate) fn stop_launching(&mut self, node: &NodeName, reason: DrainReason) {
        self.edit_node(node, |node| node.health.cannot_launch = true);
        self.drain_automatically(node, reason);
    }

    fn starts_elsewhere(&self, job: &Job, node: &NodeName) -> bool {
        let started_at = |other: &Job| {
            let attempt = other.attempts.last().filter(|attempt| attempt.ranks[0].block.node != *node)?;
            let ran = |exit: &Exit| exit.code().is_some() && !exit.is_failed_launch();
            (attempt.ranks[0].exit().map_or(attempt.ready, ran) && starts_alike(job, other))
                .then_some(attempt.started_at)
        };
        let ended = self.ended.iter().rev().take(RECENT_JOBS).map(|(_, id)| id);
        let recent = ended.chain(self.running.iter().rev().take(RECENT_JOBS));
        let Some(last_start) = recent.filter_map(|id| started_at(&self.jobs[id])).max() else { return false };
        let mut failures =
            self.nodes.values().filter(|other| other.name != *node).filter_map(|other| other.health.failed_launch);
        job.service().is_none()
            && !failures
                .any(|(id, at)| at >= last_start && self.jobs.get(&id).is_some_and(|other| starts_alike(job, other)))
    }
}

/// Whether they agree in all that can make a launch fail.
fn starts_alike(one: &Job, other: &Job) -> bool {
    let (ours, theirs) = (&one.spec.program, &other.spec.program);
    (&one.owner, &ours.folder, ours.command.first(), &ours.output, &ours.image)
        == (&other.owner, &theirs.folder, theirs.command.first(), &theirs.output, &theirs.image)
}

impl Attempt {
    pub(crate) fn charged_until(&self, ended_at: Timestamp) -> Timestamp {
        if self.was_failed_by_node() { self.started_at } else { ended_at }
    }

    /// Such an attempt costs nothing, and its job gets another, resumable or not.
    pub(crate) fn was_failed_by_node(&self) -> bool {
        self.ranks.iter().any(|rank| matches!(rank.exit(), Some(Exit::NodeFault { .. })))
    }
}
