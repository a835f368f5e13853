//! A quick count of the GPUs that each waiting job could have now, which spares most of them a search.

use std::collections::BTreeMap;

use slotwise_model::{GpuSet, GpuType, Priority, Span, Timestamp};
use smallvec::SmallVec;

use crate::{
    cluster::{
        draft::Draft,
        host::{Occupant, Phase},
        hosts::Summary,
    },
    order::{
        groups::QueueEntry,
        preemption::{BudgetLead, Contest, MOVE_AFTER, MOVE_ONE_IN, gives_way},
        terms::JobKind,
    },
};

/// It holds until the next start.
pub struct Openings {
    now: Timestamp,
    by_type: Vec<OfType>,
    loose_gpus: u32,
    /// Funded jobs that are past their protection, by ascending host.
    exposed: Vec<Exposed>,
    /// For each budget, the points for brevity of its exposed jobs, each with its index there. The fewest come first.
    by_budget: Vec<Vec<(i8, usize)>>,
    /// Thousands of groups share a few answers, each of which costs a walk of the exposed jobs.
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

/// What is open on the hosts with one type of GPU.
struct OfType {
    gpu_type: Option<GpuType>,
    /// GPUs that are idle or being left, which any job may have.
    loose: Supply,
    /// Those and the free jobs', which any funded job may have.
    unfunded: Supply,
}

/// For each of [`Openings::by_type`], whether a job can use it.
type Suited = SmallVec<[bool; 8]>;

#[derive(Clone, Copy, Default)]
struct Supply {
    gpus: u32,
    largest_block: u32,
}

struct Exposed {
    host: usize,
    gpus: GpuSet,
    /// These two are of its host.
    unfunded: GpuSet,
    of_type: usize,
    occupant: Occupant,
}

/// All that decides who gives way to a funded job, but for how long it has waited.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Asker {
    budget: usize,
    priority: Priority,
    brevity: i8,
    nodes: u32,
    gpus: u32,
    suited: Suited,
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
    /// `gained` are a part of `all`, which are on one host.
    fn add(&mut self, gained: GpuSet, all: GpuSet) {
        if !gained.is_empty() {
            self.gpus += gained.len();
            self.largest_block = self.largest_block.max(all.largest_block());
        }
    }

    fn offers(self, chance: Chance, kind: &JobKind) -> Chance {
        if self.gpus >= kind.shape.total_gpus() && self.largest_block >= kind.shape.gpus {
            chance
        } else {
            Chance::None
        }
    }
}

impl Openings {
    pub fn of(draft: &Draft) -> Self {
        let (mut by_type, mut exposed) = (Vec::<OfType>::new(), Vec::new());
        let (now, mut widen_at) = (draft.inputs.now, Timestamp::NEVER);
        let mut next_exposure = Timestamp::NEVER;
        let has_openings = |part: &Summary| {
            if part.exposed_at > now {
                next_exposure = next_exposure.min(part.exposed_at);
            }
            part.loose_gpus > 0 || part.exposed_at <= now
        };
        for (index, host) in draft.hosts.select(has_openings) {
            let gpu_type = &host.node.spec.gpu_type;
            let of_type = by_type.iter().position(|known| known.gpu_type == *gpu_type).unwrap_or_else(|| {
                by_type.push(OfType {
                    gpu_type: gpu_type.clone(),
                    loose: Supply::default(),
                    unfunded: Supply::default(),
                });
                by_type.len() - 1
            });
            let (mut unheld, mut free, first) = (host.usable.gpus, GpuSet::EMPTY, exposed.len());
            for allocation in host.staying() {
                let (occupant, gpus) = (&allocation.occupant, allocation.resources.gpus & host.usable.gpus);
                unheld = unheld - gpus;
                match occupant.protected_until() {
                    _ if allocation.phase == Phase::Claimed => {}
                    until if until > now => widen_at = widen_at.min(until),
                    _ if occupant.terms.is_free() => free = free | gpus,
                    _ => exposed.push(Exposed {
                        host: index,
                        gpus,
                        unfunded: GpuSet::EMPTY,
                        of_type,
                        occupant: *occupant,
                    }),
                }
            }
            by_type[of_type].loose.add(unheld, unheld);
            by_type[of_type].unfunded.add(unheld | free, unheld | free);
            exposed[first..].iter_mut().for_each(|exposed| exposed.unfunded = unheld | free);
        }
        let youngest_exposed = exposed.iter().map(|exposed| exposed.occupant.since).max();
        let (mut by_budget, answers) = (vec![Vec::new(); draft.standings.rows().len()], BTreeMap::new());
        for (index, Exposed { occupant, .. }) in exposed.iter().enumerate() {
            by_budget[occupant.terms.budget].push((occupant.terms.brevity, index));
        }
        by_budget.iter_mut().for_each(|jobs| jobs.sort_unstable());
        let loose_gpus = draft.hosts.summary().loose_gpus;
        Self {
            now,
            by_type,
            loose_gpus,
            exposed,
            by_budget,
            answers,
            youngest_exposed,
            widen_at: widen_at.min(next_exposure),
        }
    }

