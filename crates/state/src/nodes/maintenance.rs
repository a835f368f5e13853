//! Planned stops: a cluster that is paused, and windows in which nodes are out of service.
//!
//! Each node carries its next window, so a planner sees it with the node, and starts there only what is out of the way
//! in time.

use std::collections::BTreeSet;

use imbl::OrdMap;
use slotwise_model::{AttemptId, ClusterName, NodeName, Role, Timestamp, WindowName};

use crate::{
    Author, Job, Maintenance, Node, Outcome, Pause, Refusal, State, StopCause, Window, nodes::drain::check_reason,
    refusal::require,
};

const WINDOWS_MAX: usize = 256;

impl State {
    pub fn pauses(&self) -> &OrdMap<ClusterName, Pause> {
        &self.pauses
    }

    pub fn windows(&self) -> &OrdMap<WindowName, Window> {
        &self.windows
    }

    pub(crate) fn pause(&mut self, author: &Author, cluster: &ClusterName, reason: &str) -> Result<Outcome, Refusal> {
        author.require(Role::Operator, "pause a cluster")?;
        self.check_cluster(cluster)?;
        check_reason(reason)?;
        self.pauses.insert(cluster.clone(), Pause { reason: reason.into(), by: author.name(), since: self.now });
        self.rules_revision = self.revision;
        Ok(Outcome::Done)
    }

    pub(crate) fn resume(&mut self, author: &Author, cluster: &ClusterName) -> Result<Outcome, Refusal> {
        author.require(Role::Operator, "resume a cluster")?;
        if self.pauses.remove(cluster).is_none() {
            self.check_cluster(cluster)?;
        }
        self.rules_revision = self.revision;
        Ok(Outcome::Done)
    }

    /// It takes the place of a window of the same name, which is how one is moved or lengthened.
    pub(crate) fn set_window(
        &mut self,
        author: &Author,
        name: &WindowName,
        window: &Window,
    ) -> Result<Outcome, Refusal> {
        author.require(Role::Operator, "schedule maintenance")?;
        check_reason(&window.reason)?;
        let Window { from, until, clusters, nodes, .. } = window;
        require(!clusters.is_empty() || !nodes.is_empty(), "nodes", "name the nodes, or their cluster")?;
        clusters.iter().try_for_each(|cluster| self.check_cluster(cluster))?;
        nodes.iter().try_for_each(|node| self.node(node).map(drop))?;
        require(from < until && *until < Timestamp::NEVER, "until", "give a time after the start; for no end, drain")?;
        require(*until > self.now, "until", format_args!("{until} has passed: it is {} now", self.now))?;
        let has_room = self.windows.len() < WINDOWS_MAX || self.windows.contains_key(name);
        require(has_room, "windows", format_args!("the most is {WINDOWS_MAX}: remove some"))?;
        self.windows.insert(name.clone(), window.clone());
        self.advance_maintenance(Some(window));
        Ok(Outcome::Done)
    }

    pub(crate) fn remove_window(&mut self, author: &Author, name: &WindowName) -> Result<Outcome, Refusal> {
        author.require(Role::Operator, "call off maintenance")?;
        self.windows.remove(name).ok_or_else(|| Refusal::unknown("maintenance window", name, self.windows.keys()))?;
        self.advance_maintenance(None);
        Ok(Outcome::Done)
    }

    /// Whether `job`, if it started now, would be past its protection and its grace by the node's next window.
    pub(crate) fn fits_before_maintenance(&self, job: &Job, node: &Node) -> bool {
        let contract = job.spec.contract;
        job.service().is_some()
            || self.now + self.protection(job).min(contract.time_limit) + contract.grace <= node.empty_by()
    }

