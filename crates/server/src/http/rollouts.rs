//! How a service's rollout stands, and steering it.

use axum::extract::Path;
use slotwise_api::{self as api, RolloutState};
use slotwise_model::{ServiceName, Timestamp};
use slotwise_state::{Command, Job, Service, State, TrialState};

use crate::http::{body::Body, caller::Caller, endpoints::endpoint, error::Answer, parameters::Named};

pub(crate) fn view(state: &State, service: &Service, now: Timestamp) -> api::Rollout {
    let staying =
        || state.replicas_of(service).filter(|job| job.current().is_none_or(|attempt| attempt.stop.is_none()));
    let (new, old): (Vec<_>, Vec<_>) = staying().partition(|job| job.revision() == Some(service.revision));
    let is_ready = |job: &&&Job| job.current().is_some_and(|attempt| attempt.ready);
    let waits_for = || match new.iter().find(|job| !is_ready(job)) {
        Some(job) if job.attempts.is_empty() => format!("job {} waits for its GPUs to be vacated", job.id),
        Some(job) => format!("job {} is not ready yet", job.id),
        None if state.gains_left(service, now).min(state.releases_left(service, now)) < service.spec.replica_gpus() => {
            "it waits for max_swaps to allow another swap".into()
        }
        None => format!(
            "it waits for room: a new replica needs {} GPUs that no protected job holds",
            service.spec.replica_gpus()
        ),
    };
    let name = &service.spec.name;
    let (rollout_state, reason) = match service.trial.as_ref().map(|trial| trial.state) {
        Some(TrialState::Starting { .. }) => (RolloutState::Trying, Some(waits_for())),
        Some(TrialState::Paused) => {
            (RolloutState::Paused, Some(format!("it waits for `slotwise rollout promote {name}`")))
        }
        Some(TrialState::Failed { replica }) => {
            let logs = replica.map(|job| format!(": see `slotwise logs {job}`")).unwrap_or_default();
            (
                RolloutState::Failed,
                Some(format!("the new version never became ready, and the last good one serves{logs}")),
            )
        }
        None if !old.is_empty()
            || (!service.is_proven
                && !new.iter().any(|job| is_ready(&job))
                && (service.spec.min_replicas > 0 || !new.is_empty())) =>
        {
            (RolloutState::Updating, Some(waits_for()))
        }
        None => (RolloutState::Done, None),
    };
    let canary =
        new.iter().find(is_ready).filter(|_| rollout_state == RolloutState::Paused).and_then(|job| job.current());
    let canary = canary.map(|attempt| endpoint(state, service, attempt));
    api::Rollout {
        state: rollout_state,
        updated: new.iter().filter(is_ready).count(),
        outdated: old.len(),
        reason,
        canary,
    }
}

pub(crate) async fn promote(
    caller: Caller,
    Path(Named { name: service }): Path<Named<ServiceName>>,
    Body(api::AtRevision { revision }): Body<api::AtRevision>,
) -> Answer<api::Done> {
    caller.order(Command::Promote { service, revision }).await
}

pub(crate) async fn undo(
    caller: Caller,
    Path(Named { name: service }): Path<Named<ServiceName>>,
    Body(api::AtRevision { revision }): Body<api::AtRevision>,
) -> Answer<api::Done> {
    caller.order(Command::Undo { service, revision }).await
}
