//! The settings of a whole control plane: the `[policy]` table.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ClusterName, Contract, Fault, FaultClass, GpuType, Memory, Principal, Profile, ProfileName, SignOn, Span, UserName,
};

/// What an operator has set. The methods of the same names fill in the defaults.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    pub preemption: Option<bool>,
    pub lookback: Option<Span>,
    /// The most protection that a job gets. Its default depends on whether budgets exist.
    pub max_min_runtime: Option<Span>,
    pub lost_after: Option<Span>,
    pub fence: Option<bool>,
    pub start_timeout: Option<Span>,
    pub keep_jobs: Option<Span>,
    /// The first cluster to gain a node, until an operator names another.
    pub default_cluster: Option<ClusterName>,
    pub user_clusters: BTreeMap<UserName, ClusterName>,
    pub gpu_weights: BTreeMap<GpuType, f64>,
    pub idle_after: Option<Span>,
    pub faults: BTreeMap<Fault, FaultClass>,
    /// Who logs in as an operator.
    pub operators: Option<BTreeSet<Principal>>,
    pub login_life: Option<Span>,
    /// These replace all that there were.
    pub profiles: Option<BTreeMap<ProfileName, Profile>>,
    /// Jobs' notices may go to these URLs, and to any below them.
    pub webhooks: Option<Vec<String>>,
    /// And by mail to these domains. The first is that of users' own addresses.
    pub mail_domains: Option<Vec<String>>,
    /// Like `smtp://mail:25`, or `smtps://mail` for TLS. Unset, each replica's own machine.
    pub mail_relay: Option<String>,
    /// Of a job that gives none. Unset, it is `max_time_limit`.
    pub default_time_limit: Option<Span>,
    pub max_time_limit: Option<Span>,
    pub max_free_grace: Option<Span>,
    pub max_queued_per_user: Option<u32>,
    pub max_bytes_per_user: Option<Memory>,
    pub sign_on: Option<SignOn>,
}

impl Policy {
    /// When off, every job is protected for its whole run.
    pub fn preemption(&self) -> bool {
        self.preemption.unwrap_or(true)
    }

    /// The sliding window over which use is held against share.
    pub fn lookback(&self) -> Span {
        self.lookback.unwrap_or(Span::from_days(7))
    }

    /// How long a node is silent, under a working leader, before its resumable jobs are requeued.
    pub fn lost_after(&self) -> Span {
        self.lost_after.unwrap_or(Span::from_mins(10))
    }

    /// Whether a silent node's jobs are requeued only once the leader's fence hook has succeeded.
    pub fn fence(&self) -> bool {
        self.fence.unwrap_or(false)
    }

    /// How long the ranks of a gang have to confirm their start, under a working leader.
    pub fn start_timeout(&self) -> Span {
        self.start_timeout.unwrap_or(Span::from_mins(1))
    }

    /// How long a job is remembered after it ends.
    pub fn keep_jobs(&self) -> Span {
        self.keep_jobs.unwrap_or(Span::from_days(7))
    }

    /// How long a job leaves all of its GPUs unused before it is flagged.
    pub fn idle_after(&self) -> Span {
        self.idle_after.unwrap_or(Span::from_mins(30))
    }

    /// How long a login outlasts the Unix account that it was made for, or a change to its groups.
    pub fn login_life(&self) -> Span {
        self.login_life.unwrap_or(Span::from_hours(1))
    }

    pub fn default_time_limit(&self) -> Span {
        self.default_time_limit.unwrap_or(Span::FOREVER).min(self.max_time_limit())
    }

    pub fn max_time_limit(&self) -> Span {
        self.max_time_limit.unwrap_or(Span::FOREVER)
    }

    /// The longest that a job which pays nothing can keep its GPUs from one that pays.
    pub fn max_free_grace(&self) -> Span {
        self.max_free_grace.unwrap_or(Contract::GRACE_DEFAULT)
    }

    /// The largest array fits, with jobs that wait for it.
    pub fn max_queued_per_user(&self) -> usize {
        self.max_queued_per_user.unwrap_or(125_000) as usize
    }

    /// Of the commands and environments of a user's jobs that have not ended.
    pub fn max_bytes_per_user(&self) -> usize {
        (self.max_bytes_per_user.unwrap_or(Memory(128)).0 as usize) << 20
    }

    pub fn sign_on(&self) -> Option<&SignOn> {
        self.sign_on.as_ref().filter(|sign_on| !sign_on.issuer.is_empty())
    }

    pub fn class_of(&self, fault: Fault) -> FaultClass {
        self.faults.get(&fault).copied().unwrap_or_else(|| fault.default_class())
    }

    /// Where a user's jobs go unless they name another cluster.
    pub fn cluster_of(&self, user: &UserName) -> Option<&ClusterName> {
        self.user_clusters.get(user).or(self.default_cluster.as_ref())
    }

    /// What an hour on one such GPU is charged, in GPU-hours.
    pub fn gpu_weight(&self, gpu_type: Option<&GpuType>) -> f64 {
        gpu_type.and_then(|gpu_type| self.gpu_weights.get(gpu_type)).copied().unwrap_or(1.0)
    }

    /// Takes what `newer` sets, and keeps the rest.
    pub fn overlaid(&self, newer: &Self) -> Self {
        let (old, new) = (self.clone(), newer.clone());
        Self {
            preemption: new.preemption.or(old.preemption),
            lookback: new.lookback.or(old.lookback),
            max_min_runtime: new.max_min_runtime.or(old.max_min_runtime),
            lost_after: new.lost_after.or(old.lost_after),
            fence: new.fence.or(old.fence),
            start_timeout: new.start_timeout.or(old.start_timeout),
            keep_jobs: new.keep_jobs.or(old.keep_jobs),
            default_cluster: new.default_cluster.or(old.default_cluster),
            user_clusters: old.user_clusters.into_iter().chain(new.user_clusters).collect(),
            gpu_weights: old.gpu_weights.into_iter().chain(new.gpu_weights).collect(),
            idle_after: new.idle_after.or(old.idle_after),
            faults: old.faults.into_iter().chain(new.faults).collect(),
            operators: new.operators.or(old.operators),
            login_life: new.login_life.or(old.login_life),
            profiles: new.profiles.or(old.profiles),
            webhooks: new.webhooks.or(old.webhooks),
            mail_domains: new.mail_domains.or(old.mail_domains),
            mail_relay: new.mail_relay.or(old.mail_relay),
            default_time_limit: new.default_time_limit.or(old.default_time_limit),
            max_time_limit: new.max_time_limit.or(old.max_time_limit),
            max_free_grace: new.max_free_grace.or(old.max_free_grace),
            max_queued_per_user: new.max_queued_per_user.or(old.max_queued_per_user),
            max_bytes_per_user: new.max_bytes_per_user.or(old.max_bytes_per_user),
            sign_on: new.sign_on.or(old.sign_on),
        }
    }
}
