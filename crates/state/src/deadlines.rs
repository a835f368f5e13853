//! Everything that happens because time has passed.
//!
//! One list of deadlines serves both the leader, which proposes a tick when the first is due, and the tick itself.
//! Whatever waits on an agent is timed from when the leader began to work, since no agent could be heard before.

use slotwise_model::{AttemptId, ClusterName, JobId, NodeName, ServiceName, Span, Timestamp};

use crate::{Node, Outcome, Presence, State, StopCause};

enum Due {
    Restart(JobId),
    ClaimLapses(JobId),
    StartTimesOut(AttemptId, NodeName),
    Lost(NodeName, Timestamp),
    Drain(NodeName),
    Maintenance,
    Forget,
    StartTime,
    Review,
    TrialFails(ServiceName),
}

impl State {
    /// When a [`crate::Command::Tick`] will next have something to do.
    pub fn next_deadline(&self, leading_since: Timestamp) -> Timestamp {
        self.deadlines(leading_since).into_iter().map(|(at, _)| at).min().unwrap_or(Timestamp::NEVER)
    }

    pub(crate) fn tick(&mut self, leading_since: Timestamp) -> Outcome {
        let now = self.now;
        for (_, due) in self.deadlines(leading_since).into_iter().filter(|(at, _)| *at <= now) {
            match due {
                Due::Restart(job) => {
                    if let Some(claim) = self.claims.get_mut(&job) {
                        claim.not_before = None;
                    }
                    self.settle_claim(job);
                }
                Due::ClaimLapses(job) if self.claims.contains_key(&job) => self.lapse_claim(job),
                Due::ClaimLapses(_) => {}
                Due::StartTimesOut(attempt, node) => {
                    self.stop(attempt, StopCause::StartTimeout { node });
                    self.conclude(attempt.job);
                }
                Due::Lost(node, since) => self.set_absent(&node, Presence::Lost { since, declared: false }),
                Due::Drain(node) => self.advance_drain(&node),
                Due::Maintenance => self.advance_maintenance(None),
                Due::Forget => self.forget(),
                Due::TrialFails(service) => self.fail_trial(&service),
                Due::Review => self.review_suspicions(),
                Due::StartTime => self.reach_start_times(),
            }
        }
        Outcome::Done
    }

    fn deadlines(&self, leading_since: Timestamp) -> Vec<(Timestamp, Due)> {
        let patience = |from: Timestamp, span: Span| from.max(leading_since) + span;
        let start_timeout = self.policy.start_timeout();
        let mut deadlines = vec![
            (self.next_forgetting(), Due::Forget),
            (self.next_maintenance_step(), Due::Maintenance),
            (self.next_review(), Due::Review),
        ];
        deadlines.extend(self.start_times_in_order.get_min().map(|&(at, _)| (at, Due::StartTime)));
        deadlines.extend(self.trial_deadlines().map(|(at, service)| (at, Due::TrialFails(service.clone()))));
        for (&job, claim) in &self.claims {
            deadlines.extend(claim.not_before.map(|at| (at, Due::Restart(job))));
            deadlines.push((patience(claim.expected_at, start_timeout), Due::ClaimLapses(job)));
        }
        for attempt in self.starting.iter().filter_map(|id| self.jobs[id].current()) {
            let late = attempt.ranks.iter().find(|rank| !rank.confirmed).map(|rank| rank.block.node.clone());
            let at = patience(attempt.started_at, start_timeout);
            deadlines.extend(late.map(|node| (at, Due::StartTimesOut(attempt.id, node))));
        }
        for node in self.nodes.unhealthy() {
            deadlines
                .extend(self.drain_stops(node).map(|(at, _)| at).min().map(|at| (at, Due::Drain(node.name.clone()))));
        }
        let losses = self.losses(leading_since).into_iter().filter(|(_, node, _)| !self.needs_fence(node));
        deadlines.extend(losses.map(|(at, node, since)| (at, Due::Lost(node.name.clone(), since))));
        deadlines
    }

    /// When each silent node is to be taken for lost, and since when it has been silent.
    pub(crate) fn losses(&self, leading_since: Timestamp) -> Vec<(Timestamp, &Node, Timestamp)> {
        let loss = |node: &Node| {
            let Presence::Silent { since } = node.presence else { return None };
            let from = self.reconnected_at.get(&node.spec.cluster).map_or(since, |&at| since.max(at));
            (!self.is_cut_off(&node.spec.cluster)).then(|| (from.max(leading_since) + self.policy.lost_after(), since))
        };
        self.nodes.unhealthy().filter_map(|node| loss(node).map(|(at, since)| (at, node, since))).collect()
    }

    /// So much silence is more likely a fault of the network than of the nodes, and none is then taken for lost.
    pub fn is_cut_off(&self, cluster: &ClusterName) -> bool {
        self.nodes.clusters().get(cluster).is_some_and(|count| count.unheard > 2 && 3 * count.unheard > count.nodes)
    }
}
