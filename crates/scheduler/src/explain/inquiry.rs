//! Asking how a job stands, and how it would if it had asked for less. Each answer is a pass of the real planner.

use std::sync::Arc;

use slotwise_model::{ClusterName, JobId, Span, Timestamp};
use slotwise_state::{Job, State};

use crate::{
    PredictedStart, Predictions, Reasons, Strategy,
    explain::{
        prospect::Prospect,
        reasons::{SharedView, replay},
    },
    inputs::Inputs,
};

/// The shorter contracts that are tried, mildest first.
const CONTRACTS: [Span; 5] =
    [Span::from_hours(8), Span::from_hours(2), Span::from_mins(15), Span::from_mins(1), Span::ZERO];
/// Predictions are coarse, so a change is advised only if it cuts the wait to this part.
const WAIT_LEFT_ONE_IN: i64 = 2;

#[derive(Clone, Copy)]
pub struct Inquiry<'a> {
    pub state: &'a State,
    pub predicted: &'a Predictions,
    /// The latest plans. They know whose turn it is.
    pub plans: &'a [Reasons],
    pub now: Timestamp,
}

/// Something that a job could have asked for instead.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    MinRuntime(Span),
    TimeLimit(Span),
    Gpus(u32),
    Nodes(u32),
    Cluster(ClusterName),
}

impl Inquiry<'_> {
    pub fn start(&self, id: JobId) -> Option<PredictedStart> {
        Some(PredictedStart::of(self.prospect(id)?.start?, self.now))
    }

    /// In the cluster that could start it first. Unset for a job that is not in line, or whose clusters have gone.
    pub(crate) fn prospect(&self, id: JobId) -> Option<Prospect> {
        let (Self { state, predicted, .. }, job) = (*self, self.state.jobs().get(&id)?);
        let each = state.clusters().into_iter().filter(|cluster| job.may_run_in(cluster)).filter_map(|cluster| {
            let inputs =
                Inputs { state, cluster, predicted, strategy: Strategy::Horizon, now: self.now.max(state.now()) };
            let memory = self.plans.iter().find_map(|plan| plan.memory_of(cluster)).cloned().unwrap_or_default();
            replay(inputs, memory, &SharedView::default(), |pass, found| {
                Some(pass.prospect(id, found.get(id, inputs)?.clone()))
            })
        });
        each.min_by_key(start_of)
    }

    /// Of each kind of change, the mildest that would start it much sooner than `start`, and when.
    pub(crate) fn sooner(&self, job: &Job, start: Timestamp) -> Vec<(Change, Timestamp)> {
        let (shape, state) = (&job.spec.shape, self.state);
        let firm = state.protection(job).min(job.spec.contract.time_limit);
        let contracts = CONTRACTS.into_iter().filter(|&span| span < firm);
        let halves = |whole: u32| (1..).map(move |times| whole >> times).take_while(|&part| part > 0);
        let others = state.clusters().into_iter().filter(|cluster| !job.may_run_in(cluster));
        let kinds: [Vec<Change>; 4] = [
            match state.policy().preemption() {
                true => contracts.map(Change::MinRuntime).collect(),
                false => contracts.filter(|&span| span > Span::ZERO).map(Change::TimeLimit).collect(),
            },
            halves(shape.nodes).filter(|_| job.spec.flexible.is_none()).map(Change::Nodes).collect(),
            halves(shape.gpus).map(Change::Gpus).collect(),
            others.cloned().map(Change::Cluster).collect(),
        ];
        let worthwhile = match start.since(self.now) {
            Span::FOREVER => Timestamp::NEVER,
            wait => self.now + Span::from_millis(wait.as_millis() / WAIT_LEFT_ONE_IN),
        };
        let try_out = |change: Change| {
            let supposed = state.supposing(job.id, |job| change.make(job))?;
            let at = start_of(&Inquiry { state: &supposed, ..*self }.prospect(job.id)?);
            (at < worthwhile).then_some((change, at))
        };
        kinds.into_iter().filter_map(|changes| changes.into_iter().find_map(try_out)).collect()
    }
}

pub(crate) fn start_of(prospect: &Prospect) -> Timestamp {
    prospect.start.map_or(Timestamp::NEVER, |(at, _)| at)
}

impl Change {
    fn make(&self, job: &mut Job) {
        let spec = Arc::make_mut(&mut job.spec);
        match self {
            Self::MinRuntime(span) => spec.contract.min_runtime = Some(*span),
            Self::TimeLimit(span) => spec.contract.time_limit = *span,
            Self::Gpus(gpus) => spec.shape.gpus = *gpus,
            Self::Nodes(nodes) => spec.shape.nodes = *nodes,
            Self::Cluster(name) => job.clusters = vec![name.clone()],
        }
    }

    /// As `slotwise submit` takes it.
    pub fn flag(&self) -> String {
        match self {
            Self::MinRuntime(Span::ZERO) => "--min-runtime 0".into(),
            Self::MinRuntime(span) => format!("--min-runtime {span}"),
            Self::TimeLimit(span) => format!("--time-limit {span}"),
            Self::Gpus(gpus) => format!("--gpus {gpus}"),
            Self::Nodes(nodes) => format!("--nodes {nodes}"),
            Self::Cluster(name) => format!("--cluster {name}"),
        }
    }
}
