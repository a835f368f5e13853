//! What each node should be running.

use std::sync::Arc;

use slotwise_model::{
    Assignment, Assignments, AttemptId, Environment, JobNode, Launch, Order, Resources, Serving, Span,
};

use crate::{Attempt, Holding, Job, Node, Rank, State, StopCause};

/// This many of the largest jobs fit in one message. The rest follow as these are confirmed, oldest job first.
const LAUNCHES_MAX: usize = 64;

impl State {
    pub fn assignments(&self, node: &Node) -> Assignments {
        let mut launches = 0;
        let assign = |(&id, holding): (&AttemptId, &Holding)| {
            // The job of a stale holding may be forgotten. Its processes must then be assumed to have run.
            let confirmed = self
                .attempt(id)
                .is_none_or(|attempt| attempt.rank_on(&node.name).is_some_and(|rank| attempt.ranks[rank].confirmed));
            let Some(mut launch) = self.launch(node, id, holding) else {
                let kills = self.attempt(id).is_some_and(|attempt| attempt.is_killed) && !node.is_of_first_release();
                return Some(Assignment {
                    attempt: id,
                    confirmed,
                    order: Order::Stop,
                    warns: self.warns_steps(id),
                    kills,
                });
            };
            if confirmed {
                (launch.program, launch.environment) = Default::default();
            } else {
                launches += 1;
            }
            (confirmed || launches <= LAUNCHES_MAX).then(|| Assignment {
                attempt: id,
                confirmed,
                order: Order::Run(Arc::new(launch)),
                warns: false,
                kills: false,
            })
        };
        Assignments {
            control_plane: self.id.unwrap_or_default(),
            epoch: self.epoch,
            revision: node.revision,
            attempts: node.holdings.iter().filter_map(assign).collect(),
            period: node.health.period,
            repair: node.repair(),
        }
    }

    /// By rank.
    pub fn nodes_of(&self, job: &Job, attempt: &Attempt) -> Vec<JobNode> {
        let describe = |rank: &Rank| {
            let Node { name, spec, .. } = &**self.nodes.get(&rank.block.node)?;
            let Resources { gpus, cpus, memory } = spec.allot(&job.spec.shape, rank.block.gpus);
            Some(JobNode {
                name: name.clone(),
                address: spec.address.clone(),
                port: spec.port,
                gpus: gpus.len(),
                cpus,
                memory,
            })
        };
        attempt.ranks.iter().map_while(describe).collect()
    }

    fn warns_steps(&self, id: AttemptId) -> bool {
        use StopCause::{Drained, Evacuated, Growing, Maintenance, Preempted};
        let cause = self.attempt(id).and_then(Attempt::cause);
        matches!(cause, Some(Growing | Preempted { .. } | Drained { .. } | Evacuated { .. } | Maintenance { .. }))
            && self.jobs[&id.job].spec.contract.warning.is_some_and(|warning| warning.steps)
    }

    fn launch(&self, node: &Node, id: AttemptId, holding: &Holding) -> Option<Launch> {
        let job = self.jobs.get(&id.job).filter(|_| holding.leaves_by.is_none())?;
        let attempt = job.attempt(id.number)?;
        let mut environment = self.environment(job).clone();
        if let Some(reason) = job.attempt(id.number - 1).and_then(|last| last.stop_reason()) {
            Arc::make_mut(&mut environment).0.insert(Environment::RESTART_REASON.into(), reason);
        }
        Some(Launch {
            owner: job.owner.clone(),
            name: job.spec.name.clone(),
            task: job.task,
            trace: self.trace_of(job),
            program: job.spec.program.clone(),
            environment,
            resources: holding.resources,
            rank: attempt.rank_on(&node.name)? as u32,
            ranks: attempt.ranks.len() as u32,
            master_address: self.nodes[&attempt.ranks[0].block.node].spec.address.clone(),
            port: holding.port,
            time_limit: job.spec.contract.time_limit,
            warning: job.spec.contract.warning,
            grace: job.spec.contract.grace,
            progress_timeout: job.spec.contract.progress_timeout,
            serving: self.service_spec_of(job).map(|spec| Serving {
                service: spec.name.clone(),
                warmup: spec.warmup,
                readiness_path: spec.readiness_path.clone(),
                withdrawal: spec.withdrawal,
                scrape: spec.scrape.clone().filter(|_| spec.shape().protocol <= node.spec.protocol),
                drain_timeout: if node.is_of_first_release() {
                    Span::ZERO
                } else {
                    spec.time_to_withdraw() - spec.withdrawal
                },
            }),
            access: None,
            is_leased: node.leases(job),
            budget: attempt.account.budget.clone().filter(|_| !node.is_of_first_release()),
        })
    }
}
