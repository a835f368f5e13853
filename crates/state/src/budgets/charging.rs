//! Who pays for an attempt, and from when until when.

use slotwise_model::{NodeName, Span, Timestamp};

use crate::{Account, Attempt, Block, Job, State};

impl State {
    pub(crate) fn account_for(&self, job: &Job, node: &NodeName) -> Account {
        let (is_free, place) = (self.protection(job) == Span::ZERO, &self.nodes[node].spec);
        let weight = if is_free { 0.0 } else { self.policy.gpu_weight(place.gpu_type.as_ref()) };
        Account {
            cluster: place.cluster.clone(),
            budget: job.spec.budget.clone(),
            user: job.owner.clone(),
            weight_permille: (weight * 1000.0).round() as u32,
        }
    }

    /// Those of its nodes' other GPUs whose CPUs or memory it takes. A free job gives way, and so strands none.
    pub(crate) fn gpus_stranded_by(&self, job: &Job, blocks: &[Block]) -> u32 {
        let is_charged = self.is_upgraded() && self.protection(job) > Span::ZERO;
        let nodes = blocks.iter().filter(|_| is_charged).map(|block| (&self.nodes[&block.node].spec, block.gpus));
        nodes.map(|(node, gpus)| node.gpus_stranded_by(node.allot(&job.spec.shape, gpus))).sum()
    }

    /// From `at` on, the account is charged for these GPUs.
    pub(crate) fn start_charging(&mut self, account: &Account, gpus: u32, stranded: u32, at: Timestamp) {
        self.ledger.hold(account, at, gpus.into(), stranded.into(), self.policy.lookback());
    }

    pub(crate) fn stop_charging(&mut self, attempt: &Attempt, at: Timestamp) {
        let [gpus, stranded] = [attempt.gpus(), attempt.stranded_gpus].map(|gpus| -i64::from(gpus));
        self.ledger.hold(&attempt.account, at, gpus, stranded, self.policy.lookback());
    }
}
