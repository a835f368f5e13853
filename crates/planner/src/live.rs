//! Decides what starts, stops and is promised now in one cluster, the same live and simulated.
//! `docs/scheduling.md` states the policy.
//!
//! A [`pass`] works on a [`draft`] of the cluster's [`site`]s. It first does the services' [`scaling`], and works out
//! the [`room`] that their forecasts leave for protected time. Then it goes down the [`line`] in its [`order`], asking
//! [`placement`] where each job fits, given who is [`yielding`] to it. Once a job has had to wait, the gap that it
//! leaves is filled from a [`layout`] over the horizon. Why the others are [`waiting`] is worked out only on request,
//! as is the [`explanation`] of one job, from an [`inquiry`] into its [`prospect`].
//!
//! Three things save a scan and change no decision: the [`queue`] of lanes, the [`vacancies`] among the sites, and the
//! [`openings`] that tell [`backfill`] which jobs are worth a search.

#[cfg(test)]
mod agreement;
mod backfill;
mod diagnosis;
mod draft;
mod explanation;
mod finder;
mod inquiry;
mod layout;
mod line;
mod openings;
mod order;
mod outlook;
mod pass;
mod placement;
mod prospect;
mod queue;
mod reserving;
mod room;
pub mod run_times;
mod scaling;
mod site;
mod survey;
mod vacancies;
mod waiting;
mod yielding;

use std::fmt;

use serde::Serialize;
use slotwise_model::{ClusterName, Timestamp};
use slotwise_state::{Decision, State};

use self::{draft::Draft, layout::LastLayout, order::Turns, pass::Pass, survey::Survey};
pub use self::{
    explanation::Explanation,
    inquiry::{Change, Inquiry},
    outlook::{Demand, Outlook},
    waiting::{Obstacle, Reasons, Waiting},
};

/// The planner of one cluster. It holds nothing that the state cannot replace, so a new leader starts with a new one.
#[derive(Debug, Default)]
pub struct Planner {
    strategy: Strategy,
    survey: Survey,
    turns: Turns,
    last_layout: LastLayout,
}

/// The policy, or a rival to measure it against. The rivals reserve each service's peak, and preempt nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    #[default]
    Horizon,
    /// Fair share and priority, with reservations and backfill, as in Slurm.
    Backfill,
    /// In order of arrival, with no overtaking.
    Fifo,
}

#[derive(Debug, Clone)]
pub struct Plan {
    /// To commit as one command. The state machine accepts or refuses each.
    pub decisions: Vec<Decision>,
    pub waiting: Reasons,
    /// When to plan again if neither the state nor the outlook changes first.
    pub wake_at: Timestamp,
}

impl Planner {
    pub fn new(strategy: Strategy) -> Self {
        Self { strategy, ..Self::default() }
    }

    /// The cost follows the number of nodes and of distinct kinds of waiting job, not the length of the queue.
    pub fn plan(&mut self, state: &State, cluster: &ClusterName, outlook: &Outlook, now: Timestamp) -> Plan {
        let scene = Scene { state, cluster, outlook, strategy: self.strategy, now: now.max(state.now()) };
        let standings = state.standings(cluster, scene.now);
        self.survey.update(scene, &standings);
        let waiting = Reasons::new(scene, self.turns.clone());
        let mut pass = Pass::new(scene, standings, &self.survey, &mut self.turns);
        pass.run(&mut self.last_layout);
        let Pass { draft: Draft { decisions, wake_at, .. }, started, .. } = pass;
        self.survey.starting.extend(started);
        Plan { decisions, waiting, wake_at }
    }
}

/// All that a plan is made from.
#[derive(Clone, Copy)]
struct Scene<'a> {
    state: &'a State,
    cluster: &'a ClusterName,
    outlook: &'a Outlook,
    strategy: Strategy,
    now: Timestamp,
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
