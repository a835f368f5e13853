//! The OpenID Connect provider: the authorization code flow with PKCE, and who it says that a user is.

use std::{collections::BTreeSet, error::Error, pin::Pin, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use openidconnect::{
    AccessToken, AsyncHttpClient, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet,
    EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge,
    PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, Scope, StandardErrorResponse, TokenResponse,
    core::{CoreAuthenticationFlow, CoreClient, CoreErrorResponseType, CoreProviderMetadata, CoreTokenResponse},
};
use serde_json::{Map, Value};
use slotwise_api::{SignOnAnswer, SignOnChallenge};
use slotwise_model::{Principal, SignOn, Token, UserName};
use tokio::sync::{OnceCell, Semaphore};

const TIMEOUT: Duration = Duration::from_secs(4);
/// Anyone can ask to log in, and that must not become a flood at the provider.
const CALLS_AT_ONCE_MAX: usize = 16;

type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;
type Claims = Map<String, Value>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ProviderError {
    #[error("{0}")]
    Refused(String),
    #[error("{0}; have an admin check policy.sign_on, and that the replicas reach the provider")]
    Failed(String),
}

pub(crate) struct Person {
    pub user: UserName,
    pub subject: String,
    pub groups: BTreeSet<Principal>,
    pub refresh_token: Option<Token>,
}

pub(crate) struct Provider {
    secret: Option<Token>,
    /// Made once needed, since that reads the machine's certificates.
    http: OnceCell<reqwest::Client>,
    turns: Semaphore,
}

/// With all its causes.
fn words(error: &(dyn Error + 'static)) -> String {
    Vec::from_iter(std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string)).join(": ")
}

fn failed(error: impl Error + 'static) -> ProviderError {
    ProviderError::Failed(words(&error))
}

impl Provider {
    pub fn new(secret: Option<Token>) -> Self {
        Self { secret, http: OnceCell::new(), turns: Semaphore::new(CALLS_AT_ONCE_MAX) }
    }

    pub async fn begin(&self, settings: &SignOn, redirect_uri: String) -> Result<SignOnChallenge, ProviderError> {
        let client = self.client(settings).await?.set_redirect_uri(redirect(redirect_uri)?);
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let request =
            client.authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random);
        let (url, state, nonce) =
            request.add_scopes(settings.scopes.iter().cloned().map(Scope::new)).set_pkce_challenge(challenge).url();
        let (state, nonce, verifier) = (state.into_secret(), nonce.secret().clone(), Token(verifier.into_secret()));
        Ok(SignOnChallenge { url: url.into(), state, nonce, verifier })
    }

    pub async fn finish(&self, settings: &SignOn, answer: SignOnAnswer) -> Result<Person, ProviderError> {
        let client = self.client(settings).await?.set_redirect_uri(redirect(answer.redirect_uri)?);
        let request = client.exchange_code(AuthorizationCode::new(answer.code.0)).map_err(failed)?;
        let tokens = request.set_pkce_verifier(PkceCodeVerifier::new(answer.verifier.0)).request_async(self).await;
        self.person(settings, &client, tokens.map_err(not_granted)?, Some(Nonce::new(answer.nonce))).await
    }

    pub async fn renew(&self, settings: &SignOn, refresh_token: Token) -> Result<Person, ProviderError> {
        let (client, token) = (self.client(settings).await?, RefreshToken::new(refresh_token.0));
        let tokens = client.exchange_refresh_token(&token).map_err(failed)?.request_async(self).await;
        self.person(settings, &client, tokens.map_err(not_granted)?, None).await
    }

    /// The provider's keys are fetched each time, so it can change them at will.
    async fn client(&self, settings: &SignOn) -> Result<Client, ProviderError> {
        let issuer = IssuerUrl::new(settings.issuer.clone()).map_err(failed)?;
        let metadata = CoreProviderMetadata::discover_async(issuer, self).await.map_err(failed)?;
        let secret = self.secret.clone().map(|secret| ClientSecret::new(secret.0));
        Ok(CoreClient::from_provider_metadata(metadata, ClientId::new(settings.client_id.clone()), secret))
    }

    /// A login needs an ID token with its `nonce`. A renewal has no nonce, and may come with no ID token.
    async fn person(
        &self,
        settings: &SignOn,
        client: &Client,
        tokens: CoreTokenResponse,
        nonce: Option<Nonce>,
    ) -> Result<Person, ProviderError> {
        let mut claims = match (tokens.id_token(), nonce) {
            (None, Some(_)) => return Err(ProviderError::Failed("the provider gave no ID token".into())),
            (None, None) => Claims::new(),
            (Some(id_token), nonce) => {
                let is_fresh = |given: Option<&Nonce>| match nonce {
                    Some(expected) if given.map(Nonce::secret) != Some(expected.secret()) => {
                        Err("it is for another login".to_string())
                    }
                    _ => Ok(()),
                };
                id_token
                    .claims(&client.id_token_verifier(), is_fresh)
                    .map_err(|error| ProviderError::Refused(words(&error)))?;
                // The library has verified it, and keeps only the standard claims.
                let payload = BASE64_URL_SAFE_NO_PAD.decode(id_token.to_string().split('.').nth(1).unwrap_or_default());
                serde_json::from_slice(&payload.map_err(failed)?).map_err(failed)?
            }
        };
        if [&settings.user_claim, &settings.groups_claim].iter().any(|&claim| !claims.contains_key(claim))
            && let Some(url) = client.user_info_url()
        {
            let more = self.user_info(url.as_str(), tokens.access_token()).await?;
            if claims.get("sub").is_some_and(|subject| more.get("sub") != Some(subject)) {
                return Err(ProviderError::Refused("the provider spoke of two different people".into()));
            }
            claims = more.into_iter().chain(claims).collect();
        }
        read_person(settings, &claims, tokens.refresh_token().map(|token| Token(token.secret().clone())))
    }

    async fn user_info(&self, url: &str, token: &AccessToken) -> Result<Claims, ProviderError> {
        let ask = async {
            self.http().await?.get(url).bearer_auth(token.secret()).send().await?.error_for_status()?.json().await
        };
        ask.await.map_err(failed)
    }

    async fn http(&self) -> reqwest::Result<&reqwest::Client> {
        let build =
            async || reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT).build();
        self.http.get_or_try_init(build).await
    }
}

