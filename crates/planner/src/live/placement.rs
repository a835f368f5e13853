//! Where a job or a replica fits soonest, at the least loss, leaving the largest blocks whole.

use std::{cmp::Reverse, collections::BTreeMap};

use slotwise_model::{AttemptId, GpuSet, Resources, Shape, Span, Timestamp};
use smallvec::SmallVec;

use super::{
    draft::{Draft, Promise},
    room::Allowance,
    site::{Phase, Seat, Site},
    yielding::{Loss, Right, budget_yields},
};

/// One search for room.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub shape: &'a Shape,
    pub right: Right<'a>,
    /// Its own reservation.
    pub promise: Option<&'a Promise>,
    /// Until when it would keep others off, if it started now. Unset, other jobs' reservations do not bind it.
    pub firm_until: Option<Timestamp>,
    pub is_free: bool,
    /// The GPUs wanted in all, by it and by others like it that follow at once.
    pub appetite: u32,
    /// Set to look only for what is clear now, within what the services can spare.
    pub now_within: Option<&'a Allowance<'a>>,
}

/// A block on each of a shape's nodes.
#[derive(Debug, Clone)]
pub struct Fit {
    /// By ascending site.
    pub spots: Vec<Spot>,
}

#[derive(Debug, Clone)]
pub struct Spot {
    pub site: usize,
    pub gpus: GpuSet,
    pub victims: SmallVec<[AttemptId; 2]>,
    price: Price,
    waste: Waste,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Price {
    /// When everything in the way has ended, or can be told to stop.
    clear_at: Timestamp,
    /// Tenants in the way that have no known end.
    endless: u32,
    /// Whether it takes GPUs from a reservation that does not bind it.
    intrudes: bool,
    loss: Loss,
    /// Set where all that is in the way is one rank of a gang.
    sole_gang: Option<AttemptId>,
}

/// What a choice among equally cheap blocks costs later jobs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Waste {
    /// A gap before a reservation is of use to few jobs, so one that fits in it should take it.
    leaves_gap: bool,
    /// Replicas stay with replicas and narrow jobs with narrow jobs, which leaves other nodes to come free whole.
    company: Reverse<u32>,
    misaligned: bool,
    /// The largest aligned run of idle GPUs that it breaks up.
    splits: u32,
    /// Jobs fill the cluster from one end, and services from the other.
    position: i64,
}

impl Fit {
    pub fn clear_at(&self) -> Timestamp {
        self.spots.iter().map(|spot| spot.price.clear_at).max().unwrap_or(Timestamp::NEVER)
    }

    pub fn endless(&self) -> u32 {
        self.spots.iter().map(|spot| spot.price.endless).sum()
    }

    pub fn blocks(&self) -> impl Iterator<Item = (usize, GpuSet)> + Clone {
        self.spots.iter().map(|spot| (spot.site, spot.gpus))
    }

    fn loss(&self) -> Loss {
        self.spots.iter().fold(Loss::default(), |mut sum, spot| {
            sum += spot.price.loss;
            sum
        })
    }
}

impl Request<'_> {
    pub fn best(&self, draft: &Draft) -> Option<Fit> {
        let mut finder = Finder::new(self, draft);
        let spots = (0..draft.sites.len()).filter_map(|site| finder.best_on(site, None));
        let fit = if self.shape.nodes == 1 {
            Fit { spots: vec![spots.min_by_key(Spot::rank)?] }
        } else {
            let mut by_type: BTreeMap<_, Vec<Spot>> = BTreeMap::new();
            for spot in spots {
                let gpu_type = draft.sites[spot.site].node.spec.gpu_type.as_ref();
                by_type.entry(gpu_type.filter(|_| self.shape.gpus > 0)).or_default().push(spot);
            }
            let gangs = by_type.into_values().filter_map(|spots| gang(draft, spots, self.shape.nodes as usize));
            gangs.filter(|fit| self.allows(draft, fit)).min_by_key(|fit| (fit.clear_at(), fit.endless(), fit.loss()))?
        };
        Some(fit)
    }

    /// Prices blocks that were chosen before.
    pub fn on(&self, draft: &Draft, blocks: impl Iterator<Item = (usize, GpuSet)>) -> Option<Fit> {
        let mut finder = Finder::new(self, draft);
        let spots = blocks.map(|(site, gpus)| finder.best_on(site, Some(gpus))).collect::<Option<_>>()?;
        Some(Fit { spots }).filter(|fit| self.allows(draft, fit))
    }

    fn allows(&self, draft: &Draft, fit: &Fit) -> bool {
        self.now_within.is_none_or(|allowance| allowance.covers(draft, fit.blocks()))
    }
}

impl Spot {
    fn rank(&self) -> (Price, Waste) {
        (self.price, self.waste)
    }
}

