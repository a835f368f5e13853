//! One pass over a cluster: services, then reservations, then the line until a job has to wait, then backfill.

use std::collections::BTreeSet;

use slotwise_model::{BudgetPath, JobId, Timestamp};
use slotwise_state::{Decision, Standings};

use super::{
    Scene, Strategy,
    draft::Draft,
    layout::LastLayout,
    line::{Ask, Front, Line, Ticket},
    openings::{Chance, Openings},
    order::Turns,
    placement::{Fit, Request},
    queue::Queue,
    room::Room,
    scaling::{self, Need},
    site::Tenant,
    survey::Survey,
    yielding::Right,
};

/// A budget's debug jobs skip the line while they hold at most this part of the cluster. One always may.
const DEBUG_LANE_MAX: f64 = 0.25;
/// Past this much use for its share, a budget's debug lane narrows to its share, so the lane is no way round budgets.
const DEBUG_BURST_USE_MAX: f64 = 1.5;
/// A free job that has been preempted before leaves one GPU in this many idle. A busy cluster always has a short job
/// about to arrive, and the last idle GPU would change hands twice for each of them.
const SLACK_ONE_IN: u32 = 128;

pub struct Pass<'a> {
    pub draft: Draft<'a>,
    pub line: &'a Line,
    pub turns: &'a mut Turns,
    pub needs: Vec<Need>,
    pub room: Room,
    pub started: BTreeSet<JobId>,
    /// The first job in order that has to wait.
    pub head: Option<JobId>,
    /// For each budget, the GPUs of its debug jobs.
    debug_gpus: Vec<u32>,
    usable_gpus: u32,
}

impl<'a> Pass<'a> {
    pub fn new(scene: Scene<'a>, standings: Standings, survey: &'a Survey, turns: &'a mut Turns) -> Self {
        let draft = Draft::new(scene, survey.sites.clone(), standings);
        let mut debug_gpus = vec![0; draft.standings.rows().len()];
        for seat in draft.seats().filter(|seat| seat.tenant.terms.debug && seat.tenant.protected_until() > scene.now) {
            debug_gpus[seat.tenant.terms.budget] += seat.tenant.gpus;
        }
        let (usable_gpus, line) = (draft.usable_gpus(), &survey.line);
        let (needs, room, started) = Default::default();
        Self { draft, line, turns, needs, room, started, head: None, debug_gpus, usable_gpus }
    }

    pub fn run(&mut self, last_layout: &mut LastLayout) {
        self.needs = scaling::scale(&mut self.draft);
        if self.line.is_empty() {
            return;
        }
        self.room = Room::new(&self.draft, &self.needs);
        self.keep_reservations();
        let mut queue = Queue::new(self.draft.scene, self.line.fronts());
        self.serve_in_order(&mut queue);
        if self.draft.scene.strategy != Strategy::Fifo {
            self.reserve_for_overdue(queue.fronts());
            self.backfill(&queue, last_layout);
        }
    }

    /// Starts jobs until one has to wait, and gives that one a reservation.
    fn serve_in_order(&mut self, queue: &mut Queue<'a>) {
        // Set while lanes are being passed over, which can be hundreds in a row.
        let mut openings = None;
        while let Some((lane, Front { ask, ticket, .. })) = self.first(queue) {
            let is_reserved = self.draft.promise_to(ticket.job).is_some();
            let may_fit = openings.as_mut().is_none_or(|openings| self.chance(openings, ask, ticket) != Chance::None);
            if self.started.contains(&ticket.job) || (!is_reserved && may_fit && self.try_start(ask, ticket)) {
                queue.advance(lane);
                openings = None;
                continue;
            }
            // Skipping the line does not make a job its head, and nor is a job that waiting cannot help.
            let mut in_turn = || queue.first(&self.draft.standings, self.turns, |_| false).map(|(lane, _)| lane);
            if self.skips(ask) && in_turn() != Some(lane) {
                self.reserve_for_debug(ask, ticket);
            } else if is_reserved || (self.capping_budget(ticket.job).is_none() && self.reserve(ask, ticket)) {
                self.head = Some(ticket.job);
                return;
            }
            queue.remove(lane);
            let openings = openings.get_or_insert_with(|| Openings::of(&self.draft));
            self.chance(openings, ask, ticket);
            self.watch(openings);
        }
    }

    pub fn first(&self, queue: &mut Queue<'a>) -> Option<(usize, Front<'a>)> {
        queue.first(&self.draft.standings, self.turns, |ask| self.skips(ask))
    }