impl<'c> AsyncHttpClient<'c> for Provider {
    type Error = reqwest::Error;
    type Future = Pin<Box<dyn Future<Output = reqwest::Result<HttpResponse>> + Send + 'c>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let _turn = self.turns.acquire().await;
            let answer = self.http().await?.execute(request.try_into()?).await?;
            // A provider that is down has refused nobody.
            let answer = if answer.status().is_server_error() { answer.error_for_status()? } else { answer };
            let mut response = HttpResponse::new(Vec::new());
            (*response.status_mut(), *response.headers_mut()) = (answer.status(), answer.headers().clone());
            *response.body_mut() = answer.bytes().await?.into();
            Ok(response)
        })
    }
}

fn redirect(uri: String) -> Result<RedirectUrl, ProviderError> {
    RedirectUrl::new(uri).map_err(|error| ProviderError::Refused(format!("redirect_uri is no URL: {error}")))
}

fn not_granted(
    error: RequestTokenError<reqwest::Error, StandardErrorResponse<CoreErrorResponseType>>,
) -> ProviderError {
    let is_about_us = |kind: &CoreErrorResponseType| {
        matches!(kind, CoreErrorResponseType::InvalidClient | CoreErrorResponseType::UnauthorizedClient)
    };
    match error {
        RequestTokenError::Request(error) => failed(error),
        RequestTokenError::ServerResponse(answer) if is_about_us(answer.error()) => ProviderError::Failed(format!(
            "the provider does not accept this client_id with this --sign-on-secret-file ({answer})"
        )),
        RequestTokenError::ServerResponse(answer) => {
            ProviderError::Refused(format!("the provider refused ({answer}): log in again"))
        }
        other => ProviderError::Refused(format!("the provider refused ({other}): log in again")),
    }
}

/// A group whose name could not be written in a budget is left out.
fn read_person(settings: &SignOn, claims: &Claims, refresh_token: Option<Token>) -> Result<Person, ProviderError> {
    let text = |claim: &str| {
        let absent = || {
            format!(
                "the provider sent no claim {claim}, and only {}",
                Vec::from_iter(claims.keys().cloned()).join(", ")
            )
        };
        claims.get(claim).and_then(Value::as_str).ok_or_else(|| ProviderError::Failed(absent()))
    };
    let user = text(&settings.user_claim)?.parse().map_err(|error| ProviderError::Refused(format!("{error}")))?;
    if settings.user_claim == "email" && claims.get("email_verified") != Some(&Value::Bool(true)) {
        return Err(ProviderError::Refused("the provider has not verified your mail address".into()));
    }
    let groups = claims
        .get(&settings.groups_claim)
        .map_or(&[][..], |it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
    // Keycloak writes a group as its path.
    let groups = groups.iter().filter_map(|group| format!("@{}", group.as_str()?.trim_start_matches('/')).parse().ok());
    Ok(Person {
        user,
        subject: format!("{} {}", settings.issuer, text("sub")?),
        groups: groups.collect(),
        refresh_token,
    })
}

#[test]
fn a_person_is_read_from_the_claims_that_the_policy_names_and_an_unverified_address_is_nobody() {
    let claims = serde_json::json!({ "sub": "7", "preferred_username": "ann", "email": "a@lab", "groups": ["/ml", "a b", 3], "team": "x" });
    let read = |user: &str, groups: &str| {
        let settings = SignOn { user_claim: user.into(), groups_claim: groups.into(), ..SignOn::default() };
        let person = read_person(&settings, claims.as_object().unwrap(), None).map_err(|error| error.to_string())?;
        Ok::<_, String>(Vec::from_iter(person.groups.iter().map(|group| format!("{} {group}", person.user))))
    };
    assert_eq!(
        [read("preferred_username", "groups"), read("preferred_username", "team")],
        [Ok(vec!["ann @ml".into()]), Ok(vec!["ann @x".into()])]
    );
    assert!(
        read("email", "groups").unwrap_err().contains("not verified")
            && read("uid", "groups").unwrap_err().contains("no claim uid")
    );
}
