//! One pass over a cluster: services, reservations, the plan, the line until a job has to wait, then backfill.

use std::collections::{BTreeMap, BTreeSet};

use slotwise_model::{BudgetPath, JobId, Span, Timestamp};
use slotwise_state::{Decision, Standings};

use crate::{
    Strategy,
    cluster::{draft::Draft, host::Occupant, view::ClusterView},
    inputs::Inputs,
    memory::Memory,
    order::{
        ceilings,
        groups::{GroupHead, Groups, QueueEntry},
        preemption::PreemptionRight,
        queue::Queue,
        terms::JobKind,
    },
    placement::{
        fit::Fit,
        openings::{Chance, Openings},
        request::Request,
    },
    services::{headroom::Headroom, need::Need, scaling},
};

/// A budget's debug jobs skip the line while they hold at most this part of the cluster. One always may.
const DEBUG_PART_MAX: f64 = 0.25;
/// Past this much use for its share, a budget's debug allowance narrows to its share, so the group is no way round budgets.
const DEBUG_BURST_USE_MAX: f64 = 1.5;
/// After one debug job, others are expected for this long.
const DEBUG_EXPECTED_FOR: Span = Span::from_hours(12);
/// A free job that has been preempted before leaves one GPU in this many idle. A busy cluster always has a short job
/// about to arrive, and the last idle GPU would change hands twice for each of them.
const SLACK_ONE_IN: u32 = 128;

pub struct Pass<'a> {
    pub draft: Draft<'a>,
    pub groups: &'a Groups,
    pub memory: &'a mut Memory,
    pub needs: Vec<Need>,
    pub headroom: Headroom,
    pub started: BTreeSet<JobId>,
    /// The jobs that the plan starts later, each with whether that is still by when it first said.
    pub put_off: BTreeMap<JobId, bool>,
    /// The first job in order that has to wait.
    pub first_blocked: Option<JobId>,
    /// For each budget, the GPUs of its debug jobs.
    debug_gpus: Vec<u32>,
    /// See [`ceilings`].
    long_under_ceilings: Vec<JobId>,
}

impl<'a> Pass<'a> {
    pub fn new(inputs: Inputs<'a>, standings: Standings, view: &'a mut ClusterView, memory: &'a mut Memory) -> Self {
        let (draft, groups) = (Draft::new(inputs, &mut view.hosts, standings, memory), &view.groups);
        let mut debug_gpus = vec![0; draft.standings.rows().len()];
        for occupant in draft.allocations_where(|part| part.has_debug_job).map(|allocation| &allocation.occupant) {
            if occupant.terms.debug && occupant.protected_until() > inputs.now {
                debug_gpus[occupant.terms.budget] += occupant.gpus;
            }
        }
        let (needs, headroom, started, put_off) = Default::default();
        Self {
            draft,
            groups,
            memory,
            needs,
            headroom,
            started,
            put_off,
            first_blocked: None,
            debug_gpus,
            long_under_ceilings: ceilings::longest_waiting(inputs, groups),
        }
    }

    pub fn run(&mut self) {
        let has_flexible_gang = self.draft.hosts.summary().has_flexible_gang;
        self.needs = scaling::scale(&mut self.draft);
        if self.groups.is_empty() && !has_flexible_gang {
            return;
        }
        self.draft.wake(self.memory.debug_expected_until);
        if self.draft.inputs.strategy != Strategy::Tuned {
            self.headroom = Headroom::new(&self.draft, &self.needs);
        }
        self.keep_reservations();
        let mut queue = Queue::new(self.draft.inputs, self.groups.heads());
        if self.draft.inputs.strategy == Strategy::Horizon {
            self.start_by_plan(&queue);
        }
        self.serve_in_order(&mut queue);
        if !self.draft.inputs.strategy.is_rival() {
            self.reserve_for_passed_over(&queue);
        }
        if self.draft.inputs.strategy != Strategy::Fifo {
            self.backfill(&queue);
        }
        if has_flexible_gang {
            self.grow_gang();
        }
    }

