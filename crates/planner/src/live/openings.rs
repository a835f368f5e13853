//! A quick count of the GPUs that each waiting job could have now, which spares most of them a search.

use slotwise_model::{GpuSet, Timestamp};

use super::{
    draft::Draft,
    line::Ask,
    site::{Phase, Tenant},
    yielding::{Right, budget_yields},
};

pub struct Openings<'a> {
    draft: &'a Draft<'a>,
    /// GPUs that are idle or being left, which any job may have.
    loose: Supply,
    /// Those and the free jobs', which any funded job may have.
    unfunded: Supply,
    /// Funded jobs that are past their protection, by ascending site.
    exposed: Vec<Exposed<'a>>,
    /// For each budget, once needed: those of them that its ordinary jobs might preempt.
    within_reach: Vec<Option<Vec<Exposed<'a>>>>,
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

#[derive(Default)]
struct Supply {
    by_site: Vec<GpuSet>,
    gpus: u32,
    largest_block: u32,
}

#[derive(Clone, Copy)]
struct Exposed<'a> {
    site: usize,
    gpus: GpuSet,
    tenant: &'a Tenant,
}

impl Supply {
    fn push(&mut self, gpus: GpuSet) {
        self.by_site.push(gpus);
        self.gpus += gpus.len();
        self.largest_block = self.largest_block.max(gpus.largest_block());
    }
}

impl<'a> Openings<'a> {
    pub fn of(draft: &'a Draft<'a>) -> Self {
        let (mut loose, mut unfunded, mut exposed) = (Supply::default(), Supply::default(), Vec::new());
        let mut widen_at = Timestamp::NEVER;
        for (index, site) in draft.sites.iter().enumerate() {
            let (mut unheld, mut free) = (site.usable.gpus, GpuSet::EMPTY);
            for seat in site.staying() {
                let (tenant, gpus) = (&seat.tenant, seat.resources.gpus & site.usable.gpus);
                unheld = unheld - gpus;
                match tenant.protected_until() {
                    _ if seat.phase == Phase::Claimed => {}
                    until if until > draft.scene.now => widen_at = widen_at.min(until),
                    _ if tenant.terms.is_free() => free = free | gpus,
                    _ => exposed.push(Exposed { site: index, gpus, tenant }),
                }
            }
            loose.push(unheld);
            unfunded.push(unheld | free);
        }
        Self { draft, loose, unfunded, exposed, within_reach: vec![None; draft.standings.rows().len()], widen_at }
    }

    pub fn loose_gpus(&self) -> u32 {
        self.loose.gpus
    }

    /// When the youngest funded job that is past its protection started.
    pub fn youngest_exposed(&self) -> Option<Timestamp> {
        self.exposed.iter().map(|exposed| exposed.tenant.since).max()
    }

    pub fn chance(&mut self, ask: &Ask, right: Right) -> Chance {
        let suffices = |gpus, largest_block| gpus >= ask.shape.total_gpus() && largest_block >= ask.shape.gpus;
        if ask.terms.is_free() {
            return if suffices(self.loose.gpus, self.loose.largest_block) { Chance::Common } else { Chance::None };
        }
        let (standings, budget) = (&self.draft.standings, ask.terms.budget);
        let skips = matches!(right, Right::Job { skips: true, .. });
        let within_reach = if skips {
            &self.exposed
        } else {
            &*self.within_reach[budget].get_or_insert_with(|| {
                let mut yields = vec![None; standings.rows().len()];
                let mut reaches = |other: usize| {
                    other == budget || *yields[other].get_or_insert_with(|| budget_yields(standings, other, budget))
                };
                self.exposed.iter().copied().filter(|exposed| reaches(exposed.tenant.terms.budget)).collect()
            })
        };

        let (mut gpus, mut largest_block, mut chance) =
            (self.unfunded.gpus, self.unfunded.largest_block, Chance::Common);
        for neighbours in within_reach.chunk_by(|a, b| a.site == b.site) {
            let mut gained = GpuSet::EMPTY;
            for exposed in neighbours {
                match right.preempts_at(exposed.tenant, |other| !skips || budget_yields(standings, other, budget)) {
                    at if at > self.draft.scene.now => self.widen_at = self.widen_at.min(at),
                    _ => (gained, chance) = (gained | exposed.gpus, Chance::Own),
                }
            }
            if !gained.is_empty() {
                gpus += gained.len();
                largest_block = largest_block.max((self.unfunded.by_site[neighbours[0].site] | gained).largest_block());
            }
        }
        if suffices(gpus, largest_block) { chance } else { Chance::None }
    }
}
