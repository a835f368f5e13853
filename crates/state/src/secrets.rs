//! Which of the authority's secrets is in use. The state holds none of them, and only the leader can unseal.

use std::{collections::BTreeMap, sync::Arc};

use slotwise_model::{Digest, Environment, ServiceSpec, Timestamp};

use crate::{Outcome, Service, State};

impl State {
    /// The one that was in use then. Before any was, the first.
    pub fn secret_at(&self, time: Timestamp) -> Option<u64> {
        let in_use = self.secrets.iter().rev().find(|&&(since, _)| since < time);
        in_use.or(self.secrets.first()).map(|&(_, id)| id)
    }

    pub(crate) fn use_secret(&mut self, id: u64) -> Outcome {
        self.secrets.push((self.now, id));
        Outcome::Done
    }

    /// Those of jobs and services that the first release stored.
    pub fn unsealed_environments(&self) -> impl Iterator<Item = (Digest, &Environment)> {
        let of_jobs = self.environments.iter().map(|(&digest, (environment, _))| (digest, &**environment));
        let specs = self.services.values().flat_map(|service| service.specs());
        let all = of_jobs.chain(specs.map(|spec| (spec.env.digest(), &spec.env)));
        all.filter(|(_, environment)| !environment.0.is_empty() && environment.ciphertext().is_none())
    }

    pub(crate) fn seal(&mut self, environments: &[(Digest, Environment)]) -> Outcome {
        for (digest, sealed) in environments {
            if let Some((stored, _)) = self.environments.get_mut(digest) {
                *stored = Arc::new(sealed.clone());
            }
        }
        let sealed: BTreeMap<_, _> = environments.iter().map(|(digest, sealed)| (digest, sealed)).collect();
        self.edit_service_specs(|spec| spec.env = (*sealed.get(&spec.env.digest()).unwrap_or(&&spec.env)).clone());
        self.recount();
        Outcome::Done
    }

    /// Every version alike, so that no replica is replaced for it.
    pub(crate) fn edit_service_specs(&mut self, edit: impl Fn(&mut ServiceSpec)) {
        for name in self.services.clone().keys() {
            let Service { spec, trial, previous, .. } = self.service_mut(name).expect("it is listed");
            let earlier = trial.iter_mut().map(|trial| &mut trial.good).chain(previous).map(|it| &mut it.spec);
            earlier.chain([spec]).for_each(|spec| edit(Arc::make_mut(spec)));
        }
    }
}
