//! The cluster as it will be once the decisions made so far have been committed.

use std::{collections::BTreeMap, sync::Arc};

use slotwise_model::{AttemptId, GpuSet, JobId, Resources, Shape, Timestamp};
use slotwise_state::{Block, Decision, Standings};

use super::{
    Scene,
    placement::Fit,
    site::{Phase, Seat, Site, Tenant},
    vacancies::Vacancies,
};

/// Indexing the sites costs a few scans of them. It pays from this many decisions on, among this many sites.
const INDEXED_DECISIONS_MIN: usize = 4;
const INDEXED_SITES_MIN: usize = 32;

pub struct Draft<'a> {
    pub scene: Scene<'a>,
    pub sites: Vec<Arc<Site>>,
    pub standings: Standings,
    /// Added to only by [`Self::promise`].
    pub promises: Vec<Promise>,
    pub vacancies: Option<Vacancies>,
    pub decisions: Vec<Decision>,
    pub wake_at: Timestamp,
}

/// A reservation in this cluster.
#[derive(Debug, Clone, PartialEq)]
pub struct Promise {
    pub job: JobId,
    /// By ascending site.
    pub blocks: Vec<(usize, Resources)>,
    pub at: Timestamp,
    pub incumbents: Vec<AttemptId>,
    /// A promise to a free job binds only other free jobs.
    pub is_free: bool,
}

impl Promise {
    pub fn on(&self, site: usize) -> Option<Resources> {
        self.blocks.binary_search_by_key(&site, |&(site, _)| site).ok().map(|index| self.blocks[index].1)
    }
}

impl<'a> Draft<'a> {
    pub fn new(scene: Scene<'a>, sites: Vec<Arc<Site>>, mut standings: Standings) -> Self {
        // The ledger knows only what is held. What is on its way in or out counts as if it had arrived.
        for site in sites.iter().filter(|_| !scene.state.budgets().is_empty()) {
            for seat in &site.seats {
                match seat.phase {
                    Phase::Claimed => charge(&mut standings, site, seat, 1.0),
                    Phase::Leaving { .. } if scene.state.running().contains(&seat.tenant.job()) => {
                        charge(&mut standings, site, seat, -1.0);
                    }
                    Phase::Running | Phase::Leaving { .. } => {}
                }
            }
        }
        let (promises, decisions) = Default::default();
        Self { scene, sites, standings, promises, vacancies: None, decisions, wake_at: Timestamp::NEVER }
    }

    pub fn seats(&self) -> impl Iterator<Item = &Seat> {
        self.sites.iter().flat_map(|site| &site.seats)
    }

    pub fn usable_gpus(&self) -> u32 {
        self.sites.iter().map(|site| site.usable.gpus.len()).sum()
    }

    pub fn promise_to(&self, job: JobId) -> Option<&Promise> {
        self.promises.iter().find(|promise| promise.job == job)
    }

    /// Replaces any earlier one to the same job.
    pub fn promise(&mut self, promise: Promise) {
        let blocks = promise.blocks.clone();
        match self.promises.iter_mut().find(|old| old.job == promise.job) {
            Some(old) => *old = promise,
            None => self.promises.push(promise),
        }
        blocks.into_iter().for_each(|(site, _)| self.refile(site));
    }

    pub fn block(&self, site: usize, gpus: GpuSet) -> Block {
        Block { node: self.sites[site].node.name.clone(), gpus }
    }

    /// Asks for another pass at `at`, if that is still to come.
    pub fn wake(&mut self, at: Timestamp) {
        if at > self.scene.now {
            self.wake_at = self.wake_at.min(at);
        }
    }

    /// Seats `tenant` on a fit that is clear now, and has its victims leave. Returns the blocks and the victims.
    pub fn occupy(&mut self, fit: &Fit, shape: &Shape, tenant: Tenant) -> (Vec<Block>, Vec<AttemptId>) {
        let victims = fit.spots.iter().flat_map(|spot| spot.victims.iter().map(|&victim| (victim, spot.site)));
        let victims: BTreeMap<_, _> = victims.collect();
        victims.iter().for_each(|(&victim, &site)| self.dismiss(victim, site));
        for spot in &fit.spots {
            let site = Arc::make_mut(&mut self.sites[spot.site]);
            let seat = Seat { resources: site.node.spec.allot(shape, spot.gpus), tenant, phase: Phase::Claimed };
            site.seat(seat);
            charge(&mut self.standings, site, &seat, 1.0);
            self.refile(spot.site);
        }
        if self.decisions.len() >= INDEXED_DECISIONS_MIN && self.sites.len() >= INDEXED_SITES_MIN {
            self.vacancies.get_or_insert_with(|| Vacancies::new(&self.sites, &self.promises));
        }
        (fit.spots.iter().map(|spot| self.block(spot.site, spot.gpus)).collect(), victims.into_keys().collect())
    }

    /// Marks every seat of an attempt as leaving. One of them is on `seen_on`.
    pub fn dismiss(&mut self, attempt: AttemptId, seen_on: usize) {
        let is_its = |seat: &Seat| seat.tenant.attempt == attempt;
        let is_gang = self.sites[seen_on].seats.iter().any(|seat| is_its(seat) && seat.tenant.nodes > 1);
        for index in if is_gang { 0..self.sites.len() } else { seen_on..seen_on + 1 } {
            if let Some(place) = self.sites[index].seats.iter().position(is_its) {
                let site = Arc::make_mut(&mut self.sites[index]);
                site.unseat(place, self.scene.now);
                charge(&mut self.standings, site, &site.seats[place], -1.0);
                self.refile(index);
            }
        }
    }

    fn refile(&mut self, site: usize) {
        if let Some(vacancies) = &mut self.vacancies {
            vacancies.refile(site, &self.sites[site], &self.promises);
        }
    }
}

fn charge(standings: &mut Standings, site: &Site, seat: &Seat, sign: f64) {
    if !seat.tenant.terms.is_free() {
        standings.hold(seat.tenant.terms.budget, sign * site.weight * f64::from(seat.resources.gpus.len()));
    }
}
