//! Tokens, how far nodes are trusted, the audit trail and the accounting records.

use axum::{
    Json,
    extract::{Path, Query, State as Shared},
};
use slotwise_api as api;
use slotwise_certificates::{JoinToken, new_token};
use slotwise_consensus::Unavailable;
use slotwise_model::{NodeName, Role, Span, Token, TokenName, UserName};
use slotwise_state::{Author, Command, Grant, NewGrant, Permission};

use crate::http::{
    body::Body,
    caller::{Caller, Known},
    context::Context,
    differences,
    error::{Answer, ApiError},
    parameters::{Named, OfUser, TokenOfUser},
};

const TOKEN_LIFE_DEFAULT: Span = Span::from_days(30);
const JOIN_TOKEN_LIFE_DEFAULT: Span = Span::from_days(1);
const CHANGES_PER_PAGE: usize = 1000;

pub(crate) async fn me(caller: Caller) -> Answer<api::Me> {
    let Author::User(own) = &caller.author else { unreachable!("a caller has a token") };
    let groups = caller
        .leader
        .leadership
        .read()
        .await?
        .aliases_at(&own.user, caller.leader.leadership.now())
        .into_iter()
        .filter(|alias| alias.is_group());
    Ok(Json(api::Me { user: own.user.clone(), role: own.role, token: own.token.clone(), groups: groups.collect() }))
}

/// An admin sees everyone's.
pub(crate) async fn tokens(Caller { leader, author, .. }: Caller) -> Answer<Vec<api::Grant>> {
    let (state, now) = (leader.leadership.read().await?, leader.leadership.now());
    let visible = state.grants().filter(|grant| author.role() == Role::Admin || grant.user == author.name());
    let mut grants: Vec<_> = visible.filter(|grant| !grant.name.is_login() || grant.expires_at > now).collect();
    grants.sort_by_key(|grant| (&grant.user, &grant.name, grant.created_at));
    let view = |grant: &Grant| {
        let Grant { user, name, permission, created_at, expires_at, .. } = grant.clone();
        let (role, node) = match permission {
            Permission::Act(role) => (Some(role), None),
            Permission::Join(node) => (None, node),
        };
        api::Grant { user, name, role, node, created_at, expires_at, expired: expires_at <= now }
    };
    Ok(Json(grants.into_iter().map(view).collect()))
}

pub(crate) async fn issue_token(caller: Caller, Body(new): Body<api::NewToken>) -> Answer<api::IssuedToken> {
    let (user, permission) =
        (new.user.unwrap_or_else(|| caller.author.name()), Permission::Act(new.role.unwrap_or(Role::User)));
    let token = issue(&caller, user, new.name, permission, new.expires.unwrap_or(TOKEN_LIFE_DEFAULT)).await?;
    Ok(Json(api::IssuedToken { token }))
}

pub(crate) async fn issue_join_token(
    caller: Caller,
    Shared(replica): Shared<Context>,
    Body(new): Body<api::NewJoinToken>,
) -> Answer<api::IssuedToken> {
    let life = new.expires.unwrap_or(JOIN_TOKEN_LIFE_DEFAULT);
    let secret = issue(&caller, caller.author.name(), new.name, Permission::Join(new.node), life).await?;
    Ok(Json(api::IssuedToken { token: JoinToken { secret, pin: replica.authority.certificate().pin() }.reveal() }))
}

async fn issue(
    caller: &Caller,
    user: UserName,
    name: TokenName,
    permission: Permission,
    life: Span,
) -> Result<Token, ApiError> {
    let token = new_token()?;
    caller.propose(Command::AddToken(NewGrant { token: token.digest(), user, name, permission, life })).await?;
    Ok(token)
}

pub(crate) async fn revoke_tokens(caller: Caller, Path(OfUser { user }): Path<OfUser>) -> Answer<api::Done> {
    caller.order(Command::RevokeTokens { user, name: None }).await
}

pub(crate) async fn revoke_token(
    caller: Caller,
    Path(TokenOfUser { user, name }): Path<TokenOfUser>,
) -> Answer<api::Done> {
    caller.order(Command::RevokeTokens { user, name: Some(name) }).await
}

pub(crate) async fn revoke_node(
    caller: Caller,
    Path(Named { name: node }): Path<Named<NodeName>>,
) -> Answer<api::Done> {
    let done = caller.order(Command::RevokeNode { node: node.clone() }).await?;
    caller.leader.outputs.close(&node);
    Ok(done)
}

pub(crate) async fn set_login_node(
    caller: Caller,
    Path(Named { name: node }): Path<Named<NodeName>>,
    Body(api::LoginNodeSetting { vouches }): Body<api::LoginNodeSetting>,
) -> Answer<api::Done> {
    caller.order(Command::SetLoginNode { node, is_login_node: vouches }).await
}

pub(crate) async fn resume(caller: Caller) -> Answer<api::Done> {
    caller.order(Command::ResumeAccess).await
}

pub(crate) async fn authority(_: Known, Shared(replica): Shared<Context>) -> Answer<api::Authority> {
    Ok(Json(api::Authority { pem: replica.authority.trusted_pem() }))
}

pub(crate) async fn accounting(caller: Caller, Query(query): Query<api::AccountingQuery>) -> Result<Vec<u8>, ApiError> {
    caller.leader.leadership.read().await?;
    let page = caller.in_turn(caller.replica.consensus.accounting_after(query.after)).await?;
    Ok(page.ok_or(Unavailable)?)
}

pub(crate) async fn audit(
    Caller { leader, .. }: Caller,
    Query(query): Query<api::AuditQuery>,
) -> Answer<Vec<api::Change>> {
    let state = leader.leadership.read().await?;
    let mut changes = state.changes_after(query.after.unwrap_or(0));
    changes.retain(|change| {
        query.user.as_ref().is_none_or(|user| change.by == *user)
            && query.subject.as_ref().is_none_or(|subject| {
                change
                    .difference
                    .subject
                    .to_string()
                    .strip_prefix(subject)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '/']))
            })
    });
    let first = if query.after.is_some() { 0 } else { changes.len().saturating_sub(CHANGES_PER_PAGE) };
    let page = changes[first..].iter().take(CHANGES_PER_PAGE).map(|change| api::Change {
        number: change.number,
        at: change.at,
        by: change.by.clone(),
        token: change.token.clone(),
        difference: differences::view(&change.difference),
    });
    Ok(Json(page.collect()))
}
