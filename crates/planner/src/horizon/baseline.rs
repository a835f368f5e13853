//! The schedulers that the search is measured against. Both reserve each service's peak for the whole horizon.

use std::rc::Rc;

use super::{
    Plan, Problem,
    draft::{Claim, Detail, Draft},
    fit::Bias,
    grid::{Grid, Piece, highest_bit},
    instance::Instance,
    services::Holdings,
};

/// Starts jobs in order of arrival, and lets none overtake. One that could never fit holds nobody up.
pub fn fifo(problem: &Problem) -> Plan {
    let instance = Instance::new(problem);
    let mut idle = reserve_peaks(&instance);
    let (mut draft, mut from) = (idle.clone(), 0);
    for index in 0..instance.tasks.len() {
        if let Some(seat) = draft.earliest(index, from, Bias::default(), Claim::Nothing) {
            from = seat.start;
            draft.seat(index, seat);
        } else if idle.earliest(index, 0, Bias::default(), Claim::Nothing).is_some() {
            break;
        }
    }
    instance.plan(&draft.seats, &draft.services.each)
}

/// Gives each job, by priority, the earliest reservation that delays none before it: Slurm's conservative backfill.
pub fn backfill(problem: &Problem) -> Plan {
    let instance = Instance::new(problem);
    let mut draft = reserve_peaks(&instance);
    draft.fill(instance.by_weight());
    instance.plan(&draft.seats, &draft.services.each)
}

/// An empty draft in which every service grows to its peak as fast as it may, on GPUs that no job gets meanwhile.
fn reserve_peaks<'a>(instance: &'a Instance<'a>) -> Draft<'a> {
    let (steps, words, services) = (instance.steps, instance.words(), &instance.problem.services);
    let mut taken = vec![0; words];
    for index in 0..services.len() {
        taken.iter_mut().zip(instance.holds(index)).for_each(|(taken, held)| *taken |= held);
    }
    let mut holdings = Holdings { each: vec![], all: Grid::empty(words, steps), cost: 0.0 };
    for (index, service) in services.iter().enumerate() {
        let mut grid = Grid::empty(words, steps);
        for (word, mut bits) in instance.holds(index).into_iter().enumerate() {
            for step in 0..steps {
                bits &= !instance.fixed[word][step];
                grid[word][step] = bits;
                holdings.all[word][step] |= bits;
            }
        }
        let peak = service.demand.iter().max().map_or(0, |&peak| peak);
        let mut missing = if service.max_swaps == 0 { 0 } else { peak.saturating_sub(grid.count_at(steps - 1)) };
        let mut gained = Vec::new();
        // GPUs that are free from the start come first, then those that running jobs leave soonest.
        for from in 0..steps {
            for word in (0..words).rev() {
                let mut open = instance.pool(service.pool)[word] & !instance.fixed.ever(word, from..steps);
                open &= !taken[word];
                while open != 0 && missing > 0 {
                    let gpu = Piece { word, bits: highest_bit(open) };
                    let paced = gained.len().checked_sub(service.max_swaps).map_or(0, |earlier| gained[earlier] + 1);
                    gained.push(from.max(paced));
                    grid.insert(&[gpu], from.max(paced).min(steps)..steps);
                    holdings.all.insert(&[gpu], from..steps);
                    (open, taken[word], missing) = (open ^ gpu.bits, taken[word] | gpu.bits, missing - 1);
                }
            }
        }
        holdings.each.push(grid);
    }
    Draft::new(instance, Detail::Gpus, Rc::new(holdings))
}
