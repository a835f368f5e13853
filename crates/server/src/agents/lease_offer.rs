//! The lease that a node is offered with each heartbeat. Finding its witnesses walks hundreds of nodes, so it is kept.

use std::sync::{Arc, Mutex};

use slotwise_model::{Lease, Span};
use slotwise_state::{Node, State};

#[derive(Clone, Default)]
pub(crate) struct LeaseOffer(Arc<Mutex<Option<(Grounds, Lease)>>>);

/// The fleet's roster, the revision of the rules, and the leader's patience.
type Grounds = (u32, u64, Span);

impl LeaseOffer {
    /// `node` is the same at each call.
    pub fn to(&self, node: &Node, state: &State, patience: Span) -> Lease {
        let (grounds, mut last) = ((state.totals().roster, state.rules_revision(), patience), self.0.lock().unwrap());
        last.take_if(|(earlier, _)| *earlier != grounds);
        last.get_or_insert_with(|| (grounds, state.lease_for(node, patience))).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use slotwise_model::{Manifest, NodeSpec, Policy};
    use slotwise_state::{
        Command,
        testing::{World, node, node_spec, parse},
    };

    use super::*;

    #[test]
    fn the_offer_follows_the_nodes_and_the_policy() {
        let (mut world, offer, mut offers) = (World::current(2, 1), LeaseOffer::default(), Vec::new());
        let changes: [fn(&mut World); 5] = [
            |_| {},
            |world| world.add_node(NodeSpec { port: 7402, ..node_spec(1) }),
            |world| drop(world.run(Command::Silence { nodes: vec![node(1)] })),
            |world| world.report(&node(1), Vec::new()),
            |world| {
                let policy = Policy { lost_after: Some(parse("1h")), ..Policy::default() };
                world.configure(Manifest { policy, ..Manifest::default() });
            },
        ];
        for change in changes {
            change(&mut world);
            let (own, patience) = (&world.state.nodes()[&node(0)], parse("6s"));
            offers.push(offer.to(own, &world.state, patience));
            assert_eq!(offers.last(), Some(&world.state.lease_for(own, patience)));
        }
        assert!(offers.windows(2).all(|pair| pair[0] != pair[1]));
    }
}