    /// The running jobs that a window would stop while they are still protected.
    pub fn cut_short_by(&self, window: &Window) -> Vec<AttemptId> {
        let cut = self.covered_by(window).flat_map(|node| self.leaving_times(node, window.from)).filter(|&(at, id)| {
            let (job, attempt) = (&self.jobs[&id.job], self.attempt(id).expect("it is running"));
            let safe_until = self.protected_until(attempt).min(attempt.started_at + job.spec.contract.time_limit);
            job.service().is_none() && at < safe_until
        });
        Vec::from_iter(cut.map(|(_, id)| id).collect::<BTreeSet<_>>())
    }

    pub(crate) fn next_maintenance_step(&self) -> Timestamp {
        let Some(first_end) = self.windows.values().map(|window| window.until).min() else { return Timestamp::NEVER };
        let steps = self.nodes.with_window().filter_map(|node| Some((node, node.maintenance.as_ref()?))).flat_map(
            |(node, next)| {
                let closing = (!next.closed).then(|| self.closes_at(node, next.from));
                self.leaving_times(node, next.from).map(|(at, _)| at).chain(closing)
            },
        );
        steps.fold(first_end, Timestamp::min)
    }

    /// Only a window over whole clusters takes a walk of the fleet.
    fn covered_by<'a>(&'a self, window: &'a Window) -> impl Iterator<Item = &'a Node> {
        let named = window.nodes.iter().filter_map(|name| self.nodes.get(name));
        let all = self.nodes.values().take_while(|_| !window.clusters.is_empty());
        named.chain(all.filter(|node| window.covers(node))).map(|node| &**node)
    }

    /// Brings the nodes into line with the windows and the time: those that have a window, and those of a `new` one.
    pub(crate) fn advance_maintenance(&mut self, new: Option<&Window>) {
        let now = self.now;
        self.windows = self.windows.clone().into_iter().filter(|(_, window)| window.until > now).collect();
        let nodes = self.nodes.with_window().chain(new.into_iter().flat_map(|window| self.covered_by(window)));
        BTreeSet::from_iter(nodes.map(|node| node.name.clone())).iter().for_each(|name| self.follow_windows(name));
    }

    pub(crate) fn follow_windows(&mut self, name: &NodeName) {
        let (node, now) = (self.nodes[name].clone(), self.now);
        let first = self.windows.iter().filter(|(_, window)| window.covers(&node)).min_by_key(|(_, one)| one.from);
        let next = first.map(|(name, &Window { from, until, .. })| {
            let closed = (node.is_in_maintenance() && node.empty_by() == from) || self.closes_at(&node, from) <= now;
            Maintenance { window: name.clone(), from, until, closed }
        });
        if node.maintenance != next {
            self.edit_node(name, |node| node.maintenance = next.clone());
            self.settle_claims_on(name);
        }
        let Some(Maintenance { window, from, .. }) = next else { return };
        let due: Vec<_> = self.leaving_times(&self.nodes[name], from).filter(|&(at, _)| at <= now).collect();
        for (_, id) in due {
            let protected = self.attempt(id).is_some_and(|attempt| self.protected_until(attempt) > now);
            self.stop(id, StopCause::Maintenance { window: window.clone(), protected });
            self.conclude(id.job);
        }
    }

    /// When each attempt on a node has to be told to stop, to be gone by `from`.
    fn leaving_times<'a>(&'a self, node: &'a Node, from: Timestamp) -> impl Iterator<Item = (Timestamp, AttemptId)> {
        node.holdings.iter().filter(|(_, holding)| holding.leaves_by.is_none()).map(move |(&id, _)| {
            let job = &self.jobs[&id.job];
            (from - (self.time_to_withdraw(job) + job.spec.contract.grace), id)
        })
    }

    /// Early enough for each replica on it to have a successor warm when it is told to stop.
    fn closes_at(&self, node: &Node, from: Timestamp) -> Timestamp {
        let moves = self.leaving_times(node, from);
        moves
            .filter_map(|(at, id)| Some(at - self.service_of(&self.jobs[&id.job])?.spec.warmup))
            .fold(from, Timestamp::min)
    }
}
