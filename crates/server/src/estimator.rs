//! The actor that learns run times from past jobs, and tells the planners how long each present one should take.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use ractor::{Actor, ActorProcessingErr, ActorRef};
use slotwise_planner::live::run_times;
use slotwise_state::State;
use tokio::task::spawn_blocking;

use crate::office::Office;

const INTERVAL_MIN: Duration = Duration::from_millis(250);
/// It rests this many times as long as it worked, so that a long history or queue cannot take a core.
const REST_FACTOR: u32 = 20;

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
                *office.estimator.lock().unwrap() = Arc::new(run_times::train(&state));
                known.clear();
            }
            let run_times = run_times::of_all(&office.estimator(), &state, &known, office.consensus.now());
            office
                .outlook
                .send_if_modified(|outlook| std::mem::replace(&mut outlook.run_times, run_times) != outlook.run_times);
        };
        spawn_blocking(round).await?;
        myself.send_after(INTERVAL_MIN.max(started.elapsed() * REST_FACTOR), || ());
        Ok(())
    }
}
