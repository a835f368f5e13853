//! The audit trail: who changed what. Every command passes here, so a new one cannot go unrecorded by oversight.

use std::sync::Arc;

use serde_json::{Value, json};
use slotwise_model::{JobId, NodeName, Role, TokenName, UserName};

use crate::{
    Access, Author, Change, Command, Difference, Grant, Login, NewGrant, Outcome, Permission, ProviderLogin, State,
    Subject, access::trail::AuditTrail,
};

const KEPT_OF_EACH_KIND: usize = 50_000;
const PER_COMMAND_MAX: usize = 250;
const VALUE_BYTES_MAX: usize = 2048;

#[derive(Clone, Copy)]
enum Kind {
    /// Whatever a user, a manager or a node can do.
    Routine,
    Lasting,
}

impl State {
    /// Oldest first.
    pub fn changes_after(&self, number: u64) -> Vec<&Change> {
        let both = [&self.trail.routine, &self.trail.lasting];
        let mut changes: Vec<_> = both
            .into_iter()
            .flat_map(|kind| kind.iter().rev().take_while(|change| change.number > number))
            .map(Arc::as_ref)
            .collect();
        changes.sort_by_key(|change| change.number);
        changes
    }

    /// For a command that succeeded. `jobs_before` tells a new job from the answer to a retry.
    pub(crate) fn audit(&mut self, author: &Author, command: &Command, outcome: &Outcome, jobs_before: u64) {
        let (added, set) = (Difference::added, Difference::set);
        let (mut by, mut token) = (author.name(), author.token().cloned());
        let own_token = |user: &UserName| {
            if author.role() < Role::Admin && *user == author.name() { Kind::Routine } else { Kind::Lasting }
        };
        let of_jobs = |jobs: &[JobId], field, value: Value| {
            (Kind::Routine, jobs.iter().map(|&id| set(Subject::Job(id), field, value.clone())).collect())
        };
        let lasting = |subject, field, value| (Kind::Lasting, vec![set(subject, field, value)]);
        let of_node = |node: &NodeName, field, value| lasting(Subject::Node(node.clone()), field, value);
        let (kind, differences) = match (command, outcome) {
            (_, Outcome::Changed(differences)) => {
                (if author.role() < Role::Operator { Kind::Routine } else { Kind::Lasting }, differences.clone())
            }
            (_, Outcome::Submitted(id)) if id.0 > jobs_before => (Kind::Routine, vec![added(Subject::Job(*id))]),
            (Command::Cancel { jobs }, _) => of_jobs(jobs, "cancelled", json!(true)),
            (Command::Kill { jobs }, _) => of_jobs(jobs, "killed", json!(true)),
            (Command::Hold { jobs, .. }, _) => of_jobs(jobs, "held", json!(true)),
            (Command::Release { jobs }, _) => of_jobs(jobs, "held", json!(false)),
            (Command::Requeue { attempt, .. }, _) => of_jobs(&[attempt.job], "requeued", json!(attempt.number)),
            (Command::Retry { job, .. }, _) => of_jobs(&[*job], "retried", json!(true)),
            (Command::Update { job, changes }, _) => {
                let mut changes = json!(changes);
                changes.as_object_mut().expect("they are a struct").retain(|_, value| !value.is_null());
                of_jobs(&[*job], "updated", changes)
            }
            (Command::Idle { .. } | Command::ClearNotices { .. }, _) => return,
            (Command::Prioritize { jobs, to }, _) => of_jobs(jobs, "priority", json!(to)),
            (Command::RecordDemand { service, samples }, _) if token.is_some() => {
                (Kind::Routine, vec![set(Subject::Service(service.clone()), "demand_samples", json!(samples.len()))])
            }
            (Command::Promote { service, revision }, _) => {
                (Kind::Routine, vec![set(Subject::Service(service.clone()), "promoted", json!(revision))])
            }
            (Command::Expect { service, demand }, _) => {
                (Kind::Routine, vec![set(Subject::Service(service.clone()), "expected", json!(demand))])
            }
            (Command::Login(Login { node, user, .. }), _) => {
                (by, token) = (user.clone(), Some(TokenName::login()));
                (Kind::Routine, vec![added(Subject::Login(node.clone()))])
            }
            (Command::SignOn(ProviderLogin { user, .. }), _) => {
                (by, token) = (user.clone(), Some(TokenName::login()));
                (Kind::Routine, vec![added(Subject::SignOn)])
            }
            (Command::UpdateGroups { users, .. }, _) => {
                let each = users.iter().map(|(user, groups)| set(Subject::User(user.clone()), "groups", json!(groups)));
                (Kind::Routine, each.collect())
            }
            (Command::Note(Access::Read { job, part }), _) => lasting(Subject::Job(*job), "read", json!(part)),
            (Command::Note(Access::Refused { call, unlisted }), _) => {
                let more = (*unlisted > 0).then(|| set(Subject::Call, "also_refused", json!(unlisted)));
                (Kind::Routine, [set(Subject::Call, "refused", json!(call))].into_iter().chain(more).collect())
            }
            (Command::ResumeAccess, _) => lasting(Subject::Backup, "access_resumed", json!(true)),
            (Command::UseSecret { id }, _) => lasting(Subject::Authority, "secret", json!(format!("{id:016x}"))),
            (Command::Protect { job, up_to }, _) => {
                (Kind::Lasting, vec![set(Subject::Job(*job), "protection", json!(up_to))])
            }
            (Command::Found { founder: new, .. } | Command::AddToken(new), _) => {
                (own_token(&new.user), vec![granted(new)])
            }
            (Command::RevokeTokens { user, name }, _) => {
                let subject =
                    name.clone().map_or(Subject::EveryToken(user.clone()), |name| Subject::Token(user.clone(), name));
                (own_token(user), vec![Difference::removed(subject)])
            }
            (Command::Enrol { token: used, node, .. }, _) => {
                let Grant { user, name, .. } = &self.tokens[used];
                (by, token) = (user.clone(), Some(name.clone()));
                (Kind::Lasting, vec![added(Subject::Node(node.clone()))])
            }
            (Command::Join { node, spec, .. }, _) => {
                let mut offer = json!(spec);
                // These are how it is spoken to, and no part of what it offers.
                let is_kept = |key: &str| {
                    !(["port", "protocol"].contains(&key) || (key == "features" && spec.features.is_empty()))
                };
                offer.as_object_mut().expect("a spec is a struct").retain(|key, _| is_kept(key));
                (Kind::Routine, vec![set(Subject::Node(node.clone()), "offer", offer)])
            }
            (Command::RevokeNode { node }, _) => of_node(node, "revoked", json!(true)),
            (Command::SetLoginNode { node, is_login_node }, _) => of_node(node, "vouches", json!(is_login_node)),
            (Command::Drain { node, reason, .. }, _) => of_node(node, "drain", json!(reason)),
            (Command::Undrain { node }, _) => of_node(node, "drain", json!(false)),
            (Command::DeclareLost { node }, _) => of_node(node, "declared_lost", json!(true)),
            (Command::Fenced { node, .. }, _) => of_node(node, "fenced", json!(true)),
            (Command::Pause { cluster, reason }, _) => {
                lasting(Subject::Cluster(cluster.clone()), "pause", json!(reason))
            }
            (Command::Resume { cluster }, _) => lasting(Subject::Cluster(cluster.clone()), "pause", json!(false)),
            (Command::SetWindow { name, window }, _) => lasting(Subject::Window(name.clone()), "window", json!(window)),
            (Command::RemoveWindow { name }, _) => lasting(Subject::Window(name.clone()), "window", json!(false)),
            (Command::NoteBackup, _) => (Kind::Lasting, vec![added(Subject::Backup)]),
            (Command::Restore { backup_at, .. }, _) => lasting(Subject::Backup, "restored", json!(backup_at)),
            (Command::Adopt { node, found, .. }, _) => {
                let attempts = Vec::from_iter(found.iter().map(|orphan| orphan.attempt.to_string()));
                (Kind::Routine, vec![set(Subject::Node(node.clone()), "handed_in", json!(attempts))])
            }
            (Command::HandOver { to }, _) => lasting(Subject::Replica(to.clone()), "leads", json!(true)),
            (Command::RemoveReplica { name, .. }, _) => lasting(Subject::Replica(name.clone()), "removed", json!(true)),
            (Command::Inject { node, gpu, fault }, _) => {
                of_node(node, "injected", json!({ "gpu": gpu, "fault": fault }))
            }
            // Their outcomes have been dealt with above.
            (Command::Submit(_) | Command::Configure(_) | Command::Delete(_) | Command::Undo { .. }, _) => return,
            (Command::MoveBudget { .. } | Command::DisableUser { .. } | Command::EnableUser { .. }, _) => return,
            (Command::Upgrade { .. } | Command::Archived { .. } | Command::Seal { .. }, _) => return,
            // The scheduler's own work shows in the jobs and the nodes.
            (Command::Decide(_) | Command::Report { .. } | Command::Silence { .. } | Command::Tick { .. }, _) => return,
            (
                Command::RecordDemand { .. }
                | Command::RecordDelivery { .. }
                | Command::Hung { .. }
                | Command::Checkpoint { .. },
                _,
            ) => return,
        };
        self.add_to_trail(kind, differences, by, token);
    }

