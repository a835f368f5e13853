//! A quick count of the GPUs that each waiting job could have now, which spares most of them a search.

use std::collections::BTreeMap;

use slotwise_model::{GpuSet, Priority, Span, Timestamp};
use slotwise_state::Standings;
use smallvec::SmallVec;

use super::{
    draft::Draft,
    line::{Ask, Ticket},
    site::{Phase, Tenant},
    yielding::{budget_yields, gives_way},
};

/// It holds until the next start.
pub struct Openings {
    now: Timestamp,
    /// GPUs that are idle or being left, which any job may have.
    loose: Supply,
    /// Those and the free jobs', which any funded job may have.
    unfunded: Supply,
    /// Funded jobs that are past their protection, by ascending site.
    exposed: Vec<Exposed>,
    /// For each budget, once needed: those of them that its ordinary jobs might preempt.
    within_reach: Vec<Option<Vec<usize>>>,
    /// Thousands of lanes share a few answers, each of which costs a walk of the exposed jobs.
    answers: BTreeMap<Asker, SmallVec<[Answer; 2]>>,
    /// When the youngest of the exposed jobs started.
    pub youngest_exposed: Option<Timestamp>,
    /// The next moment at which a job that was asked about may preempt one more of them.
    pub widen_at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Chance {
    None,
    /// It can preempt no funded job, so it fits only where any other of its kind would.
    Common,
    Own,
}

#[derive(Clone, Copy, Default)]
struct Supply {
    gpus: u32,
    largest_block: u32,
}

struct Exposed {
    site: usize,
    gpus: GpuSet,
    /// Of its site.
    unfunded: GpuSet,
    tenant: Tenant,
}

/// All that decides who gives way to a funded job, but for how long it has waited.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Asker {
    budget: usize,
    priority: Priority,
    nodes: u32,
    gpus: u32,
    /// Of a debug job that skips the line.
    firm: Option<Span>,
}

/// For a job that has waited at least `from`, and less than `until`.
struct Answer {
    chance: Chance,
    from: Span,
    until: Span,
}

impl Supply {
    /// `gained` are a part of `all`, which are on one site.
    fn add(&mut self, gained: GpuSet, all: GpuSet) {
        if !gained.is_empty() {
            self.gpus += gained.len();
            self.largest_block = self.largest_block.max(all.largest_block());
        }
    }

    fn offers(self, chance: Chance, ask: &Ask) -> Chance {
        if self.gpus >= ask.shape.total_gpus() && self.largest_block >= ask.shape.gpus { chance } else { Chance::None }
    }
}

impl Openings {
    pub fn of(draft: &Draft) -> Self {
        let (mut loose, mut unfunded, mut exposed) = (Supply::default(), Supply::default(), Vec::new());
        let (now, mut widen_at) = (draft.scene.now, Timestamp::NEVER);
        for (index, site) in draft.sites.iter().enumerate() {
            let (mut unheld, mut free, first) = (site.usable.gpus, GpuSet::EMPTY, exposed.len());
            for seat in site.staying() {
                let (tenant, gpus) = (&seat.tenant, seat.resources.gpus & site.usable.gpus);
                unheld = unheld - gpus;
                match tenant.protected_until() {
                    _ if seat.phase == Phase::Claimed => {}
                    until if until > now => widen_at = widen_at.min(until),
                    _ if tenant.terms.is_free() => free = free | gpus,
                    _ => exposed.push(Exposed { site: index, gpus, unfunded: GpuSet::EMPTY, tenant: *tenant }),
                }
            }
            loose.add(unheld, unheld);
            unfunded.add(unheld | free, unheld | free);
            exposed[first..].iter_mut().for_each(|exposed| exposed.unfunded = unheld | free);
        }
        let youngest_exposed = exposed.iter().map(|exposed| exposed.tenant.since).max();
        let (within_reach, answers) = (vec![None; draft.standings.rows().len()], BTreeMap::new());
        Self { now, loose, unfunded, exposed, within_reach, answers, youngest_exposed, widen_at }
    }

    pub fn loose_gpus(&self) -> u32 {
        self.loose.gpus
    }

    /// A job with no chance, and no reservation, fits nowhere now.
    pub fn chance(&mut self, standings: &Standings, ask: &Ask, ticket: Ticket, skips: bool) -> Chance {
        if ask.terms.is_free() {
            return self.loose.offers(Chance::Common, ask);
        } else if self.exposed.is_empty() {
            return self.unfunded.offers(Chance::Common, ask);
        }
        let (budget, priority, firm) = (ask.terms.budget, ask.terms.priority, skips.then(|| ask.terms.firm()));
        let asker = Asker { budget, priority, nodes: ask.shape.nodes, gpus: ask.shape.gpus, firm };
        // An answer that runs out before `widen_at` may bring that forward, so it has to be worked out again.
        let holds =
            |answer: &&Answer| ticket.since + answer.from <= self.now && ticket.since + answer.until >= self.widen_at;
        if let Some(answer) = self.answers.get(&asker).and_then(|answers| answers.iter().find(holds)) {
            return answer.chance;
        }
        let answer @ Answer { chance, .. } = self.answer(standings, ask, ticket, skips);
        self.answers.entry(asker).or_default().push(answer);
        chance
    }

    fn answer(&mut self, standings: &Standings, ask: &Ask, ticket: Ticket, skips: bool) -> Answer {
        let (budget, exposed) = (ask.terms.budget, &self.exposed);
        let mut known: SmallVec<[_; 32]> = SmallVec::from_elem(None, standings.rows().len());
        let mut yields = |other: usize| *known[other].get_or_insert_with(|| budget_yields(standings, other, budget));
        let within_reach = if skips {
            &Vec::from_iter(0..exposed.len())
        } else {
            &*self.within_reach[budget].get_or_insert_with(|| {
                let budgets = exposed.iter().map(|exposed| exposed.tenant.terms.budget).enumerate();
                budgets.filter(|&(_, other)| other == budget || yields(other)).map(|(index, _)| index).collect()
            })
        };

        let (mut supply, mut chance, mut from, mut until) = (self.unfunded, Chance::Common, Span::ZERO, Span::FOREVER);
        for neighbours in within_reach.chunk_by(|&a, &b| exposed[a].site == exposed[b].site) {
            let mut gained = GpuSet::EMPTY;
            for Exposed { tenant, gpus, .. } in neighbours.iter().map(|&index| &exposed[index]) {
                let (wait, earliest) = gives_way(tenant, ask, skips, |other| !skips || yields(other));
                if ticket.since + wait <= self.now {
                    from = from.max(wait)
                } else {
                    until = until.min(wait)
                }
                match (ticket.since + wait).max(earliest) {
                    at if at > self.now => self.widen_at = self.widen_at.min(at),
                    _ => (gained, chance) = (gained | *gpus, Chance::Own),
                }
            }
            supply.add(gained, gained | exposed[neighbours[0]].unfunded);
        }
        Answer { chance: supply.offers(chance, ask), from, until }
    }
}
