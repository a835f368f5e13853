//! Logging in, at a login node or through a provider, and the rights that a user has by that now.

use std::{collections::BTreeSet, sync::Arc};

use slotwise_model::{AgentId, Digest, NodeName, Principal, Role, Timestamp, TokenName, UserName};

use crate::{Grant, Login, NewGrant, Outcome, Permission, ProviderLogin, Refusal, State, Voucher, refusal::require};

/// One for each machine that does not share the user's home. Beyond this the oldest goes, and renews itself if it must.
const LOGINS_PER_USER_MAX: usize = 16;
const GROUPS_PER_USER_MAX: usize = 1024;

type Groups = BTreeSet<Principal>;

impl State {
    /// The user, and their groups.
    pub fn aliases(&self, user: &UserName) -> Groups {
        self.aliases_at(user, self.now)
    }

    /// A login node keeps groups up to date. A provider tells them only at a login, so its word runs out.
    pub fn aliases_at(&self, user: &UserName, now: Timestamp) -> Groups {
        let has_run_out = self.users.get(user).is_some_and(|known| {
            let life = self.policy.sign_on().map(|sign_on| sign_on.groups_life.max(self.policy.login_life()));
            known.voucher == Some(Voucher::Provider) && life.is_none_or(|life| known.logged_in_at + life <= now)
        });
        let groups = self.groups.get(user).filter(|_| !has_run_out);
        groups.into_iter().flat_map(|groups| groups.iter().cloned()).chain([user.into()]).collect()
    }

    /// A login is never an admin's: whoever takes a login node or the provider could be anyone.
    pub(crate) fn role_by_login(&self, user: &UserName, now: Timestamp) -> Role {
        let operators = self.policy.operators.as_ref();
        if operators.is_some_and(|it| !it.is_disjoint(&self.aliases_at(user, now))) {
            Role::Operator
        } else {
            Role::User
        }
    }

    pub(crate) fn login(&mut self, Login { node, agent, user, groups, token }: &Login) -> Result<Outcome, Refusal> {
        self.check_login_node(node, *agent)?;
        self.let_in(user, groups, *token, Voucher::Node(node.clone()))
    }

    pub(crate) fn sign_on(
        &mut self,
        ProviderLogin { user, subject, groups, token }: &ProviderLogin,
    ) -> Result<Outcome, Refusal> {
        let known = self.users.get(user).and_then(|known| known.subject.as_ref());
        let taken = format_args!(
            "{user} was another account at the provider before: if this is the same person, ask an admin to run \
             `slotwise user enable {user}`"
        );
        require(known.is_none_or(|known| known == subject), "user", taken)?;
        self.let_in(user, groups, *token, Voucher::Provider)?;
        self.users.entry(user.clone()).or_default().subject = Some(subject.clone());
        Ok(Outcome::Done)
    }

    /// Why a login of this user would be refused, whoever vouches.
    pub fn check_login(&self, user: &UserName) -> Result<(), Refusal> {
        if self.is_access_suspended() { Err(Refusal::Suspended) } else { self.check_enabled(user) }
    }

    fn let_in(
        &mut self,
        user: &UserName,
        groups: &Groups,
        token: Digest,
        voucher: Voucher,
    ) -> Result<Outcome, Refusal> {
        check_groups(groups)?;
        self.check_login(user)?;
        let is_login = |grant: &Grant| grant.user == *user && grant.name.is_login();
        let mut made: Vec<_> = self.grants().filter(|grant| is_login(grant)).map(|grant| grant.created_at).collect();
        made.sort();
        let oldest = made.len().checked_sub(LOGINS_PER_USER_MAX).map(|surplus| made[surplus]);
        self.drop_tokens(|grant| is_login(grant) && Some(grant.created_at) <= oldest);

        self.groups.insert(user.clone(), Arc::new(groups.clone()));
        if self.is_upgraded() {
            let known = self.users.entry(user.clone()).or_default();
            (known.voucher, known.logged_in_at, known.is_gone) = (Some(voucher), self.now, false);
        }
        let (permission, life) = (Permission::Act(self.role_by_login(user, self.now)), self.policy.login_life());
        self.keep_token(NewGrant { token, user: user.clone(), name: TokenName::login(), permission, life }, None);
        Ok(Outcome::Done)
    }

    /// The users whose accounts a login node is to look up again, with the groups that they have here. It answers for
    /// those who last logged in there, and for those whose login node is one no more.
    pub fn users_vouched_by<'a>(
        &'a self,
        node: &'a NodeName,
    ) -> impl Iterator<Item = (&'a UserName, Option<&'a Groups>)> {
        self.groups.iter().filter_map(move |(user, groups)| {
            let known = self.users.get(user);
            let is_ours = match known.and_then(|known| known.voucher.as_ref()) {
                Some(Voucher::Provider) => false,
                Some(Voucher::Node(last)) => last == node || !self.nodes.get(last).is_some_and(|it| it.is_login_node),
                None => true,
            };
            is_ours.then(|| (user, Some(&**groups).filter(|_| !known.is_some_and(|known| known.is_gone))))
        })
    }

    /// An account that has gone loses nothing for good, since a directory that is down looks the same.
    pub(crate) fn update_groups(
        &mut self,
        node: &NodeName,
        agent: AgentId,
        users: &[(UserName, Option<Groups>)],
    ) -> Result<Outcome, Refusal> {
        self.check_login_node(node, agent)?;
        users.iter().flat_map(|(_, groups)| groups).try_for_each(check_groups)?;
        let ours: BTreeSet<_> = self.users_vouched_by(node).map(|(user, _)| user.clone()).collect();
        for (user, groups) in users.iter().filter(|(user, _)| ours.contains(user)) {
            self.groups.insert(user.clone(), Arc::new(groups.clone().unwrap_or_default()));
            let known = self.users.entry(user.clone()).or_default();
            (known.voucher, known.is_gone) = (Some(Voucher::Node(node.clone())), groups.is_none());
        }
        Ok(Outcome::Done)
    }

    pub fn check_login_node(&self, node: &NodeName, agent: AgentId) -> Result<(), Refusal> {
        if self.node_of(node, agent)?.is_login_node { Ok(()) } else { Err(Refusal::NotLoginNode(node.clone())) }
    }
}

fn check_groups(groups: &Groups) -> Result<(), Refusal> {
    let are_groups = groups.len() <= GROUPS_PER_USER_MAX && groups.iter().all(Principal::is_group);
    require(are_groups, "groups", format_args!("a user is in at most {GROUPS_PER_USER_MAX} groups"))
}
