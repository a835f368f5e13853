//! The actor that finds what each commit has changed, once, and tells those whom it concerns.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc};

use imbl::{OrdMap, ordmap, ordset};
use slotwise_actors::{Failure, Mailboxes};
use slotwise_model::ClusterName;
use slotwise_state::{Job, Node, State};
use tokio::sync::watch;

use crate::leader::{
    job_log,
    leadership::Leadership,
    planner::ToPlanner,
    waiters::{Awaited, Waiters},
};

#[derive(Clone)]
pub(crate) struct ChangeNotifier {
    pub leadership: Leadership,
    pub waiters: Waiters,
    pub planners: Mailboxes<ClusterName, ToPlanner>,
    /// The last state that it has dealt with. This outlasts a restart, so no change goes untold.
    pub told: watch::Sender<Arc<State>>,
}

/// Each record that differs, as it was and as it is. The cost follows their number.
struct Changed<'a> {
    before: &'a State,
    after: &'a State,
    nodes: Vec<[Option<&'a Node>; 2]>,
    jobs: Vec<[Option<&'a Job>; 2]>,
}

impl ChangeNotifier {
    pub async fn run(self) -> Result<Infallible, Failure> {
        let mut commits = self.leadership.consensus.watch_state();
        // In case it has died halfway through a change.
        self.waiters.wake_all();
        self.tell_planners(&self.leadership.state(), |_| true);
        loop {
            let after = commits.borrow_and_update().clone();
            self.notify(&Changed::between(&self.told.send_replace(after.clone()), &after));
            drop(after);
            commits.changed().await?;
        }
    }

    fn notify(&self, changed: &Changed) {
        let concerned = changed.clusters();
        self.tell_planners(changed.after, |cluster| {
            concerned.as_ref().is_none_or(|clusters| clusters.contains(cluster))
        });
        for node in changed.nodes.iter().filter_map(|&[old, new]| new.or(old)) {
            self.waiters.wake(&Awaited::Node(node.name.clone()));
        }
        for job in changed.jobs.iter().filter_map(|&[old, new]| new.or(old)) {
            self.waiters.wake(&Awaited::Job(job.id));
            job.task.inspect(|task| self.waiters.wake(&Awaited::Job(task.array)));
        }
        self.waiters.wake(&Awaited::Anything);
        job_log::record(changed.after, &changed.jobs);
    }

    fn tell_planners(&self, state: &State, concerns: impl Fn(&ClusterName) -> bool) {
        for cluster in state.clusters() {
            let message =
                if concerns(cluster) { ToPlanner::Changed } else { ToPlanner::ChangedElsewhere(state.revision()) };
            self.planners.of(cluster).send(message);
        }
    }
}

impl<'a> Changed<'a> {
    fn between(before: &'a State, after: &'a State) -> Self {
        Self {
            before,
            after,
            nodes: differing(before.nodes(), after.nodes()),
            jobs: differing(before.jobs(), after.jobs()),
        }
    }

    /// Those whose nodes, queue or rules have changed. Unset, that is all of them.
    fn clusters(&self) -> Option<BTreeSet<&'a ClusterName>> {
        (self.before.rules_revision() == self.after.rules_revision()).then_some(())?;
        let mut clusters: BTreeSet<_> = self.nodes.iter().flatten().flatten().map(|node| &node.spec.cluster).collect();
        for ordset::DiffItem::Add(id) | ordset::DiffItem::Remove(id) in self.before.pending().diff(self.after.pending())
        {
            clusters.extend(&self.after.jobs().get(id).filter(|job| !job.clusters.is_empty())?.clusters);
        }
        Some(clusters)
    }
}

fn differing<'a, K: Ord, V: Eq>(
    before: &'a OrdMap<K, Arc<V>>,
    after: &'a OrdMap<K, Arc<V>>,
) -> Vec<[Option<&'a V>; 2]> {
    let versions = before.diff(after).map(|change| match change {
        ordmap::DiffItem::Add(_, new) => [None, Some(&**new)],
        ordmap::DiffItem::Update { old: (_, old), new: (_, new) } => [Some(&**old), Some(&**new)],
        ordmap::DiffItem::Remove(_, old) => [Some(&**old), None],
    });
    versions.collect()
}
