//! One pass over a cluster: services, then reservations, then the line until a job has to wait, then backfill.

use std::collections::BTreeSet;

use slotwise_model::{BudgetPath, JobId, Span, Timestamp};
use slotwise_state::{Decision, Standings};

use super::{
    Scene, Strategy,
    draft::Draft,
    layout::LastLayout,
    line::{Ask, Line, Ticket},
    openings::{Chance, Openings},
    order::{Front, Order, Turns},
    placement::{Fit, Request},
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
/// Standings drift as time passes. They are looked at again after this part of the youngest preemptible job's age.
const DRIFT_ONE_IN: i64 = 4;
const DRIFT_CHECKS: (Span, Span) = (Span::from_millis(50), Span::from_mins(10));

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
        let mut fronts = Front::all(self.line);
        self.serve_in_order(&mut fronts);
        if self.draft.scene.strategy != Strategy::Fifo {
            self.reserve_for_overdue(&fronts);
            self.backfill(fronts, last_layout);
        }
    }

    /// Starts jobs until one has to wait, and gives that one a reservation.
    fn serve_in_order(&mut self, fronts: &mut Vec<Front<'a>>) {
        while let Some(index) = self.order().first(fronts, |ask| self.skips(ask)) {
            let Front { ask, ticket, .. } = fronts[index];
            let is_reserved = self.draft.promise_to(ticket.job).is_some();
            if self.started.contains(&ticket.job) || (!is_reserved && self.try_start(ask, ticket)) {
                Front::advance(fronts, index);
                continue;
            }
            // Skipping the line does not make a job its head, and nor is a job that waiting cannot help.
            if self.skips(ask) && self.order().first(fronts, |_| false) != Some(index) {
                self.reserve_for_debug(ask, ticket);
                self.watch(&fronts.swap_remove(index));
            } else if is_reserved || (self.capping_budget(ticket.job).is_none() && self.reserve(ask, ticket)) {
                self.head = Some(ticket.job);
                return;
            } else {
                self.watch(&fronts.swap_remove(index));
            }
        }
    }

    /// Starts whatever else can start without delaying a reservation.
    fn backfill(&mut self, mut fronts: Vec<Front<'a>>, last_layout: &mut LastLayout) {
        let everyone = last_layout.is_stale(self.draft.scene.now).then(|| fronts.clone());
        let mut chances = self.keep_hopeful(&mut fronts);
        if let Some(everyone) = everyone.filter(|_| self.has_choice(&fronts)) {
            self.start_by_layout(everyone, last_layout);
        }
        while let Some(index) = self.order().first(&fronts, |ask| self.skips(ask)) {
            let Front { ask, ticket, .. } = fronts[index];
            let is_reserved = self.draft.promise_to(ticket.job).is_some();
            if self.started.contains(&ticket.job) || (!is_reserved && self.try_start(ask, ticket)) {
                Front::advance(&mut fronts, index);
                chances = self.keep_hopeful(&mut fronts);
                continue;
            }
            // What failed for want of room will fail for every job that needs the same for longer, with no more right.
            let lacked_room = !is_reserved && self.capping_budget(ticket.job).is_none();
            let is_alike = |other: &Ask| {
                let (ours, theirs) = (ask.terms, other.terms);
                other.shape == ask.shape
                    && theirs.is_free() == ours.is_free()
                    && theirs.firm() >= ours.firm()
                    && theirs.grace >= ours.grace
            };
            let hopeful = fronts.into_iter().zip(chances).filter(|(front, chance)| {
                front.ticket != ticket && !(lacked_room && *chance == Chance::Common && is_alike(front.ask))
            });
            (fronts, chances) = hopeful.unzip();
        }
    }

    /// Drops the jobs that clearly cannot start now, and asks to be woken when time alone could change that.
    fn keep_hopeful(&mut self, fronts: &mut Vec<Front<'a>>) -> Vec<Chance> {
        let (now, mut openings, mut chances) = (self.draft.scene.now, Openings::of(&self.draft), Vec::new());
        fronts.retain(|&Front { ask, ticket, .. }| {
            let chance = openings.chance(ask, self.right(ask, ticket));
            let is_hopeful = chance != Chance::None
                && openings.loose_gpus() >= self.slack_wanted(ask)
                && self.room.allowance(now, self.lent_until(ask)).might_cover(ask.shape.total_gpus());
            chances.extend(is_hopeful.then_some(chance));
            is_hopeful
        });
        let drifts = !self.draft.scene.state.budgets().is_empty();
        let drift_at = openings.youngest_exposed().filter(|_| drifts).map(|since| {
            now + Span::from_millis(now.since(since).as_millis() / DRIFT_ONE_IN).clamp(DRIFT_CHECKS.0, DRIFT_CHECKS.1)
        });
        for at in [Some(openings.widen_at), drift_at].into_iter().flatten() {
            self.draft.wake(at);
        }
        chances
    }

    /// Asks to be woken when a job that is passed over could preempt more.
    fn watch(&mut self, front: &Front<'a>) {
        self.keep_hopeful(&mut vec![front.clone()]);
    }

    /// Whether several kinds of funded job compete for idle GPUs.
    fn has_choice(&self, hopeful: &[Front]) -> bool {
        let idle: u32 = self.draft.sites.iter().map(|site| site.idle.len()).sum();
        let competes =
            |front: &&Front| !front.ask.terms.is_free() && (1..=idle).contains(&front.ask.shape.total_gpus());
        self.draft.scene.strategy == Strategy::Horizon && idle > 1 && hopeful.iter().filter(competes).count() > 1
    }

    pub fn order(&self) -> Order<'_> {
        Order { scene: self.draft.scene, ranks: self.draft.standings.ranks(), turns: self.turns }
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

    pub fn right<'r>(&self, ask: &'r Ask, ticket: Ticket) -> Right<'r> {
        Right::Job { ask, ticket, skips: self.skips(ask) }
    }

    /// The loose GPUs that there must be for it to start, if that is more than it takes.
    fn slack_wanted(&self, ask: &Ask) -> u32 {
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
            right: self.right(ask, ticket),
            promise: self.draft.promise_to(ticket.job),
            firm_until: Some(self.draft.scene.now + ask.terms.firm()),
            is_free: ask.terms.is_free(),
            lead: ask.lent_for(),
            appetite: ask.shape.total_gpus(),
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
