//! Users and their groups, and shutting a user out.

use std::collections::BTreeMap;

use axum::{Json, extract::Path};
use slotwise_api as api;
use slotwise_model::{Principal, UserName};
use slotwise_state::{Command, State, Subject};

use crate::http::{body::Body, caller::Caller, error::Answer, parameters::Named};

pub(crate) async fn list(caller: Caller) -> Answer<Vec<api::User>> {
    let (state, now) = (caller.leader.leadership.read().await?, caller.leader.leadership.now());
    let view = move |state: &State, name: &UserName| {
        let (known, footprint) = (state.user(name), state.footprint(name));
        api::User {
            name: name.clone(),
            groups: state.aliases_at(name, now).into_iter().filter(Principal::is_group).collect(),
            logged_in_at: known.filter(|user| user.voucher.is_some()).map(|user| user.logged_in_at),
            disabled: known
                .and_then(|user| user.disabled.as_ref())
                .map(|it| format!("by {} at {}: {}", it.by, it.at, it.reason)),
            jobs_waiting: footprint.waiting as u64,
            jobs_ended: footprint.ended.jobs,
            bytes: footprint.unfinished.bytes,
        }
    };
    Ok(Json(caller.compute(move |_| state.user_names().into_iter().map(|name| view(&state, name)).collect()).await?))
}

pub(crate) async fn groups(caller: Caller) -> Answer<Vec<api::Group>> {
    let state = caller.leader.leadership.read().await?;
    let listing = caller.compute(move |_| {
        let mut groups = BTreeMap::<Principal, (usize, Vec<String>)>::new();
        for alias in state.user_names().into_iter().flat_map(|name| state.aliases(name)) {
            groups.entry(alias).or_default().0 += 1;
        }
        let operators = state.policy().operators.iter().flatten().map(|name| (name, Subject::Policy));
        let of_budgets = state.budgets().iter().flat_map(|budget| {
            budget.members.union(&budget.managers).map(|name| (name, Subject::Budget(budget.name.clone())))
        });
        for (name, subject) in operators.chain(of_budgets) {
            groups.entry(name.clone()).or_default().1.push(subject.to_string());
        }
        let groups = groups.into_iter().filter(|(name, _)| name.is_group());
        groups.map(|(name, (users, named_by))| api::Group { name, users, named_by }).collect()
    });
    Ok(Json(listing.await?))
}

pub(crate) async fn disable(
    caller: Caller,
    Path(Named { name: user }): Path<Named<UserName>>,
    Body(api::Disabling { reason, services_to: heir }): Body<api::Disabling>,
) -> Answer<Vec<api::Difference>> {
    caller.change(Command::DisableUser { user, reason, heir }).await
}

pub(crate) async fn enable(caller: Caller, Path(Named { name: user }): Path<Named<UserName>>) -> Answer<api::Done> {
    caller.order(Command::EnableUser { user }).await
}
