//! Threads the services through the GPUs that jobs leave free.
//!
//! A service does not care which GPUs it has, only how often they change. That is a cache with a known future, and
//! Belady's rule serves it well: give up the GPU that a job needs soonest, and take the one that stays free longest.

use std::iter::zip;

use super::{
    Service,
    grid::{Grid, highest_bit, lowest_bit},
    instance::Instance,
};

/// Where the services are at every step.
pub struct Holdings {
    pub each: Vec<Grid>,
    pub all: Grid,
    /// The cost of the demand that they leave unmet.
    pub cost: f64,
}

/// When a service spends spare swaps on moving to a better GPU.
#[derive(Clone, Copy)]
pub enum Moving {
    /// Whenever it can, towards the cluster's last GPU among equals. That leaves jobs the largest blocks.
    Eagerly,
    /// Only off a GPU that a job needs within so many steps.
    Within(usize),
}

pub struct Router<'a> {
    instance: &'a Instance<'a>,
    /// The dearest first.
    tenants: Vec<Tenant<'a>>,
    /// `expiry[step * words + word]`: the GPUs whose present free spell ends at that step. So a GPU's position in this
    /// table, read as one long row of bits, is its rank: the higher, the better to hold.
    expiry: Vec<u64>,
    /// The GPUs that nobody has at the present step.
    vacant: Vec<u64>,
}

struct Tenant<'a> {
    index: usize,
    service: &'a Service,
    pool: &'a [u64],
    initial: Vec<u64>,
    /// How many GPUs it aims for at each step.
    targets: Vec<usize>,
    held: Vec<u64>,
    count: usize,
    gains_left: usize,
    releases_left: usize,
}

impl<'a> Router<'a> {
    pub fn new(instance: &'a Instance<'a>) -> Self {
        let tenant = |(index, service): (usize, &'a Service)| Tenant {
            index,
            service,
            pool: instance.pool(service.pool),
            initial: instance.holds(index),
            targets: targets(service),
            held: vec![],
            count: 0,
            gains_left: 0,
            releases_left: 0,
        };
        let mut tenants: Vec<_> = instance.problem.services.iter().enumerate().map(tenant).collect();
        tenants.sort_by(|a, b| b.service.shortfall_cost.total_cmp(&a.service.shortfall_cost));
        let words = instance.words();
        Self { instance, tenants, expiry: vec![0; (instance.steps + 1) * words], vacant: vec![0; words] }
    }

    /// `free` counts the GPUs that `busy` leaves at a step. `None` if jobs push a service off faster than it may go.
    pub fn route(&mut self, busy: &Grid, free: impl Fn(usize) -> usize, moving: Moving) -> Option<Holdings> {
        let (steps, words) = (self.instance.steps, self.instance.words());
        let all = Grid::empty(words, steps);
        let mut holdings = Holdings { each: vec![all.clone(); self.tenants.len()], all, cost: 0.0 };
        self.expiry.fill(0);
        for tenant in &mut self.tenants {
            tenant.held.clone_from(&tenant.initial);
            tenant.count = tenant.service.holds.iter().map(|gpus| gpus.count()).sum();
        }
        for step in 0..steps {
            self.open(busy, step)?;
            self.resize(step, free(step));
            self.improve(step, moving);
            for tenant in &self.tenants {
                for (word, &bits) in tenant.held.iter().enumerate() {
                    holdings.each[tenant.index][word][step] = bits;
                    holdings.all[word][step] |= bits;
                }
                let short = tenant.service.demand[step].saturating_sub(tenant.count);
                if short > 0 {
                    holdings.cost += tenant.service.shortfall_cost * short as f64 * self.instance.worth(step..step + 1);
                }
            }
        }
        Some(holdings)
    }

    /// Begins a step: ranks the GPUs that have come free, and takes back those that jobs start on.
    fn open(&mut self, busy: &Grid, step: usize) -> Option<()> {
        let (steps, words) = (self.instance.steps, self.instance.words());
        for tenant in &mut self.tenants {
            (tenant.gains_left, tenant.releases_left) = (tenant.service.max_swaps, tenant.service.max_swaps);
        }
        for word in 0..words {
            let busy = &busy[word];
            let free = self.instance.layout.words[word].gpus & !busy[step];
            let mut freed = if step == 0 { free } else { free & busy[step - 1] };
            let mut later = step + 1;
            while freed != 0 {
                let ending = if later == steps { freed } else { freed & busy[later] };
                self.expiry[later * words + word] |= ending;
                freed ^= ending;
                later += 1;
            }
            self.vacant[word] = free;
            for tenant in &mut self.tenants {
                let lost = tenant.held[word] & !free;
                if lost != 0 {
                    let released = (lost & !self.instance.unavailable[word][step]).count_ones() as usize;
                    tenant.releases_left = tenant.releases_left.checked_sub(released)?;
                    tenant.count -= lost.count_ones() as usize;
                    tenant.held[word] ^= lost;
                }
                self.vacant[word] &= !tenant.held[word];
            }
        }
        Some(())
    }

