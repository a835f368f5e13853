//! The planner of one cluster, and what it returns.

use slotwise_model::{ClusterName, Timestamp};
use slotwise_state::{Decision, State};

use crate::{
    Predictions, Reasons, Strategy,
    cluster::{draft::Draft, view::ClusterView},
    explain::reasons::SharedView,
    inputs::Inputs,
    memory::Memory,
    pass::start::Pass,
};

/// It holds nothing that the state cannot replace, so a new leader starts with a new one.
#[derive(Debug, Default)]
pub struct Planner {
    strategy: Strategy,
    view: ClusterView,
    view_for_reasons: SharedView,
    memory: Memory,
}

#[derive(Debug, Clone)]
pub struct Plan {
    /// To commit as one command. The state machine accepts or refuses each.
    pub decisions: Vec<Decision>,
    pub waiting: Reasons,
    /// When to plan again if neither the state nor a prediction changes first.
    pub wake_at: Timestamp,
}

impl Planner {
    pub fn new(strategy: Strategy) -> Self {
        Self { strategy, ..Self::default() }
    }

    /// The cost follows the number of nodes and of distinct kinds of waiting job, not the length of the queue.
    pub fn plan(&mut self, state: &State, cluster: &ClusterName, predicted: &Predictions, now: Timestamp) -> Plan {
        let inputs = Inputs { state, cluster, predicted, strategy: self.strategy, now: now.max(state.now()) };
        let standings = state.standings(cluster, inputs.now);
        self.view.update(inputs, &standings);
        self.memory.layout.retain(|job, _| state.pending().contains(job));
        self.memory.arrears.count(inputs, &standings, &self.view.groups);
        let waiting = Reasons::new(inputs, self.memory.clone(), self.view_for_reasons.clone());
        let mut pass = Pass::new(inputs, standings, &mut self.view, &mut self.memory);
        pass.run();
        let Pass { draft: Draft { decisions, wake_at, .. }, started, .. } = pass;
        self.view.starting.extend(started);
        Plan { decisions, waiting, wake_at }
    }
}
