//! Where a job or a replica fits soonest, at the least loss, leaving the largest blocks whole.

use std::collections::BTreeMap;

use slotwise_model::GpuSet;

use crate::{
    cluster::{draft::Draft, hosts::Summary},
    placement::{
        block_finder::BlockFinder,
        fit::{Fit, Price, Spot, rack_misfit},
        request::Request,
    },
};

impl Request<'_> {
    pub fn best(&self, draft: &Draft) -> Option<Fit> {
        draft.idle_index.as_ref().and_then(|idle_index| idle_index.best(self, draft)).or_else(|| self.scan(draft))
    }

    /// Asks every host that might have room in time.
    pub fn scan(&self, draft: &Draft) -> Option<Fit> {
        let mut finder = BlockFinder::new(self, draft);
        let opens_by = |at| move |part: &Summary| part.might_open(self.shape.gpus, at);
        let fit = if self.shape.nodes == 1 {
            let (mut best, mut from) = (None, 0);
            while let Some(host) = draft.hosts.first_from(from, opens_by(finder.latest(best.as_ref()))) {
                finder.improve(&mut best, host, None);
                from = host + 1;
            }
            Fit { spots: vec![best?] }
        } else {
            let spots =
                draft.hosts.select(opens_by(finder.latest(None))).filter_map(|(host, _)| finder.best_on(host, None));
            let mut by_type: BTreeMap<_, Vec<Spot>> = BTreeMap::new();
            for spot in spots {
                by_type.entry(self.gang_type(&draft.hosts[spot.host])).or_default().push(spot);
            }
            let gangs = by_type.into_values().filter_map(|spots| gang(draft, spots, self.shape.nodes as usize));
            gangs.filter(|fit| self.allows(draft, fit)).min_by_key(|fit| (fit.clear_at(), fit.endless(), fit.loss()))?
        };
        Some(fit)
    }

    /// Prices blocks that were chosen before.
    pub fn on(&self, draft: &Draft, blocks: impl Iterator<Item = (usize, GpuSet)>) -> Option<Fit> {
        let mut finder = BlockFinder::new(self, draft);
        let spots = blocks.map(|(host, gpus)| finder.best_on(host, Some(gpus))).collect::<Option<_>>()?;
        Some(Fit { spots }).filter(|fit| self.allows(draft, fit))
    }
}

/// The cheapest `nodes` of the spots that are clear soonest, in as few racks as that leaves a choice of.
fn gang(draft: &Draft, mut spots: Vec<Spot>, nodes: usize) -> Option<Fit> {
    if spots.len() < nodes {
        return None;
    }
    let clear_at = spots.select_nth_unstable_by_key(nodes - 1, |spot| spot.price.clear_at).1.price.clear_at;
    spots.retain(|spot| spot.price.clear_at <= clear_at);
    let price = |spot: &Spot| Price { clear_at, ..spot.price };
    // A gang that has to go for one node frees its others for nothing.
    let going = spots.select_nth_unstable_by_key(nodes - 1, price).1.price.sole_gang;
    let cost = |spot: &Spot| (going.is_none() || spot.price.sole_gang != going).then(|| price(spot));
    let dearest = cost(spots.select_nth_unstable_by_key(nodes - 1, cost).1);
    spots.retain(|spot| cost(spot) <= dearest);
    spots.sort_unstable_by_key(|spot| spot.waste);

    let rack = |spot: &Spot| &draft.hosts[spot.host].node.spec.rack;
    let (mut chosen, mut racks) = (Vec::new(), BTreeMap::<_, Vec<Spot>>::new());
    for spot in spots {
        if cost(&spot) < dearest { chosen.push(spot) } else { racks.entry(rack(&spot)).or_default().push(spot) }
    }
    while chosen.len() < nodes {
        let missing = nodes - chosen.len();
        let is_new = |name| chosen.iter().all(|spot| rack(spot) != name);
        let (&name, _) =
            racks.iter().min_by_key(|&(&name, spots)| (is_new(name), rack_misfit(spots.len(), missing)))?;
        chosen.extend(racks.remove(name)?.into_iter().take(missing));
    }
    chosen.sort_by_key(|spot| spot.host);
    Some(Fit { spots: chosen })
}
