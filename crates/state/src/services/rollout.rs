//! From one version of a service to the next: a trial, its promotion or failure, and the way back.

use std::sync::Arc;

use slotwise_model::{JobId, Role, ServiceName, ServiceSpec, Span, Timestamp};

use crate::{Author, Job, Outcome, Refusal, Service, State, Subject, Trial, TrialState, Version, refusal::require};

impl Service {
    /// A version that was good is taken back as it is, with those of its replicas that still run.
    pub(crate) fn change_to(&mut self, spec: &ServiceSpec) {
        let current =
            Version { revision: self.revision, spec: std::mem::replace(&mut self.spec, Arc::new(spec.clone())) };
        let is_same = |version: &Version| !spec.needs_rollout_from(&version.spec);
        if spec.rollout_timeout == Span::ZERO {
            if !is_same(&current) || self.trial.is_some() {
                self.begin_revision();
            }
            self.trial = None;
            return;
        }
        match self.trial.as_ref().map(|trial| trial.state) {
            Some(TrialState::Paused) if is_same(&current) && !spec.canary => return self.end_trial(),
            None | Some(TrialState::Starting { .. } | TrialState::Paused) if is_same(&current) => return,
            _ => {}
        }
        let good = self.trial.take().map(|trial| trial.good).or(self.is_proven.then_some(current));
        if let Some(good) = good.as_ref().filter(|good| is_same(good)) {
            (self.revision, self.is_proven) = (good.revision, true);
        } else if let Some(previous) = self.previous.take_if(|previous| is_same(previous)) {
            (self.revision, self.is_proven, self.previous) = (previous.revision, true, good);
        } else {
            self.begin_revision();
            self.highest_revision = self.revision;
            self.trial = good.map(|good| Trial { good, state: TrialState::Starting { deadline: Timestamp::NEVER } });
        }
    }

    fn begin_revision(&mut self) {
        (self.revision, self.is_proven) = (self.highest_revision.max(self.revision) + 1, false);
    }

    fn end_trial(&mut self) {
        self.previous = self.trial.take().map(|trial| trial.good);
    }
}

impl State {
    pub(crate) fn promote(&mut self, author: &Author, name: &ServiceName, revision: u32) -> Result<Outcome, Refusal> {
        let (service, subject) = (self.service(name)?, Subject::Service(name.clone()));
        author.require_owner(&service.owner, Role::Operator, &subject)?;
        require(service.revision == revision, &subject, "it has been changed meanwhile: look at it again")?;
        if let Some(trial) = &service.trial {
            let cure = "its new version has not been ready: see `slotwise rollout status`";
            require(trial.state == TrialState::Paused, &subject, cure)?;
            self.edit_rollout(name, Service::end_trial);
        }
        Ok(Outcome::Done)
    }

    pub(crate) fn undo(&mut self, author: &Author, name: &ServiceName, revision: u32) -> Result<Outcome, Refusal> {
        let (service, subject) = (self.service(name)?.clone(), Subject::Service(name.clone()));
        author.require_owner(&service.owner, Role::Operator, &subject)?;
        if service.revision != revision {
            return Ok(Outcome::Changed(Vec::new()));
        }
        let good = service.trial.as_ref().map(|trial| &trial.good).or(service.previous.as_ref());
        let good =
            good.ok_or_else(|| Refusal::invalid(&subject, "it has had no earlier version that worked: apply a file"))?;
        if author.role() < Role::Operator {
            self.check_team_cap(&good.spec)?;
        }
        Ok(Outcome::Changed(self.store_service(Service::clone(&service), &good.spec)))
    }

    pub(crate) fn note_replica_start(&mut self, job: &Job) {
        let Some(service) = self.service_of(job).filter(|_| self.is_on_trial(job)) else { return };
        if let Some(Trial { state: TrialState::Starting { deadline }, .. }) = service.trial {
            let deadline = deadline.min(self.now + service.spec.rollout_timeout);
            self.set_trial_state(&service.spec.name.clone(), TrialState::Starting { deadline });
        }
    }

    pub(crate) fn note_replica_ready(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let is_first = |service: &&Service| !service.is_proven && job.revision() == Some(service.revision);
        let is_wanted = |service: &&Service| {
            service.spec.rollout_timeout > Span::ZERO && (service.trial.is_none() || service.is_trying())
        };
        let Some(name) = self.service_of(job).filter(is_first).filter(is_wanted).map(|it| it.spec.name.clone()) else {
            return;
        };
        self.edit_rollout(&name, |service| {
            service.is_proven = true;
            match &mut service.trial {
                Some(trial) if service.spec.canary => trial.state = TrialState::Paused,
                Some(_) => service.end_trial(),
                None => {}
            }
        });
    }

    /// When each trial that is still starting fails.
    pub(crate) fn trial_deadlines(&self) -> impl Iterator<Item = (Timestamp, &ServiceName)> {
        self.services.iter().filter_map(|(name, service)| match service.trial.as_ref()?.state {
            TrialState::Starting { deadline } => Some((deadline, name)),
            _ => None,
        })
    }

    pub(crate) fn fail_trial(&mut self, name: &ServiceName) {
        let replica =
            self.replicas_of(&self.services[name]).filter(|job| self.is_on_trial(job)).last().map(|job| job.id);
        self.set_trial_state(name, TrialState::Failed { replica });
    }

    fn set_trial_state(&mut self, name: &ServiceName, state: TrialState) {
        self.edit_rollout(name, |service| service.trial.iter_mut().for_each(|trial| trial.state = state));
    }

    /// It changes which replicas are due for replacement.
    fn edit_rollout(&mut self, name: &ServiceName, edit: impl FnOnce(&mut Service)) {
        edit(self.service_mut(name).expect("it has been looked up"));
        self.rules_revision = self.revision;
    }

    /// Whether it is the replica of a version that is not in use yet.
    pub fn is_on_trial(&self, job: &Job) -> bool {
        self.service_of(job).is_some_and(|service| service.trial.is_some() && job.revision() == Some(service.revision))
    }
}
