//! Single sign-on. These routes need no token, and the leader keeps nothing between them.

use axum::{Json, extract::State as Shared};
use slotwise_api as api;
use slotwise_certificates::new_token;
use slotwise_model::SignOn;
use slotwise_state::{Command, ProviderLogin, Refusal};

use crate::{
    http::{body::Body, caller::Leading, context::Context, error::Answer},
    provider::Person,
    secrets::session,
};

fn settings(Leading(leader): &Leading) -> Result<SignOn, Refusal> {
    let off = || {
        Refusal::invalid("sign-on", "there is no provider: log in on a login node, or have an admin set policy.sign_on")
    };
    leader.leadership.state().policy().sign_on().cloned().ok_or_else(off)
}

pub(crate) async fn offer(leading: Leading) -> Answer<api::SignOnOffer> {
    Ok(Json(api::SignOnOffer { issuer: settings(&leading).ok().map(|settings| settings.issuer) }))
}

pub(crate) async fn begin(
    leading: Leading,
    Shared(replica): Shared<Context>,
    Body(request): Body<api::SignOnRequest>,
) -> Answer<api::SignOnChallenge> {
    Ok(Json(replica.provider.begin(&settings(&leading)?, request.redirect_uri).await?))
}

pub(crate) async fn finish(
    leading: Leading,
    Shared(replica): Shared<Context>,
    Body(answer): Body<api::SignOnAnswer>,
) -> Answer<api::SignedOn> {
    let person = replica.provider.finish(&settings(&leading)?, answer).await?;
    let_in(leading, &replica, person).await
}

pub(crate) async fn renew(
    leading: Leading,
    Shared(replica): Shared<Context>,
    Body(renewal): Body<api::SignOnRenewal>,
) -> Answer<api::SignedOn> {
    let person = replica.provider.renew(&settings(&leading)?, renewal.refresh_token).await?;
    let_in(leading, &replica, person).await
}

async fn let_in(Leading(leader): Leading, replica: &Context, person: Person) -> Answer<api::SignedOn> {
    let (Person { user, subject, groups, refresh_token }, token) = (person, new_token()?);
    leader
        .leadership
        .propose(Command::SignOn(ProviderLogin { user, subject, groups, token: token.digest() }))
        .await??;
    Ok(Json(api::SignedOn { session: session(&replica.authority, &replica.consensus, token), refresh_token }))
}
