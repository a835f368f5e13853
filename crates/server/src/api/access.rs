//! Tokens, how far nodes are trusted, and the audit trail.

use axum::{
    Json,
    extract::{Path, Query, State as Shared},
};
use schemars::JsonSchema;
use serde::Deserialize;
use slotwise_model::{NodeName, Role, Span, TokenName, UserName};
use slotwise_rpc::{JoinToken, Token};
use slotwise_state::{Author, Command, Grant, NewGrant, Power};

use super::{Answer, ApiError, Caller, body::Body, fleet::view_difference};
use crate::{json, replica::Replica};

const TOKEN_LIFE_DEFAULT: Span = Span::from_days(30);
const JOIN_TOKEN_LIFE_DEFAULT: Span = Span::from_days(1);
const CHANGES_PER_PAGE: usize = 1000;

pub(super) async fn me(caller: Caller) -> Answer<json::Me> {
    let Author::User(own) = &caller.author else { unreachable!("a caller has a token") };
    let groups = caller.office.read().await?.aliases(&own.user).into_iter().filter(|alias| alias.is_group());
    Ok(Json(json::Me { user: own.user.clone(), role: own.role, token: own.token.clone(), groups: groups.collect() }))
}

/// An admin sees everyone's.
pub(super) async fn tokens(Caller { office, author, .. }: Caller) -> Answer<Vec<json::Grant>> {
    let (state, now) = (office.read().await?, office.consensus.now());
    let visible = state.grants().filter(|grant| author.role() == Role::Admin || grant.user == author.name());
    let mut grants: Vec<_> = visible.filter(|grant| !grant.name.is_login() || grant.expires_at > now).collect();
    grants.sort_by_key(|grant| (&grant.user, &grant.name, grant.created_at));
    let view = |grant: &Grant| {
        let Grant { user, name, power, created_at, expires_at } = grant.clone();
        let (role, node) = match power {
            Power::Act(role) => (Some(role), None),
            Power::Join(node) => (None, node),
        };
        json::Grant { user, name, role, node, created_at, expires_at, expired: expires_at <= now }
    };
    Ok(Json(grants.into_iter().map(view).collect()))
}

pub(super) async fn issue_token(caller: Caller, Body(new): Body<json::NewToken>) -> Answer<json::IssuedToken> {
    let (user, power) = (new.user.unwrap_or_else(|| caller.author.name()), Power::Act(new.role.unwrap_or(Role::User)));
    let token = issue(&caller, user, new.name, power, new.expires.unwrap_or(TOKEN_LIFE_DEFAULT)).await?;
    Ok(Json(json::IssuedToken { token }))
}

pub(super) async fn issue_join_token(
    caller: Caller,
    Shared(replica): Shared<Replica>,
    Body(new): Body<json::NewJoinToken>,
) -> Answer<json::IssuedToken> {
    let life = new.expires.unwrap_or(JOIN_TOKEN_LIFE_DEFAULT);
    let secret = issue(&caller, caller.author.name(), new.name, Power::Join(new.node), life).await?;
    Ok(Json(json::IssuedToken { token: JoinToken { secret, pin: replica.authority.certificate().pin() }.reveal() }))
}

async fn issue(caller: &Caller, user: UserName, name: TokenName, power: Power, life: Span) -> Result<Token, ApiError> {
    let token = Token::generate()?;
    caller.propose(Command::AddToken(NewGrant { token: token.digest(), user, name, power, life })).await?;
    Ok(token)
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Revocation {
    user: UserName,
    name: Option<TokenName>,
}

pub(super) async fn revoke_tokens(
    caller: Caller,
    Path(Revocation { user, name }): Path<Revocation>,
) -> Answer<json::Done> {
    caller.order(Command::RevokeTokens { user, name }).await
}

pub(super) async fn revoke_node(caller: Caller, Path(node): Path<NodeName>) -> Answer<json::Done> {
    let done = caller.order(Command::RevokeNode { node: node.clone() }).await?;
    caller.office.output_lines.close(&node);
    Ok(done)
}

pub(super) async fn let_vouch(
    caller: Caller,
    Path(node): Path<NodeName>,
    Body(json::Vouching { vouches }): Body<json::Vouching>,
) -> Answer<json::Done> {
    caller.order(Command::LetVouch { node, vouches }).await
}

pub(super) async fn audit(
    Caller { office, .. }: Caller,
    Query(query): Query<json::AuditQuery>,
) -> Answer<Vec<json::Change>> {
    let state = office.read().await?;
    let mut changes = state.changes_after(query.after.unwrap_or(0));
    changes.retain(|change| {
        query.user.as_ref().is_none_or(|user| change.by == *user)
            && query.subject.as_ref().is_none_or(|subject| {
                change
                    .difference
                    .subject
                    .strip_prefix(subject)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '/']))
            })
    });
    let first = if query.after.is_some() { 0 } else { changes.len().saturating_sub(CHANGES_PER_PAGE) };
    let page = changes[first..].iter().take(CHANGES_PER_PAGE).map(|change| json::Change {
        number: change.number,
        at: change.at,
        by: change.by.clone(),
        token: change.token.clone(),
        difference: view_difference(&change.difference),
    });
    Ok(Json(page.collect()))
}