    fn supply(&self, suited: &Suited, part: fn(&OfType) -> Supply) -> Supply {
        let parts = self.by_type.iter().zip(suited).filter(|&(_, &is_suited)| is_suited).map(|(it, _)| part(it));
        parts.fold(Supply::default(), |sum, part| Supply {
            gpus: sum.gpus + part.gpus,
            largest_block: sum.largest_block.max(part.largest_block),
        })
    }

    /// A job with no chance, and no reservation, fits nowhere now.
    pub fn chance(&mut self, draft: &Draft, kind: &JobKind, entry: QueueEntry, skips: bool) -> Chance {
        let suited = self.by_type.iter().map(|it| kind.shape.takes_type(it.gpu_type.as_ref())).collect();
        if kind.terms.is_free() {
            // It can move other free jobs out of its way.
            let moves_at = if self.might_move_others(kind) { entry.since + MOVE_AFTER } else { Timestamp::NEVER };
            if moves_at <= self.now {
                return self.supply(&suited, |it| it.unfunded).offers(Chance::Own, kind);
            }
            self.widen_at = self.widen_at.min(moves_at);
            return self.supply(&suited, |it| it.loose).offers(Chance::Common, kind);
        } else if self.exposed.is_empty() {
            return self.supply(&suited, |it| it.unfunded).offers(Chance::Common, kind);
        }
        let (budget, priority, firm) = (kind.terms.budget, kind.terms.priority, skips.then(|| kind.terms.firm()));
        let asker = Asker {
            budget,
            priority,
            brevity: kind.terms.brevity,
            nodes: kind.shape.nodes,
            gpus: kind.shape.gpus,
            suited,
            firm,
        };
        // An answer that runs out before `widen_at` may bring that forward, so it has to be worked out again.
        let holds =
            |answer: &&Answer| entry.since + answer.from <= self.now && entry.since + answer.until >= self.widen_at;
        if let Some(answer) = self.answers.get(&asker).and_then(|answers| answers.iter().find(holds)) {
            return answer.chance;
        }
        let answer @ Answer { chance, .. } = self.answer(draft, kind, &asker.suited, entry, skips);
        self.answers.entry(asker).or_default().push(answer);
        chance
    }

    /// Whether it is wide enough to move jobs out of its way, and enough GPUs of any type are loose for them.
    fn might_move_others(&self, kind: &JobKind) -> bool {
        kind.shape.gpus >= MOVE_ONE_IN && self.loose_gpus >= kind.shape.total_gpus()
    }

    fn answer(&mut self, draft: &Draft, kind: &JobKind, suited: &Suited, entry: QueueEntry, skips: bool) -> Answer {
        let lead_over = |theirs| BudgetLead::of(kind, theirs, &draft.standings, &draft.arrears);
        let may_move = self.might_move_others(kind);
        // Of other budgets, only points can decide, and they rule out most jobs unseen.
        let mut within_reach = Vec::new();
        for (theirs, jobs) in self.by_budget.iter().enumerate().filter(|(_, jobs)| !jobs.is_empty()) {
            let (lead, has_other_rights) = (lead_over(theirs), skips || may_move || theirs == kind.terms.budget);
            let reach = jobs.partition_point(|&(brevity, _)| has_other_rights || lead.might_outweigh(kind, brevity));
            let usable = jobs[..reach].iter().filter(|&&(_, index)| suited[self.exposed[index].of_type]);
            within_reach.extend(usable.map(|&(_, index)| (index, lead)));
        }
        within_reach.sort_unstable_by_key(|&(index, _)| index);

        let mut supply = self.supply(suited, |it| it.unfunded);
        let (mut chance, mut from, mut until) = (Chance::Common, Span::ZERO, Span::FOREVER);
        for neighbours in within_reach.chunk_by(|a, b| self.exposed[a.0].host == self.exposed[b.0].host) {
            let Exposed { host, unfunded, .. } = self.exposed[neighbours[0].0];
            let (mut gained, has_room_to_move) = (GpuSet::EMPTY, may_move && draft.has_room_to_move(&kind.shape, host));
            for &(index, budget_lead) in neighbours {
                let Exposed { occupant, gpus, .. } = &self.exposed[index];
                let (wait, earliest) = gives_way(
                    occupant,
                    kind,
                    skips,
                    Contest { budget_lead, has_room_to_move, is_scarce: draft.is_scarce() },
                );
                if entry.since + wait <= self.now {
                    from = from.max(wait)
                } else {
                    until = until.min(wait)
                }
                match (entry.since + wait).max(earliest) {
                    at if at > self.now => self.widen_at = self.widen_at.min(at),
                    _ => (gained, chance) = (gained | *gpus, Chance::Own),
                }
            }
            supply.add(gained, gained | unfunded);
        }
        Answer { chance: supply.offers(chance, kind), from, until }
    }
}