    /// Starts jobs until one has to wait, and gives that one a reservation.
    fn serve_in_order(&mut self, queue: &mut Queue<'a>) {
        // Set while groups are being passed over, which can be hundreds in a row.
        let mut openings = None;
        while let Some((group, GroupHead { kind, entry, .. })) = self.first(queue) {
            let is_reserved = self.draft.reservation_of(entry.job).is_some();
            let may_fit = openings.as_mut().is_none_or(|openings| self.chance(openings, kind, entry) != Chance::None);
            if self.started.contains(&entry.job) || (!is_reserved && may_fit && self.try_start(kind, entry)) {
                queue.advance(group);
                openings = None;
                continue;
            }
            // Skipping the line does not make a job its head, and nor is a job that waiting cannot help.
            let mut in_turn = || {
                queue
                    .first(&self.draft.standings, &self.draft.arrears, &self.memory.turns, |_| false)
                    .map(|(group, _)| group)
            };
            if self.skips(kind) && in_turn() != Some(group) {
                self.reserve_for_debug(kind, entry);
            } else if is_reserved || (self.capping_budget(entry.job).is_none() && self.reserve(kind, entry)) {
                self.first_blocked = Some(entry.job);
                return;
            }
            queue.remove(group);
            let openings = openings.get_or_insert_with(|| Openings::of(&self.draft));
            self.chance(openings, kind, entry);
            self.watch(openings);
        }
    }

    pub fn first(&self, queue: &mut Queue<'a>) -> Option<(usize, GroupHead<'a>)> {
        queue.first(&self.draft.standings, &self.draft.arrears, &self.memory.turns, |kind| self.skips(kind))
    }

    /// The jobs of some groups that wait with no reservation, in the order in which they would start if each could.
    pub fn in_order(
        &self,
        heads: impl Iterator<Item = GroupHead<'a>>,
        skips: impl Fn(&JobKind) -> bool,
    ) -> impl Iterator<Item = (&'a JobKind, QueueEntry)> {
        let mut queue = Queue::new(self.draft.inputs, heads);
        let (mut standings, mut turns) = (self.draft.standings.clone(), self.memory.turns.clone());
        std::iter::from_fn(move || {
            loop {
                let (group, GroupHead { kind, entry, .. }) =
                    queue.first(&standings, &self.draft.arrears, &turns, &skips)?;
                queue.advance(group);
                if !self.started.contains(&entry.job) && self.draft.reservation_of(entry.job).is_none() {
                    let charged = if kind.terms.is_free() { 0 } else { kind.shape.total_gpus() };
                    standings.hold(kind.terms.budget, charged.into());
                    turns.take(&kind.user);
                    return Some((kind, entry));
                }
            }
        })
    }

    pub fn chance(&self, openings: &mut Openings, kind: &JobKind, entry: QueueEntry) -> Chance {
        openings.chance(&self.draft, kind, entry, self.skips(kind))
    }

    /// Whether it is a debug job, with room in its budget's debug allowance.
    pub fn skips(&self, kind: &JobKind) -> bool {
        kind.terms.debug && {
            let (budget, standings) = (kind.terms.budget, &self.draft.standings);
            let may_burst = standings.use_over_share(budget) <= DEBUG_BURST_USE_MAX;
            let part = if may_burst { DEBUG_PART_MAX } else { standings.rows()[budget].share.min(DEBUG_PART_MAX) };
            let group = part * f64::from(self.draft.hosts.summary().usable_gpus);
            self.debug_gpus[budget] == 0 || f64::from(self.debug_gpus[budget] + kind.shape.gpus) <= group
        }
    }

    /// The loose GPUs that there must be for it to start, if that is more than it takes.
    pub fn slack_wanted(&self, kind: &JobKind) -> u32 {
        let slack = self.draft.hosts.summary().usable_gpus / SLACK_ONE_IN;
        let defers = kind.terms.is_free() && kind.terms.requeued && kind.shape.nodes == 1 && slack > 0;
        if defers { kind.shape.gpus + slack } else { 0 }
    }

