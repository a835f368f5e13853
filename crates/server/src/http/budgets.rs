//! The tree of budgets, and how each stands.

use axum::{
    Json,
    extract::{Path, Query},
};
use slotwise_api as api;
use slotwise_model::BudgetPath;
use slotwise_state::{Command, Target};

use crate::http::{body::Body, caller::Caller, error::Answer, parameters::Named};

pub(crate) async fn list(caller: Caller, Query(query): Query<api::BudgetsQuery>) -> Answer<Vec<api::Budget>> {
    let state = caller.leader.leadership.read().await?;
    let cluster = caller.cluster(&state, query.cluster)?;
    let standings = cluster.as_ref().map(|cluster| state.standings(cluster, caller.leader.leadership.now()));
    let budgets = state.budgets().iter().map(|spec| {
        let row = standings.as_ref().map(|all| (all, all.row_of(Some(&spec.name))));
        let (standing, use_over_share) =
            row.map(|(all, row)| (all.rows()[row].clone(), all.use_over_share(row))).unwrap_or_default();
        api::Budget {
            name: spec.name.clone(),
            cluster: cluster.clone(),
            lookback: state.policy().lookback(),
            fraction: standing.share,
            owed_gpu_hours: standing.entitled_gpu_hours,
            delivered_gpu_hours: standing.used_gpu_hours,
            held_gpus: standing.held_gpus,
            standing: use_over_share,
            spec: spec.clone(),
        }
    });
    Ok(Json(budgets.collect()))
}

pub(crate) async fn rename(
    caller: Caller,
    Body(api::BudgetMove { from, to }): Body<api::BudgetMove>,
) -> Answer<Vec<api::Difference>> {
    caller.change(Command::MoveBudget { from, to }).await
}

pub(crate) async fn delete(caller: Caller, Path(Named { name }): Path<Named<BudgetPath>>) -> Answer<api::Done> {
    caller.order(Command::Delete(Target::Budget(name))).await
}
