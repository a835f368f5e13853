//! The secrets of jobs: the keys of a running attempt, and the environment. They rest on the authority's file, so no
//! folder or backup gives them away.

use slotwise_certificates::{Authority, Secret};
use slotwise_consensus::Consensus;
use slotwise_model::{AttemptId, Environment, JobAccess, JobId, JobNode, Program, Role, Session, Timestamp, Token};
use slotwise_state::{Credential, Job, Refusal, State, check_program};

const TOKEN_PREFIX: &str = "job.";

pub(crate) struct Secrets<'a> {
    pub authority: &'a Authority,
    pub state: &'a State,
}

impl Secrets<'_> {
    /// This is the last place at which it can be checked.
    pub fn seal(&self, program: &Program, environment: &Environment) -> Result<Environment, Refusal> {
        if environment.ciphertext().is_some() {
            return Err(Refusal::invalid("env", "a variable has no name: give it one"));
        }
        check_program(program, environment)?;
        Ok(self.in_use().seal(environment))
    }

    pub fn unseal(&self, environment: &Environment) -> Result<Environment, Refusal> {
        let lost = || Refusal::invalid("environment", Environment::CANNOT_BE_UNSEALED);
        self.authority.secrets().unseal(environment).ok_or_else(lost)
    }

    pub fn in_use(&self) -> &Secret {
        self.authority.secret(self.state.secret_at(Timestamp::NEVER))
    }

    pub fn access(&self, consensus: &Consensus, job: &Job, attempt: u32, nodes: Vec<JobNode>) -> JobAccess {
        let session = session(self.authority, consensus, self.token(job, attempt));
        JobAccess { job: job.id, attempt, key: self.secret("steps", job, attempt), nodes, session }
    }

    /// If `token` is that of an attempt that runs. It acts as the job's owner, with no more than a user's role.
    pub fn credential(&self, token: &Token) -> Option<Credential> {
        let mut parts = token.0.strip_prefix(TOKEN_PREFIX)?.split('.');
        let id = AttemptId { job: JobId(parts.next()?.parse().ok()?), number: parts.next()?.parse().ok()? };
        let job = self.state.jobs().get(&id.job).filter(|job| job.current().is_some_and(|it| it.id == id))?;
        let name = format!("job-{}", id.job).parse().ok()?;
        let is_right =
            self.token(job, id.number).digest() == token.digest() && self.state.check_enabled(&job.owner).is_ok();
        is_right.then(|| Credential { user: job.owner.clone(), role: Role::User, token: name, digest: None })
    }

    fn token(&self, job: &Job, attempt: u32) -> Token {
        Token(format!("{TOKEN_PREFIX}{}.{attempt}.{}", job.id, self.secret("api", job, attempt).0))
    }

    /// With the owner in it, since a node names the owner of a job that is adopted after a restore.
    fn secret(&self, purpose: &str, job: &Job, attempt: u32) -> Token {
        let control_plane = self.state.id().unwrap_or_default();
        let started_at = job.attempt(attempt).map_or(Timestamp::NEVER, |attempt| attempt.started_at);
        self.authority
            .secret(self.state.secret_at(started_at))
            .token(&format!("{purpose} {control_plane} {} {attempt} {}", job.id, job.owner))
    }
}

pub(crate) fn session(authority: &Authority, consensus: &Consensus, token: Token) -> Session {
    let replicas = consensus.members().1.into_iter().map(|member| member.api).collect();
    Session { token, replicas, authority: authority.trusted_pem() }
}