    /// Brings each service as near to its target as its swaps, and the dearer services, allow.
    fn resize(&mut self, step: usize, free: usize) {
        let words = self.vacant.len();
        let least = |tenant: &Tenant| tenant.count.saturating_sub(tenant.releases_left);
        let mut spare = free - self.tenants.iter().map(least).sum::<usize>();
        let mut missing: smallvec::SmallVec<[usize; 8]> = smallvec::SmallVec::new();
        for tenant in &mut self.tenants {
            let least = least(tenant);
            let size = tenant.targets[step].clamp(least, (tenant.count + tenant.gains_left).min(least + spare));
            spare -= size - least;
            missing.push(size.saturating_sub(tenant.count));
            let mut worst = Cursor::bottom(step, words);
            while tenant.count > size {
                let Some(bit) = worst.up(&self.expiry, &tenant.held) else { break };
                tenant.release(worst.word, bit, &mut self.vacant);
            }
        }
        for (tenant, missing) in zip(&mut self.tenants, missing) {
            let mut best = Cursor::top(&self.expiry, words);
            for _ in 0..missing {
                let Some(bit) = best.down(&self.expiry, &self.vacant, tenant.pool, step) else { break };
                tenant.gain(best.word, bit, &mut self.vacant);
            }
        }
    }

    /// Spends the swaps that are left on trading the worst GPUs held for the best vacant ones.
    fn improve(&mut self, step: usize, moving: Moving) {
        let words = self.vacant.len();
        for tenant in &mut self.tenants {
            let (mut worst, mut best) = (Cursor::bottom(step, words), Cursor::top(&self.expiry, words));
            while tenant.gains_left > 0 && tenant.releases_left > 0 && self.vacant.iter().any(|&bits| bits != 0) {
                let Some(new) = best.down(&self.expiry, &self.vacant, tenant.pool, step) else { break };
                let Some(old) = worst.up(&self.expiry, &tenant.held) else { break };
                let worthwhile = match moving {
                    Moving::Eagerly => (worst.at, old) < (best.at, new),
                    Moving::Within(steps) => worst.at / words < (best.at / words).min(step + steps + 1),
                };
                if !worthwhile {
                    break;
                }
                tenant.release(worst.word, old, &mut self.vacant);
                tenant.gain(best.word, new, &mut self.vacant);
            }
        }
    }
}

impl Tenant<'_> {
    fn gain(&mut self, word: usize, bit: u64, vacant: &mut [u64]) {
        self.held[word] |= bit;
        vacant[word] ^= bit;
        self.count += 1;
        self.gains_left -= 1;
    }

    fn release(&mut self, word: usize, bit: u64, vacant: &mut [u64]) {
        self.held[word] ^= bit;
        vacant[word] |= bit;
        self.count -= 1;
        self.releases_left -= 1;
    }
}

/// A place in the table of ranks.
struct Cursor {
    at: usize,
    word: usize,
}

impl Cursor {
    fn bottom(step: usize, words: usize) -> Self {
        Self { at: (step + 1) * words, word: 0 }
    }

    fn top(expiry: &[u64], words: usize) -> Self {
        Self { at: expiry.len().saturating_sub(1), word: words.saturating_sub(1) }
    }

    /// Moves up to the lowest-ranked GPU of `held`.
    fn up(&mut self, expiry: &[u64], held: &[u64]) -> Option<u64> {
        loop {
            let bits = expiry.get(self.at)? & held[self.word];
            if bits != 0 {
                return Some(lowest_bit(bits));
            }
            self.at += 1;
            self.word = if self.word + 1 == held.len() { 0 } else { self.word + 1 };
        }
    }

    /// Moves down to the highest-ranked GPU of the pool that is vacant.
    fn down(&mut self, expiry: &[u64], vacant: &[u64], pool: &[u64], step: usize) -> Option<u64> {
        while self.at >= (step + 1) * vacant.len() {
            let bits = expiry[self.at] & vacant[self.word] & pool[self.word];
            if bits != 0 {
                return Some(highest_bit(bits));
            }
            self.at -= 1;
            self.word = self.word.checked_sub(1).unwrap_or(vacant.len() - 1);
        }
        None
    }
}

/// The demand, raised ahead of any climb that is steeper than the service may follow.
fn targets(service: &Service) -> Vec<usize> {
    let mut targets = service.demand.clone();
    for step in (1..targets.len()).rev() {
        targets[step - 1] = targets[step - 1].max(targets[step].saturating_sub(service.max_swaps));
    }
    targets
}
