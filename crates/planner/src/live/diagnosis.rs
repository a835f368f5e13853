//! What keeps each lane from starting, once a pass has run.

use std::collections::BTreeMap;

use slotwise_model::{Shape, Span};
use slotwise_state::Maintenance;

use super::{
    Obstacle,
    draft::Draft,
    line::{Ask, Ticket},
    openings::{Chance, Openings},
    pass::Pass,
    placement::Request,
};

/// Each answer costs a scan of the sites, so lanes that must get the same one share it.
pub struct Diagnosis<'p, 'a> {
    pass: &'p Pass<'a>,
    openings: Openings,
    has_maintenance: bool,
    /// For jobs that can preempt no funded one: by shape, by whether it is free, and by its firm time and grace.
    hindrances: BTreeMap<(&'a Shape, bool, Span, Span), Option<Obstacle>>,
    /// By shape, and by how long before maintenance it has to start.
    shortages: BTreeMap<(&'a Shape, Span), Obstacle>,
}

impl<'p, 'a> Diagnosis<'p, 'a> {
    pub fn new(pass: &'p Pass<'a>) -> Self {
        let has_maintenance = pass.draft.sites.iter().any(|site| site.node.maintenance.is_some());
        let (hindrances, shortages) = Default::default();
        Self { pass, openings: Openings::of(&pass.draft), has_maintenance, hindrances, shortages }
    }

    pub fn obstacle(&mut self, ask: &'a Ask, ticket: Ticket) -> Obstacle {
        let (pass, Ask { shape, terms, .. }) = (self.pass, ask);
        if let Some(budget) = pass.capping_budget(ticket.job) {
            return Obstacle::UserCap { budget: budget.clone() };
        }
        let is_reserved = pass.draft.promise_to(ticket.job).is_some();
        let hindrance = match pass.chance(&mut self.openings, ask, ticket) {
            Chance::None if !is_reserved => None,
            Chance::Common if !is_reserved => {
                let known = self.hindrances.entry((shape, terms.is_free(), terms.firm(), terms.grace));
                known.or_insert_with(|| hindrance(pass, ask, ticket)).clone()
            }
            _ => hindrance(pass, ask, ticket),
        };
        hindrance.unwrap_or_else(|| {
            let lead = if self.has_maintenance { ask.lent_for() } else { Span::ZERO };
            self.shortages.entry((shape, lead)).or_insert_with(|| shortage(&pass.draft, shape, lead)).clone()
        })
    }
}

/// Lifts one rule after another until the job would fit. `None` if it never does.
fn hindrance(pass: &Pass, ask: &Ask, ticket: Ticket) -> Option<Obstacle> {
    let (draft, now) = (&pass.draft, pass.draft.scene.now);
    let (lendable, unlimited) = (pass.room.allowance(now, pass.lent_until(ask)), pass.room.allowance(now, None));
    let request = Request { now_within: Some(&unlimited), ..pass.request(ask, ticket) };
    let unbound = Request { firm_until: None, ..request }.best(draft)?;
    let in_the_way = draft
        .promises
        .iter()
        .find(|promise| promise.job != ticket.job && unbound.blocks().any(|(site, _)| promise.on(site).is_some()));
    Some(match in_the_way {
        Some(promise) if request.best(draft).is_none() => Obstacle::HeldForJob { job: promise.job },
        _ if (Request { now_within: Some(&lendable), ..request }).best(draft).is_none() => Obstacle::HeldForServices,
        _ => Obstacle::Outranked,
    })
}

/// What the cluster lacks for a job that fits nowhere.
fn shortage(draft: &Draft, shape: &Shape, lead: Span) -> Obstacle {
    let now = draft.scene.now;
    let suitable = || draft.sites.iter().filter(|site| site.suits(shape) && site.has_time_for(lead, now));
    let (nodes_available, gpus_needed) = (suitable().count() as u32, shape.total_gpus());
    let free = || suitable().map(|site| site.loose().gpus);
    let gpus_free = free().map(|gpus| gpus.len()).sum();
    let with_a_block = || suitable().filter(|site| site.loose().gpus.largest_block() >= shape.gpus);
    let closing = draft
        .sites
        .iter()
        .filter(|site| site.node.spec.suits(shape) && (site.node.is_in_maintenance() || !site.has_time_for(lead, now)));
    let mut windows: Vec<_> = closing.filter_map(|site| site.node.maintenance.clone()).collect();
    windows.sort_by_key(|next| next.until);
    let last_needed = shape.nodes.checked_sub(nodes_available + 1).and_then(|index| windows.get(index as usize));
    if let Some(Maintenance { window, from, until, .. }) = last_needed.cloned() {
        Obstacle::Maintenance { window, from, until }
    } else if nodes_available < shape.nodes {
        Obstacle::NodesUnavailable { nodes_needed: shape.nodes, nodes_available }
    } else if gpus_free < gpus_needed {
        Obstacle::Busy { gpus_needed, gpus_free }
    } else if with_a_block().count() >= shape.nodes as usize
        && with_a_block().any(|site| !site.loose().contains(site.node.spec.allot(shape, Default::default())))
    {
        Obstacle::CpusOrMemory
    } else {
        let largest_free_block = free().map(|gpus| gpus.largest_block()).max().unwrap_or(0);
        Obstacle::Fragmented { gpus_needed, gpus_free, largest_free_block }
    }
}