/// The cheapest `nodes` of the spots that are clear soonest, in as few racks as that leaves a choice of.
fn gang(draft: &Draft, mut spots: Vec<Spot>, nodes: usize) -> Option<Fit> {
    spots.sort_by_key(|spot| spot.price.clear_at);
    let clear_at = spots.get(nodes - 1)?.price.clear_at;
    spots.retain(|spot| spot.price.clear_at <= clear_at);
    spots.sort_by_key(|spot| Price { clear_at, ..spot.price });
    // A gang that has to go for one node frees its others for nothing.
    let going = spots[nodes - 1].price.sole_gang;
    let cost =
        |spot: &Spot| (going.is_none() || spot.price.sole_gang != going).then_some(Price { clear_at, ..spot.price });
    spots.sort_by_key(|spot| (cost(spot), spot.waste));
    let dearest = cost(&spots[nodes - 1]);

    let rack = |spot: &Spot| &draft.sites[spot.site].node.spec.rack;
    let (mut chosen, mut racks) = (Vec::new(), BTreeMap::<_, Vec<Spot>>::new());
    for spot in spots.into_iter().take_while(|spot| cost(spot) <= dearest) {
        if cost(&spot) < dearest { chosen.push(spot) } else { racks.entry(rack(&spot)).or_default().push(spot) }
    }
    while chosen.len() < nodes {
        // A rack that is used already; else the smallest that holds the rest; else the largest.
        let missing = nodes - chosen.len();
        let is_new = |name| chosen.iter().all(|spot| rack(spot) != name);
        let (&name, _) = racks
            .iter()
            .min_by_key(|&(&name, spots)| (is_new(name), spots.len() < missing, spots.len().abs_diff(missing)))?;
        chosen.extend(racks.remove(name)?.into_iter().take(missing));
    }
    chosen.sort_by_key(|spot| spot.site);
    Some(Fit { spots: chosen })
}

struct Finder<'a> {
    request: &'a Request<'a>,
    draft: &'a Draft<'a>,
    /// Whether each budget gives way to the asker's, once that has been needed.
    yields: Vec<Option<bool>>,
    /// The seats of the site in hand that can be out of the way in time, each with when.
    movable: Vec<(&'a Seat, Timestamp)>,
}

impl<'a> Finder<'a> {
    fn new(request: &'a Request<'a>, draft: &'a Draft<'a>) -> Self {
        Self { request, draft, yields: vec![None; draft.standings.rows().len()], movable: Vec::new() }
    }

    /// The best block on a site, or the price of `only`.
    fn best_on(&mut self, index: usize, only: Option<GpuSet>) -> Option<Spot> {
        let (request, site, now) = (self.request, &*self.draft.sites[index], self.draft.scene.now);
        let size = request.shape.gpus;
        let own = request.promise.and_then(|promise| Some((promise, promise.on(index)?)));

        // What is left once everything that can go has gone.
        let mut room = site.usable;
        self.movable.clear();
        for seat in &site.seats {
            match self.clear_at(seat, own).filter(|&at| at <= now || request.now_within.is_none()) {
                Some(at) => self.movable.push((seat, at)),
                None => room = room - seat.resources,
            }
        }
        if room.gpus.len() < size || !site.suits(request.shape) {
            return None;
        }
        let (mut gaps, mut unbinding) = (GpuSet::EMPTY, GpuSet::EMPTY);
        let mut unpromised = site.usable;
        for promise in
            self.draft.promises.iter().filter(|&promise| request.promise.is_none_or(|own| own.job != promise.job))
        {
            let Some(promised) = promise.on(index) else { continue };
            match request.firm_until.filter(|_| request.is_free || !promise.is_free) {
                None => unbinding = unbinding | promised.gpus,
                Some(until) if until <= promise.at && until < Timestamp::NEVER && request.now_within.is_some() => {
                    gaps = gaps | promised.gpus;
                }
                Some(_) => {
                    room.gpus = room.gpus - promised.gpus;
                    let outlasts = |seat: &&Seat| {
                        !seat.resources.gpus.overlaps(promised.gpus) && seat.tenant.limit_at() >= promise.at
                    };
                    unpromised =
                        site.staying().filter(outlasts).fold(unpromised - promised, |left, seat| left - seat.resources);
                }
            }
        }
        let needs = site.node.spec.allot(request.shape, GpuSet::EMPTY);
        if !room.contains(needs) {
            return None;
        }

        let company = Reverse(self.company(site));
        let firsts = 0..=if size == 0 { 0 } else { site.node.spec.gpus - size };
        let blocks = firsts.map(|first| (first, GpuSet::block(first, size)));
        let blocks = blocks.filter(|&(_, gpus)| room.gpus.contains(gpus) && only.is_none_or(|only| only == gpus));
        let spots = blocks.filter_map(|(first, gpus)| {
            let (mut price, victims) = self.price(site, Resources { gpus, ..needs }, unpromised)?;
            price.intrudes = gpus.overlaps(unbinding) && matches!(request.right, Right::Service);
            let position = index as i64 * i64::from(GpuSet::CAPACITY) + i64::from(first);
            let waste = Waste {
                leaves_gap: !gpus.overlaps(gaps),
                company,
                splits: aligned_run(site.idle, first),
                misaligned: size > 0 && first % size != 0,
                position: if matches!(request.right, Right::Service) { -position } else { position },
            };
            let allowed =
                request.now_within.is_none_or(|allowance| allowance.covers(self.draft, [(index, gpus)].into_iter()));
            allowed.then_some(Spot { site: index, gpus, victims, price, waste })
        });
        spots.min_by_key(Spot::rank)
    }