    fn add_to_trail(&mut self, kind: Kind, differences: Vec<Difference>, by: UserName, token: Option<TokenName>) {
        let left_out = differences.len().saturating_sub(PER_COMMAND_MAX);
        let rest = (left_out > 0).then(|| Difference::set(Subject::SameCommand, "further_changes", json!(left_out)));
        for mut difference in differences.into_iter().take(PER_COMMAND_MAX).chain(rest) {
            for value in [&mut difference.before, &mut difference.after]
                .into_iter()
                .flatten()
                .filter(|value| value.len() > VALUE_BYTES_MAX)
            {
                *value = json!(format!("({} bytes)", value.len())).to_string();
            }
            let AuditTrail { made, routine, lasting } = &mut self.trail;
            let kept = if matches!(kind, Kind::Routine) { routine } else { lasting };
            *made += 1;
            let change =
                Arc::new(Change { number: *made, at: self.now, by: by.clone(), token: token.clone(), difference });
            kept.push_back(change.clone());
            if kept.len() > KEPT_OF_EACH_KIND {
                kept.pop_front();
            }
            self.account_for_change(change);
        }
    }
}

fn granted(NewGrant { user, name, permission, life, .. }: &NewGrant) -> Difference {
    let grant = match permission {
        Permission::Act(role) => json!({ "role": role, "expires": life }),
        Permission::Join(node) => {
            json!({ "joins": node.as_ref().map_or("any node", |node| node.as_str()), "expires": life })
        }
    };
    Difference::set(Subject::Token(user.clone(), name.clone()), "grant", grant)
}
