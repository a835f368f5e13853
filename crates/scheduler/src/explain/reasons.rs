//! Why each job that a plan leaves waiting does, and until when.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, OnceLock},
};

use imbl::{OrdMap, ordmap::DiffItem};
use slotwise_model::{ClusterName, GpuSet, JobId, Shape, Timestamp, UserName};
use slotwise_state::{Job, Standings, State};

use crate::{
    Obstacle, Predictions, Strategy, Waiting,
    cluster::view::ClusterView,
    explain::diagnosis::Diagnosis,
    inputs::Inputs,
    memory::Memory,
    order::terms::{JobKind, Terms, next_attempt},
    pass::{layout::Purpose, start::Pass},
};

/// Jobs far back are planned for a future that will not happen, but a guess at their start is better than none.
const PREDICTED_MAX: usize = 1000;
/// The place in line at which a job weighs half as much as the first.
const HALF_WEIGHT_AT: f64 = 8.0;

/// The reasons of one plan. They cost another pass, so they are found when first asked for.
#[derive(Debug, Clone)]
pub struct Reasons(Arc<Moment>);

#[derive(Debug)]
struct Moment {
    state: State,
    cluster: ClusterName,
    predicted: Predictions,
    strategy: Strategy,
    now: Timestamp,
    memory: Memory,
    view: SharedView,
    found: OnceLock<Found>,
}

/// The view of the cluster for which reasons were last found. All the plans of one planner share it, so each pays for
/// what has changed since, and none for the whole queue.
#[derive(Debug, Clone, Default)]
pub(crate) struct SharedView(Arc<Mutex<(ClusterView, Jobs)>>);

type Jobs = OrdMap<JobId, Arc<Job>>;

/// The jobs of a group wait for the same reason, but for the few of which the plan knows more.
#[derive(Debug)]
pub(crate) struct Found {
    by_group: BTreeMap<(Terms, Arc<Shape>, UserName), Waiting>,
    by_job: BTreeMap<JobId, Waiting>,
    paused: Option<Waiting>,
    standings: Standings,
}

impl Reasons {
    pub(crate) fn new(inputs: Inputs, memory: Memory, view: SharedView) -> Self {
        let Inputs { state, cluster, predicted, strategy, now } = inputs;
        let (state, cluster, predicted) = (state.clone(), cluster.clone(), predicted.clone());
        Self(Arc::new(Moment { state, cluster, predicted, strategy, now, memory, view, found: OnceLock::new() }))
    }

    /// `None` for a job that was not waiting for this cluster when the plan was made.
    pub fn reason(&self, job: JobId) -> Option<&Waiting> {
        let Moment { state, cluster, predicted, strategy, now, memory, view, found } = &*self.0;
        let inputs = Inputs { state, cluster, predicted, strategy: *strategy, now: *now };
        found.get_or_init(|| replay(inputs, memory.clone(), view, |_, found| found)).get(job, inputs)
    }

    pub(crate) fn memory_of(&self, cluster: &ClusterName) -> Option<&Memory> {
        (self.0.cluster == *cluster).then_some(&self.0.memory)
    }
}

impl Found {
    pub(crate) fn get(&self, id: JobId, inputs: Inputs) -> Option<&Waiting> {
        self.by_job.get(&id).or_else(|| {
            let job = inputs
                .state
                .jobs()
                .get(&id)
                .filter(|job| inputs.state.pending().contains(&id) && job.may_run_in(inputs.cluster))?;
            let terms = Terms::of(job, next_attempt(job).number, inputs, &self.standings);
            self.paused.as_ref().or_else(|| {
                self.by_group.get(&(terms, inputs.state.shape_of(job).into_owned().into(), job.owner.clone()))
            })
        })
    }

    /// The job's own copy of its group's reason, to add to.
    fn single_out(&mut self, kind: &JobKind, job: JobId) -> Option<&mut Waiting> {
        let common = self.by_group.get(&(kind.terms, kind.shape.clone(), kind.user.clone()))?;
        Some(self.by_job.entry(job).or_insert_with(|| common.clone()))
    }
}