    /// When a seat is out of the way. `NEVER` is a job whose end is not known, and `None` what cannot be waited for.
    fn clear_at(&mut self, seat: &Seat, own: Option<(&Promise, Resources)>) -> Option<Timestamp> {
        let (tenant, scene) = (&seat.tenant, self.draft.scene);
        let soon = scene.now + Span::from_millis(1);
        if let Phase::Leaving { by } = seat.phase {
            let is_stuck = by + scene.state.policy().start_timeout() <= scene.now;
            return Some(if is_stuck { Timestamp::NEVER } else { scene.now });
        }
        if tenant.replica.is_some() || (self.request.now_within.is_some() && tenant.protected_until() > scene.now) {
            return None;
        }
        let asker = if let Right::Job { ask, .. } = self.request.right { ask.terms.budget } else { 0 };
        let yields = |budget: usize| {
            *self.yields[budget].get_or_insert_with(|| budget_yields(&self.draft.standings, budget, asker))
        };
        let mut preempted_at = self.request.right.preempts_at(tenant, yields);
        // A reservation holds however the order has changed since it was made.
        if let Some((promise, promised)) = own
            && (tenant.terms.is_free() || !promise.is_free)
        {
            let from = match promise.incumbents.contains(&tenant.attempt) {
                false if promise.at == Timestamp::NEVER => scene.now,
                true if !seat.resources.gpus.overlaps(promised.gpus) => Timestamp::NEVER,
                _ => promise.at,
            };
            preempted_at = preempted_at.min(from.max(tenant.protected_until()));
        }
        let earliest = if seat.phase == Phase::Claimed { soon } else { scene.now };
        Some(preempted_at.max(earliest).min(tenant.limit_at().max(soon)))
    }

    /// Clears the block's GPUs, and then the soonest and cheapest other seats until its CPUs and memory are there too.
    fn price(
        &self,
        site: &Site,
        wanted: Resources,
        unpromised: Resources,
    ) -> Option<(Price, SmallVec<[AttemptId; 2]>)> {
        let loss = |seat: &Seat| match seat.phase {
            Phase::Leaving { .. } => Loss::WAIT,
            _ => {
                let blocks_freed = seat.tenant.gpus.min(self.request.appetite) / self.request.shape.gpus.max(1);
                Loss::of(&seat.tenant, blocks_freed, &self.draft.standings)
            }
        };
        let mut cleared: SmallVec<[(&Seat, Timestamp); 8]> =
            self.movable.iter().copied().filter(|(seat, _)| seat.resources.gpus.overlaps(wanted.gpus)).collect();
        let is_among =
            |seat: &Seat, seats: &[(&Seat, Timestamp)]| seats.iter().any(|(other, _)| std::ptr::eq(*other, seat));
        loop {
            let left = site
                .seats
                .iter()
                .filter(|seat| !is_among(seat, &cleared))
                .fold(site.usable, |left, seat| left - seat.resources);
            if left.contains(wanted) {
                break;
            }
            let others = self.movable.iter().filter(|(seat, _)| !is_among(seat, &cleared));
            cleared.push(*others.min_by_key(|&&(seat, at)| (at, loss(seat)))?);
        }
        let bulk = Resources { gpus: GpuSet::EMPTY, ..wanted };
        if cleared.is_empty() && !unpromised.contains(bulk) {
            return None;
        }

        let now = self.draft.scene.now;
        let sole_gang = match cleared[..] {
            [(seat, _)] if seat.tenant.nodes > 1 => Some(seat.tenant.attempt),
            _ => None,
        };
        let mut price = Price { clear_at: now, endless: 0, intrudes: false, loss: Loss::default(), sole_gang };
        let mut victims = SmallVec::new();
        for (seat, at) in cleared {
            price.clear_at = price.clear_at.max(at);
            price.endless += u32::from(at == Timestamp::NEVER);
            price.loss += loss(seat);
            if seat.phase == Phase::Running {
                victims.push(seat.tenant.attempt);
            }
        }
        Some((price, victims))
    }

    fn company(&self, site: &Site) -> u32 {
        let is_narrow = |gpus: u32| 2 * gpus < site.node.spec.gpus;
        match self.request.right {
            Right::Service => site.gpus_of(|tenant| tenant.replica.is_some()).len(),
            _ if is_narrow(self.request.shape.gpus) => {
                site.gpus_of(|tenant| tenant.replica.is_none() && is_narrow(tenant.gpus)).len()
            }
            _ => 0,
        }
    }
}

/// The size of the largest run of 1, 2, 4… GPUs around `gpu` that starts at a multiple of its size and is all idle.
fn aligned_run(idle: GpuSet, gpu: u32) -> u32 {
    let sizes = (0..=GpuSet::CAPACITY.ilog2()).map(|power| 1 << power);
    sizes.take_while(|&size| idle.contains(GpuSet::block(gpu / size * size, size))).last().unwrap_or(0)
}
