//! The actor that learns run times from past jobs, and tells the planners how long each present one should take.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use imbl::OrdMap;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use slotwise_forecast::runtime::{self, Estimate, Estimator, Run};
use slotwise_model::{JobId, Span, Timestamp};
use slotwise_state::{Job, State, Traits};
use tokio::task::spawn_blocking;

use crate::office::Office;

const INTERVAL_MIN: Duration = Duration::from_millis(250);
/// It rests this many times as long as it worked, so that a long history or queue cannot take a core.
const REST_FACTOR: u32 = 10;

#[derive(Clone)]
pub(crate) struct EstimatorActor(pub Arc<Office>);

impl Actor for EstimatorActor {
    type Msg = ();
    /// The state that it last learned from.
    type State = Option<Arc<State>>;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<()>, (): ()) -> Result<Self::State, ActorProcessingErr> {
        myself.cast(())?;
        Ok(None)
    }

    async fn handle(
        &self,
        myself: ActorRef<()>,
        (): (),
        learned_from: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let (office, state, started) = (self.0.clone(), self.0.consensus.state(), Instant::now());
        let before = learned_from.replace(state.clone());
        let round = move || {
            let mut known = office.outlook.borrow().run_times.clone();
            if before.is_none_or(|before| before.past_runs() != state.past_runs()) {
                *office.estimator.lock().unwrap() = Arc::new(train(&state));
                known.clear();
            }
            let run_times = run_times(&office.estimator(), &state, &known, office.consensus.now());
            office
                .outlook
                .send_if_modified(|outlook| std::mem::replace(&mut outlook.run_times, run_times) != outlook.run_times);
        };
        spawn_blocking(round).await?;
        myself.send_after(INTERVAL_MIN.max(started.elapsed() * REST_FACTOR), || ());
        Ok(())
    }
}

fn train(state: &State) -> Estimator {
    let runs =
        state.past_runs().iter().map(|run| Run { job: described(&run.traits), ran: run.ran, finished: run.finished });
    Estimator::train(&runs.collect::<Vec<_>>())
}

pub(crate) fn described(traits: &Traits) -> runtime::Job<'_> {
    runtime::Job {
        user: traits.user.as_str(),
        name: &traits.name,
        command: &traits.command,
        gpus: Some(traits.gpus),
        gpu_type: traits.gpu_type.as_ref().map_or("", |gpu_type| gpu_type.as_str()),
        time_limit: Some(traits.time_limit).filter(|&limit| limit != Span::FOREVER),
        work: traits.work.as_ref(),
    }
}

/// Of its whole run, given how long it has run so far.
pub(crate) fn estimate(estimator: &Estimator, state: &State, job: &Job, now: Timestamp) -> Estimate {
    estimator.estimate_after(&described(&state.traits(job)), job.ran(now))
}

/// For each job's present or next attempt. One that has outlived its estimate gets another.
fn run_times(estimator: &Estimator, state: &State, known: &OrdMap<JobId, Span>, now: Timestamp) -> OrdMap<JobId, Span> {
    let jobs = state.pending().iter().chain(state.running()).map(|id| &state.jobs()[id]);
    let run_time = |job: &Job| {
        let so_far = job.current().map_or(Span::ZERO, |attempt| now.since(attempt.started_at));
        let still_good = known.get(&job.id).copied().filter(|&expected| expected > so_far);
        still_good.unwrap_or_else(|| so_far + (estimate(estimator, state, job, now).p50 - job.ran(now)))
    };
    jobs.filter(|job| job.service().is_none()).map(|job| (job.id, run_time(job))).collect()
}
