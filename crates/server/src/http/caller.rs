//! Who is calling, and what they may do through the leader.

use std::{sync::Arc, time::Instant};

use axum::{
    Json,
    extract::FromRequestParts,
    http::{HeaderValue, header, request::Parts},
};
use slotwise_consensus::Unavailable;
use slotwise_model::{ClusterName, Role, Timestamp, Token};
use slotwise_state::{Access, Author, Command, Job, Outcome, Refusal, State};

use crate::{
    http::{
        context::Context,
        cost::Cost,
        differences,
        error::{Answer, ApiError},
        throttle::Pass,
    },
    leader::handles::ApiHandles,
};

/// Anyone, calling the working leader. Any other replica sends them there.
pub(crate) struct Leading(pub Arc<ApiHandles>);

impl FromRequestParts<Context> for Leading {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, replica: &Context) -> Result<Self, ApiError> {
        let Some(leader) = replica.leader.now() else {
            let other =
                replica.consensus.leader().filter(|leader| leader != replica.consensus.me()).ok_or(Unavailable)?;
            let path = request.uri.path_and_query().map_or("/", |path| path.as_str());
            return Err(ApiError::Elsewhere { url: format!("{}{path}", other.api) });
        };
        Ok(Self(leader))
    }
}

/// A known user, calling the working leader.
pub(crate) struct Caller {
    pub leader: Arc<ApiHandles>,
    pub replica: Context,
    pub author: Author,
    pass: Pass,
}

impl FromRequestParts<Context> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, replica: &Context) -> Result<Self, ApiError> {
        let Leading(leader) = Leading::from_request_parts(request, replica).await?;
        let author = authenticate(request, replica, &leader.leadership.state(), leader.leadership.now())?;
        Ok(Self {
            pass: replica.throttle.admit(author.name(), Instant::now())?,
            author,
            leader,
            replica: replica.clone(),
        })
    }
}

impl Caller {
    pub async fn propose(&self, command: Command) -> Result<Outcome, ApiError> {
        let (leadership, cost) = (&self.leader.leadership, Cost::of(&command, &self.leader.leadership.state()));
        Ok(self
            .pass
            .write(cost, leadership.consensus.propose(leadership.term, self.author.clone(), command))
            .await???)
    }

    /// Off the threads that answer calls, and in turn with all else that is slow.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce(&ApiHandles) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let leader = self.leader.clone();
        Ok(self.pass.compute(move || work(&leader)).await?)
    }

    /// The same for slow work that has a thread of its own.
    pub async fn in_turn<T>(&self, work: impl Future<Output = T>) -> T {
        let _turns = self.pass.turn_to_compute().await;
        work.await
    }

    /// The one asked for, or else the caller's default.
    pub fn cluster(&self, state: &State, asked: Option<ClusterName>) -> Result<Option<ClusterName>, Refusal> {
        asked.iter().try_for_each(|cluster| state.check_cluster(cluster))?;
        Ok(asked.or_else(|| state.policy().cluster_of(&self.author.name()).cloned()))
    }

    /// A job's environment and output may hold secrets, so an admin sees another's only once that is on record.
    pub async fn require_inside(&self, job: &Job, part: &'static str) -> Result<(), ApiError> {
        self.author.require(Role::User, "look inside a job")?;
        self.author.require_owner(&job.owner, Role::Admin, format_args!("the {part} of job {}", job.id))?;
        let (gate, read) = (&self.replica.audit_gate, (self.author.name(), job.submitted_as(), part));
        if read.0 != job.owner && !gate.is_read_recorded(&read) {
            self.propose(Command::Note(Access::Read { job: read.1, part: part.into() })).await?;
            gate.note_read(read);
        }
        Ok(())
    }

    /// What runs in a job acts as its owner, and is in no audit trail. So not even an admin may.
    pub fn require_own(&self, job: &Job) -> Result<(), Refusal> {
        self.author.require(Role::User, "act inside a job")?;
        let is_own = self.author.name() == job.owner;
        if is_own { Ok(()) } else { Err(Refusal::OwnerOnly { job: job.id, owner: job.owner.clone() }) }
    }

    /// For a command whose outcome is what it has changed.
    pub async fn change(&self, command: Command) -> Answer<Vec<slotwise_api::Difference>> {
        Ok(Json(differences::view_all(self.propose(command).await?)))
    }

    pub async fn order(&self, command: Command) -> Answer<slotwise_api::Done> {
        self.propose(command).await.map(|_| Json(slotwise_api::Done {}))
    }
}

/// A known user, calling any replica that hears a leader, with the state by which they were known.
pub(crate) struct Known(pub Arc<State>);

impl FromRequestParts<Context> for Known {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, replica: &Context) -> Result<Self, ApiError> {
        let state = replica.consensus.current_state().ok_or(Unavailable)?;
        authenticate(request, replica, &state, replica.consensus.now())?;
        Ok(Self(state))
    }
}

/// A viewer gets no further than this with anything but a GET, and a token for backups with anything else than one. What
/// the other roles may do, `apply` decides.
fn authenticate(request: &Parts, replica: &Context, state: &State, now: Timestamp) -> Result<Author, Refusal> {
    let author = identify(request.headers.get(header::AUTHORIZATION), replica, state, now)?;
    match author.role() {
        Role::Backup if ["/v1/backups", "/v1/authority"].contains(&request.uri.path()) => {}
        _ if request.method.is_safe() => author.require(Role::Viewer, "look at anything")?,
        _ => author.require(Role::User, "change anything")?,
    }
    Ok(author)
}

pub(crate) fn identify(
    offered: Option<&HeaderValue>,
    replica: &Context,
    state: &State,
    now: Timestamp,
) -> Result<Author, Refusal> {
    let token = bearer(offered).ok_or(Refusal::UnknownToken)?;
    let of_job = replica.secrets(state).credential(&token);
    Ok(Author::User(of_job.map_or_else(|| state.credential(&token.digest(), now), Ok)?))
}

pub(crate) fn bearer(offered: Option<&HeaderValue>) -> Option<Token> {
    let (scheme, token) = offered?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| Token(token.trim().into()))
}