/// Runs a pass, and shows `read` how it ended, and why each job was left waiting.
pub(crate) fn replay<T>(
    inputs: Inputs,
    mut memory: Memory,
    shared: &SharedView,
    read: impl FnOnce(&Pass, Found) -> T,
) -> T {
    // It is borrowed, so that whoever asks meanwhile need not wait, and builds another.
    let (mut view, jobs) = std::mem::take(&mut *shared.0.lock().unwrap());
    // It has missed plans, so a job may have left the queue and come back unseen.
    if !view.groups.is_empty() {
        let changed = jobs.diff(inputs.state.jobs());
        view.starting.extend(
            changed.filter_map(
                |change| {
                    if let DiffItem::Update { new: (&id, _), .. } = change { Some(id) } else { None }
                },
            ),
        );
    }
    let standings = inputs.state.standings(inputs.cluster, inputs.now);
    view.update(inputs, &standings);
    let mut pass = Pass::new(inputs, standings, &mut view, &mut memory);
    pass.run();
    let result = read(&pass, pass.reasons());
    *shared.0.lock().unwrap() = (view, inputs.state.jobs().clone());
    result
}

impl Pass<'_> {
    fn reasons(&self) -> Found {
        let (Inputs { state, cluster, now, .. }, mut diagnosis) = (self.draft.inputs, Diagnosis::new(self));
        let by_group = self.groups.heads().filter_map(|head| {
            let (kind, first) = (head.kind, head.entries().find(|entry| !self.started.contains(&entry.job))?);
            Some((
                (kind.terms, kind.shape.clone(), kind.user.clone()),
                Waiting::unplanned(diagnosis.obstacle(kind, first)),
            ))
        });
        let mut found = Found {
            by_group: by_group.collect(),
            by_job: BTreeMap::new(),
            paused: state
                .pauses()
                .contains_key(cluster)
                .then(|| Waiting::unplanned(Obstacle::Paused { cluster: cluster.clone() })),
            standings: self.draft.standings.clone(),
        };
        let block = |host: usize, gpus| self.draft.block(host, gpus);
        let funded = self.groups.heads().filter(|head| head.kind.is_laid_out());
        let line = self.in_order(funded, |_| false).take(PREDICTED_MAX).zip(0..);
        let weighed = line.map(|((kind, entry), place)| (kind, entry, 1.0 / (1.0 + f64::from(place) / HALF_WEIGHT_AT)));
        let layout = self.lay_out(&weighed.collect::<Vec<_>>(), Purpose::Predict);
        for (kind, entry, start, gpus) in layout.jobs.into_iter().filter(|&(_, _, start, _)| start > now) {
            let planned = gpus.iter().map(|gpus| block(gpus.node, GpuSet::from_bits(gpus.mask))).collect();
            if let Some(waiting) = found.single_out(kind, entry.job) {
                (waiting.expected_start, waiting.planned) = (Some(start), planned);
            }
        }
        // The head of the line needs no guess, whether or not it needed a reservation.
        if let Some((kind, entry)) = self.first_blocked.and_then(|job| self.groups.place(job))
            && let Some(fit) = self
                .request(kind, entry)
                .best(&self.draft)
                .filter(|fit| (now..Timestamp::NEVER).contains(&fit.clear_at()))
            && let Some(waiting) =
                found.single_out(kind, entry.job).filter(|waiting| waiting.obstacle != Obstacle::HeldForServices)
            && waiting.expected_start.is_none_or(|start| fit.clear_at() < start)
        {
            waiting.expected_start = Some(fit.clear_at());
            waiting.planned = fit.blocks().map(|(host, gpus)| block(host, gpus)).collect();
        }
        for reservation in &self.draft.reservations {
            let kind = self.groups.place(reservation.job).expect("only a job in the queue has a reservation").0;
            let waiting = found.single_out(kind, reservation.job).expect("a job that starts gives up its reservation");
            waiting.reserved =
                reservation.blocks.iter().map(|&(host, _)| self.draft.hosts[host].node.name.clone()).collect();
            waiting.expected_start =
                Some(reservation.at).filter(|&at| at < Timestamp::NEVER).or(waiting.expected_start);
        }
        for waiting in found.by_group.values_mut().chain(found.by_job.values_mut()) {
            if let Obstacle::Maintenance { until, .. } = waiting.obstacle {
                waiting.expected_start = waiting.expected_start.max(Some(until));
            }
        }
        let claimed = state.claims().iter().map(|(&job, claim)| (job, Some(claim.expected_at)));
        let starting = claimed.chain(self.started.iter().map(|&job| (job, None)));
        found.by_job.extend(
            starting.map(|(job, expected_start)| {
                (job, Waiting { expected_start, ..Waiting::unplanned(Obstacle::Starting) })
            }),
        );
        found
    }
}
