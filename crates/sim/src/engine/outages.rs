//! Failing nodes, and putting them back.

use slotwise_model::Span;
use slotwise_state::{Author, Command};

use super::{Engine, Owner, node_name};
use crate::Ending;

impl Engine<'_> {
    /// A job that cannot resume begins again, as its user would have it.
    pub(super) fn fail_and_repair_nodes(&mut self) {
        while let Some(((at, index), failures)) = self.outages.first().copied().zip(self.workload.failures)
            && at <= self.now
        {
            self.outages.pop_first();
            let node = node_name(index);
            if self.state.nodes()[&node].drain.is_some() {
                self.outages.insert((failures.next(index, at), index));
                self.apply(Author::Scheduler, Command::Undrain { node }).expect("the node has joined");
                continue;
            }
            self.outages.insert((at + failures.repair, index));
            let staying = self.state.nodes()[&node].holdings.iter().filter(|(_, holding)| holding.leaves_by.is_none());
            for attempt in Vec::from_iter(staying.map(|(&attempt, _)| attempt)) {
                let order = match self.owners[&attempt.job] {
                    Owner::Job(_) => Command::Requeue { attempt, held: false },
                    Owner::Replica { .. } => Command::Cancel { jobs: vec![attempt.job] },
                };
                // Only a job with a thousand attempts is refused, and the drain ends that.
                drop(self.apply(Author::Scheduler, order));
                self.end_at(attempt, at, Ending::Failed);
            }
            let drain = Command::Drain { node, reason: "it has failed".into(), within: Span::ZERO };
            self.apply(Author::Scheduler, drain).expect("the node has joined");
            self.report_due_events();
        }
    }
}
