//! Why a job stands as it does, and how one would if it were submitted.

use axum::{Json, extract::Path};
use slotwise_api as api;
use slotwise_scheduler::{Explanation, Inquiry, Predictions};
use slotwise_state::{Command, Entry, Outcome, Refusal, State};

use crate::{
    http::{
        body::Body,
        caller::Caller,
        error::Answer,
        jobs::{submission, warnings},
        parameters::Numbered,
    },
    leader::estimator::Estimates,
    leader::handles::ApiHandles,
};

pub(crate) async fn explain(caller: Caller, Path(Numbered { id }): Path<Numbered>) -> Answer<api::Explanation> {
    let state = caller.leader.leadership.read().await?;
    Ok(Json(caller.compute(move |leader| inquire(leader, &state, |inquiry| inquiry.explain(id))).await??))
}

/// The submission is applied to a copy of the state, so it is refused exactly as a real one would be.
pub(crate) async fn preview(caller: Caller, Body(new): Body<api::NewJob>) -> Answer<api::Explanation> {
    let (mut state, author) = (State::clone(&*caller.leader.leadership.read().await?), caller.author.clone());
    let command = Command::Submit(Box::new(submission(&caller, new, None)?));
    let preview = caller.compute(move |leader| -> Result<_, Refusal> {
        let Outcome::Submitted(id) = state.apply(&Entry { at: leader.leadership.now(), author, command })? else {
            unreachable!("a submission that is not refused makes a job")
        };
        let warnings = state.members(id)?.take(1).flat_map(|job| warnings(&state, job)).collect();
        Ok(api::Explanation { warnings, ..inquire(leader, &state, |inquiry| inquiry.preview(id))? })
    });
    Ok(Json(preview.await??))
}

fn inquire(
    leader: &ApiHandles,
    state: &State,
    ask: impl FnOnce(Inquiry) -> Result<Explanation, Refusal>,
) -> Result<api::Explanation, Refusal> {
    let (Estimates { estimator, mut run_times }, now) = (leader.estimates.borrow().clone(), leader.leadership.now());
    // The estimator's next round has yet to come to the newest jobs.
    run_times.update(&estimator, state, [], now);
    let predicted = Predictions { run_times: run_times.expected, ..leader.predictions() };
    let plans: Vec<_> = leader.plans.borrow().values().map(|(_, reasons)| reasons.clone()).collect();
    let told = ask(Inquiry { state, predicted: &predicted, plans: &plans, now })?;
    let sooner =
        told.sooner.into_iter().map(|(change, at)| api::Alternative { flag: change.flag(), expected_start: at });
    Ok(api::Explanation {
        sentences: told.sentences,
        warnings: Vec::new(),
        waiting: told.waiting.map(|waiting| serde_json::json!(waiting)),
        expected_start: told.expected_start,
        start_from: told.start_range.as_ref().map(|range| *range.start()),
        start_by: told.start_range.as_ref().map(|range| *range.end()),
        expected_nodes: told.expected_nodes,
        ahead: told.ahead,
        sooner: sooner.collect(),
    })
}
