//! What leaders have told a client since its file was written: where the replicas are, and their authority.
//!
//! It is kept beside that file, which may be an operator's to manage, and holds only until that is changed.

use std::{collections::BTreeSet, fs, path::PathBuf};

use serde::{Deserialize, Serialize};
use slotwise_model::Digest;

use crate::config::{Config, api_url, certificates, write_private};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Learnt {
    configured_replicas: Vec<String>,
    configured_authority: Option<String>,
    /// The one that answered comes first.
    pub replicas: Vec<String>,
    pub authority: Option<String>,
}

fn path(config: &Config) -> Option<PathBuf> {
    Some(config.source.as_ref()?.with_added_extension("learnt"))
}

impl Learnt {
    pub fn of(config: &Config) -> Self {
        let saved = || serde_json::from_slice::<Self>(&fs::read(path(config)?).ok()?).ok();
        let Config { replicas, authority, .. } = config;
        let holds = |saved: &Self| {
            (&saved.configured_replicas, &saved.configured_authority) == (replicas, authority)
                && !saved.replicas.is_empty()
                && saved.replicas.iter().all(|address| api_url(address).as_ref() == Ok(address))
        };
        saved().filter(holds).unwrap_or_else(|| Self {
            configured_replicas: replicas.clone(),
            configured_authority: authority.clone(),
            replicas: replicas.clone(),
            authority: authority.clone(),
        })
    }

    /// Where that fails, it is learnt again by each command.
    pub fn save(&self, config: &Config) {
        let _ = path(config).map(|path| write_private(&path, &serde_json::to_vec(self)?));
    }

    /// Each address that may be a replica's.
    pub fn candidates(&self) -> Vec<String> {
        let others = self.configured_replicas.iter().filter(|address| !self.replicas.contains(address));
        self.replicas.iter().chain(others).cloned().collect()
    }

    /// A leader that is not where it lists itself is reached through a tunnel or by another name, and its list is no use.
    pub fn follow_list(&mut self, leader: &String, list: &str) {
        let listed = BTreeSet::from_iter(list.split(',').filter_map(|address| api_url(address).ok()));
        if listed.contains(leader) && listed != BTreeSet::from_iter(self.replicas.clone()) {
            self.replicas = [leader.clone()].into_iter().chain(listed.into_iter().filter(|it| it != leader)).collect();
        }
    }

    /// A client that was given no authority is not made to trust one.
    pub fn has_other_authority_than(&self, fingerprint: &str) -> bool {
        let own = self.authority.as_deref().and_then(certificates);
        own.is_some_and(|own| format!("{:032x}", Digest::of(own.iter()).half()) != fingerprint)
    }
}

#[test]
fn a_list_is_followed_only_from_a_leader_that_is_in_it_and_never_into_the_clear() {
    let urls = |hosts: &[&str]| Vec::from_iter(hosts.iter().map(|host| format!("https://{host}:7400")));
    let mut learnt = Learnt::of(&Config::new(slotwise_model::Token(String::new()), urls(&["a", "b"]), None));
    learnt.follow_list(&urls(&["a"])[0], &urls(&["c", "d"]).join(","));
    assert_eq!(learnt.replicas, urls(&["a", "b"]));
    learnt.follow_list(&urls(&["b"])[0], &format!("http://e:7400,{}", urls(&["c", "b"]).join(",")));
    assert_eq!((&learnt.replicas, learnt.candidates()), (&urls(&["b", "c"]), urls(&["b", "c", "a"])));
}
