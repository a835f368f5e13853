//! Where each command goes.

use slotwise_model::{ControlPlaneId, Role};

use crate::{Author, Command, Credential, Entry, NewGrant, Outcome, Refusal, State, refusal::require};

impl State {
    /// Applies one committed entry. A refused command changes nothing but the time.
    pub fn apply(&mut self, entry: &Entry) -> Result<Outcome, Refusal> {
        self.revision += 1;
        self.now = self.now.max(entry.at);
        // A request may be checked, and then held back until its token has been revoked.
        if let Author::User(Credential { digest: Some(token), .. }) = &entry.author {
            self.grant(token, self.now)?;
        }
        let jobs_before = self.jobs_made;
        let outcome = self.perform(&entry.author, &entry.command)?;
        self.settle_incomplete_gangs();
        self.settle_queue();
        self.audit(&entry.author, &entry.command, &outcome, jobs_before);
        Ok(outcome)
    }

    fn perform(&mut self, author: &Author, command: &Command) -> Result<Outcome, Refusal> {
        match command {
            Command::Found { id, founder } => self.found(*id, founder),
            Command::AddToken(grant) => self.add_token(author, grant),
            Command::Login(login) => self.login(login),
            Command::RevokeTokens { user, name } => self.revoke_tokens(author, user, name.as_ref()),
            Command::Enrol { token, node, agent, spec } => self.enrol(token, node, *agent, spec),
            Command::RevokeNode { node } => self.revoke_node(author, node),
            Command::SetLoginNode { node, is_login_node } => self.set_login_node(author, node, *is_login_node),
            Command::Submit(submission) => self.submit(author, submission).map(Outcome::Submitted),
            Command::Cancel { jobs } => self.cancel(author, jobs),
            Command::Hold { jobs, note } => self.hold(author, jobs, note),
            Command::Release { jobs } => self.release(author, jobs),
            Command::Prioritize { jobs, to } => self.prioritize(author, jobs, *to),
            Command::Protect { job, up_to } => self.protect(author, *job, *up_to),
            Command::Decide(decisions) => Ok(self.decide(decisions)),
            Command::Join { node, agent, spec } => self.join(node, *agent, spec),
            Command::Report { node, agent, report } => self.report(node, *agent, report),
            Command::Silence { nodes } => Ok(self.silence(nodes)),
            Command::Drain { node, reason, within } => self.drain(author, node, reason, *within),
            Command::Undrain { node } => self.undrain(author, node),
            Command::DeclareLost { node } => self.declare_lost(author, node),
            Command::Fenced { node, since } => Ok(self.fenced(node, *since)),
            Command::Pause { cluster, reason } => self.pause(author, cluster, reason),
            Command::Resume { cluster } => self.resume(author, cluster),
            Command::SetWindow { name, window } => self.set_window(author, name, window),
            Command::RemoveWindow { name } => self.remove_window(author, name),
            Command::NoteBackup => self.note_backup(author),
            Command::Restore { backup_at, suspends_access } => Ok(self.restore(*backup_at, *suspends_access)),
            Command::Adopt { node, agent, found } => self.adopt(node, *agent, found),
            Command::HandOver { .. } => author.require(Role::Operator, "choose the leader").map(|()| Outcome::Done),
            Command::RemoveReplica { folders, .. } => self.note_removal(author, folders),
            Command::Tick { leading_since } => Ok(self.tick(*leading_since)),
            Command::Configure(manifest) => self.configure(author, manifest),
            Command::Delete(target) => self.delete(author, target),
            Command::RecordDemand { service, samples } => self.record_demand(author, service, samples),
            Command::Promote { service, revision } => self.promote(author, service, *revision),
            Command::Undo { service, revision } => self.undo(author, service, *revision),
            Command::Expect { service, demand } => self.expect_demand(author, service, *demand),
            Command::RecordDelivery { service, step, delivery } => Ok(self.record_delivery(service, *step, *delivery)),
            Command::Update { job, changes } => self.update(author, *job, changes),
            Command::Retry { job, only_failed, key } => self.retry(author, *job, *only_failed, key),
            Command::Idle { attempt } => Ok(self.note_idle(*attempt)),
            Command::ClearNotices { numbers } => Ok(self.clear_notices(numbers)),
            Command::Inject { node, gpu, fault } => self.inject(author, node, *gpu, *fault),
            Command::Checkpoint { attempt, loaded } => self.note_checkpoint(author, *attempt, *loaded),
            Command::Hung { attempt } => Ok(self.stop_hung(*attempt)),
            Command::Requeue { attempt, held } => self.requeue_on_request(author, *attempt, *held),
            Command::Upgrade { rules } => Ok(self.upgrade(*rules)),
            Command::Kill { jobs } => self.kill(author, jobs),
            Command::MoveBudget { from, to } => self.move_budget(author, from, to),
            Command::DisableUser { user, reason, heir } => self.disable_user(author, user, reason, heir.as_ref()),
            Command::EnableUser { user } => self.enable_user(author, user),
            Command::SignOn(login) => self.sign_on(login),
            Command::UpdateGroups { node, agent, users } => self.update_groups(node, *agent, users),
            Command::ResumeAccess => self.resume_access(author),
            Command::Note(_) => Ok(Outcome::Done),
            Command::Archived { up_to } => Ok(self.accounting.forget(*up_to)),
            Command::UseSecret { id } => Ok(self.use_secret(*id)),
            Command::Seal { environments } => Ok(self.seal(environments)),
        }
    }

    fn found(&mut self, id: ControlPlaneId, founder: &NewGrant) -> Result<Outcome, Refusal> {
        require(self.id.is_none(), "control plane", "it has been founded")?;
        self.id = Some(id);
        self.founded_at = self.now;
        self.keep_token(founder.clone(), None);
        Ok(Outcome::Done)
    }
}