    /// Until when it would keep a service off its GPUs. A free job does not.
    pub fn lent_until(&self, kind: &JobKind) -> Option<Timestamp> {
        (!kind.terms.is_free()).then(|| self.draft.inputs.now + kind.lent_for())
    }

    pub fn capping_budget(&self, job: JobId) -> Option<&BudgetPath> {
        let state = self.draft.inputs.state;
        state.capping_budget(&state.jobs()[&job], self.ahead_under_caps(job))
    }

    /// The jobs whose GPUs count against a cap before those of `job`.
    pub fn ahead_under_caps(&self, job: JobId) -> impl Iterator<Item = &JobId> + Clone {
        let before = self.long_under_ceilings.iter().take_while(move |&&other| other != job);
        self.started.iter().chain(before.filter(|other| !self.started.contains(other)))
    }

    /// A search for the soonest fit. Set `now_within` for one that is clear now.
    pub fn request<'r>(&'r self, kind: &'r JobKind, entry: QueueEntry) -> Request<'r> {
        Request {
            shape: &kind.shape,
            right: PreemptionRight::Job { kind, entry, skips: self.skips(kind) },
            reservation: self.draft.reservation_of(entry.job),
            firm_until: Some(self.draft.inputs.now + kind.terms.firm_against_jobs()),
            is_free: kind.terms.is_free(),
            lead: kind.lent_for(),
            appetite: kind.shape.total_gpus(),
            clear_by: Timestamp::NEVER,
            now_within: None,
        }
    }

    pub fn try_start(&mut self, kind: &JobKind, entry: QueueEntry) -> bool {
        self.try_start_on(kind, entry, |request, draft| request.best(draft))
    }

    /// Starts a job on the fit that `find` comes up with, if the rules let it start at all.
    pub fn try_start_on(
        &mut self,
        kind: &JobKind,
        entry: QueueEntry,
        find: impl FnOnce(Request, &Draft) -> Option<Fit>,
    ) -> bool {
        let (now, job) = (self.draft.inputs.now, entry.job);
        let (allowance, slack) = (self.headroom.allowance(now, self.lent_until(kind)), self.slack_wanted(kind));
        if !allowance.might_cover(kind.shape.total_gpus()) || self.draft.hosts.summary().loose_gpus < slack {
            return false;
        }
        let fit = find(Request { now_within: Some(&allowance), ..self.request(kind, entry) }, &self.draft);
        let Some(fit) = fit.filter(|_| self.capping_budget(job).is_none()) else { return false };
        let takes_idle = fit.spots.iter().all(|spot| spot.victims.is_empty());
        if takes_idle && self.put_off.contains_key(&job) && self.draft.reservation_of(job).is_none() {
            return false;
        }
        drop(allowance);
        let (larger, fit) = match (kind.terms.nodes_max > 0).then(|| self.enlarged(kind, entry)).flatten() {
            Some((larger, fit)) => (Some(larger), fit),
            None => (None, fit),
        };
        let kind = larger.as_ref().unwrap_or(kind);

        if !kind.terms.is_free() {
            self.headroom.take(fit.blocks(), now, kind.lent_for());
        }
        if kind.terms.debug {
            self.debug_gpus[kind.terms.budget] += kind.shape.gpus;
            self.memory.debug_expected_until = now + DEBUG_EXPECTED_FOR;
        }
        let occupant = Occupant::starting(kind, &self.draft.inputs.state.jobs()[&job], now);
        let (blocks, evict) = self.draft.occupy(&fit, &kind.shape, occupant);
        self.draft.decisions.push(Decision::Start { job, blocks, evict });
        self.draft.reservations.retain(|reservation| reservation.job != job);
        self.started.insert(job);
        self.memory.turns.take(&kind.user);
        true
    }
}
