//! The actor that finds what each commit has changed, once, and tells those whom it concerns.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc};

use imbl::{OrdMap, ordmap, ordset};
use slotwise_actors::{Failure, Mailboxes};
use slotwise_model::{AttemptId, ClusterName};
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
                if concerns(cluster) { ToPlanner::Changed } else { ToPlanner::ChangedLittle(state.revision()) };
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

    /// Those in which a plan may now decide something else. Unset, that is all of them.
    fn clusters(&self) -> Option<BTreeSet<&'a ClusterName>> {
        (self.before.rules_revision() == self.after.rules_revision()).then_some(())?;
        let nodes = self.nodes.iter().filter(|&&[old, new]| !old.zip(new).is_some_and(|node| self.only_filled(node)));
        let mut clusters: BTreeSet<_> = nodes.flatten().flatten().map(|node| &node.spec.cluster).collect();
        let mut all = None;
        for ordset::DiffItem::Add(id) | ordset::DiffItem::Remove(id) in self.before.pending().diff(self.after.pending())
        {
            let job = self.after.jobs().get(id)?;
            let lines = if job.clusters.is_empty() {
                all.get_or_insert_with(|| self.after.clusters()).clone()
            } else {
                job.clusters.iter().collect()
            };
            // The plan that started it has gone on to those behind it.
            let started_in = job.current().map(|attempt| &attempt.account.cluster);
            clusters.extend(lines.into_iter().filter(|&cluster| Some(cluster) != started_in));
        }
        Some(clusters)
    }

    /// Whether all that has happened on a node is that jobs were started or have come up, which makes room for nobody.
    fn only_filled(&self, (old, new): (&Node, &Node)) -> bool {
        // A rollout waits for its replicas to come up.
        let is_job = |id: &AttemptId| self.after.jobs().get(&id.job).is_some_and(|job| job.service().is_none());
        let holdings = old.holdings.clone();
        old.holdings.iter().all(|(id, holding)| new.holdings.get(id) == Some(holding))
            && new.holdings.keys().all(is_job)
            && *old == Node { holdings, revision: old.revision, leases: old.leases.clone(), ..new.clone() }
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

#[cfg(test)]
mod tests {
    use slotwise_model::{Clusters, Exit, JobSpec, NodeSpec, Observed};
    use slotwise_state::{
        Decision,
        testing::{World, block, job, node, node_spec, parse},
    };

    use super::*;

    /// The clusters that are planned at once after `change`.
    fn planned<T>(world: &mut World, change: impl FnOnce(&mut World) -> T) -> (T, Vec<String>) {
        let (before, made) = (world.state.clone(), change(world));
        (made, Changed::between(&before, &world.state).clusters().unwrap().iter().map(ToString::to_string).collect())
    }

    #[test]
    fn a_cluster_is_planned_at_once_only_if_a_job_could_start_for_what_has_changed() {
        let world = &mut World::new(1, 8);
        world.add_node(NodeSpec { cluster: parse("other"), ..node_spec(8) });
        let (id, submitted) = planned(world, |world| world.submit(JobSpec { clusters: Clusters::Any, ..job(1, 1) }));
        assert_eq!(submitted, ["main", "other"]);
        let start = Decision::Start { job: id, blocks: vec![block(0, 0, 1)], evict: Vec::new() };
        assert_eq!(planned(world, |world| world.decide(start).unwrap()).1, ["other"]);
        let attempt = world.job(id).current().unwrap().id;
        let running = vec![(attempt, Observed::Running { ready: true })];
        assert_eq!(planned(world, |world| world.report(&node(0), running)).1, [""; 0]);
        assert_eq!(planned(world, |world| world.exit(&node(0), attempt, Exit::SUCCESS)).1, ["main"]);
    }
}