    /// The jobs of some lanes that wait with no reservation, in the order in which they would start if each could.
    pub fn in_order(
        &self,
        fronts: impl Iterator<Item = Front<'a>>,
        skips: impl Fn(&Ask) -> bool,
    ) -> impl Iterator<Item = (&'a Ask, Ticket)> {
        let mut queue = Queue::new(self.draft.scene, fronts);
        let (mut standings, mut turns) = (self.draft.standings.clone(), self.turns.clone());
        std::iter::from_fn(move || {
            loop {
                let (lane, Front { ask, ticket, .. }) = queue.first(&standings, &turns, &skips)?;
                queue.advance(lane);
                if !self.started.contains(&ticket.job) && self.draft.promise_to(ticket.job).is_none() {
                    let charged = if ask.terms.is_free() { 0 } else { ask.shape.total_gpus() };
                    standings.hold(ask.terms.budget, charged.into());
                    turns.take(&ask.user);
                    return Some((ask, ticket));
                }
            }
        })
    }

    pub fn chance(&self, openings: &mut Openings, ask: &Ask, ticket: Ticket) -> Chance {
        openings.chance(&self.draft.standings, ask, ticket, self.skips(ask))
    }

    /// Whether it is a debug job, with room in its budget's debug lane.
    pub fn skips(&self, ask: &Ask) -> bool {
        ask.terms.debug && {
            let (budget, standings) = (ask.terms.budget, &self.draft.standings);
            let may_burst = standings.use_over_share(budget) <= DEBUG_BURST_USE_MAX;
            let part = if may_burst { DEBUG_LANE_MAX } else { standings.rows()[budget].share.min(DEBUG_LANE_MAX) };
            let lane = part * f64::from(self.usable_gpus);
            self.debug_gpus[budget] == 0 || f64::from(self.debug_gpus[budget] + ask.shape.gpus) <= lane
        }
    }

    /// The loose GPUs that there must be for it to start, if that is more than it takes.
    pub fn slack_wanted(&self, ask: &Ask) -> u32 {
        let slack = self.usable_gpus / SLACK_ONE_IN;
        let defers = ask.terms.is_free() && ask.terms.requeued && ask.shape.nodes == 1 && slack > 0;
        if defers { ask.shape.gpus + slack } else { 0 }
    }

    /// Until when it would keep a service off its GPUs. A free job does not.
    pub fn lent_until(&self, ask: &Ask) -> Option<Timestamp> {
        (!ask.terms.is_free()).then(|| self.draft.scene.now + ask.lent_for())
    }

    pub fn capping_budget(&self, job: JobId) -> Option<&BudgetPath> {
        let state = self.draft.scene.state;
        state.capping_budget(&state.jobs()[&job], &self.started)
    }

    /// A search for the soonest fit. Set `now_within` for one that is clear now.
    pub fn request<'r>(&'r self, ask: &'r Ask, ticket: Ticket) -> Request<'r> {
        Request {
            shape: &ask.shape,
            right: Right::Job { ask, ticket, skips: self.skips(ask) },
            promise: self.draft.promise_to(ticket.job),
            firm_until: Some(self.draft.scene.now + ask.terms.firm()),
            is_free: ask.terms.is_free(),
            lead: ask.lent_for(),
            appetite: ask.shape.total_gpus(),
            clear_by: Timestamp::NEVER,
            now_within: None,
        }
    }

    pub fn try_start(&mut self, ask: &Ask, ticket: Ticket) -> bool {
        self.try_start_on(ask, ticket, |request, draft| request.best(draft))
    }

    /// Starts a job on the fit that `find` comes up with, if the rules let it start at all.
    pub fn try_start_on(
        &mut self,
        ask: &Ask,
        ticket: Ticket,
        find: impl FnOnce(Request, &Draft) -> Option<Fit>,
    ) -> bool {
        let (now, job) = (self.draft.scene.now, ticket.job);
        let (allowance, slack) = (self.room.allowance(now, self.lent_until(ask)), self.slack_wanted(ask));
        let loose = || self.draft.sites.iter().map(|site| site.loose().gpus.len()).sum::<u32>();
        if !allowance.might_cover(ask.shape.total_gpus()) || (slack > 0 && loose() < slack) {
            return false;
        }
        let fit = find(Request { now_within: Some(&allowance), ..self.request(ask, ticket) }, &self.draft);
        let Some(fit) = fit.filter(|_| self.capping_budget(job).is_none()) else { return false };
        drop(allowance);

        if !ask.terms.is_free() {
            self.room.take(fit.blocks(), now, ask.lent_for());
        }
        if ask.terms.debug {
            self.debug_gpus[ask.terms.budget] += ask.shape.gpus;
        }
        let tenant = Tenant::starting(ask, &self.draft.scene.state.jobs()[&job], now);
        let (blocks, evict) = self.draft.occupy(&fit, &ask.shape, tenant);
        self.draft.decisions.push(Decision::Start { job, blocks, evict });
        self.draft.promises.retain(|promise| promise.job != job);
        self.started.insert(job);
        self.turns.take(&ask.user);
        true
    }
}
