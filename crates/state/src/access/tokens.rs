//! Tokens: making them, knowing them again, and taking them back.

use std::collections::BTreeSet;

use slotwise_model::{Digest, Role, Span, Timestamp, TokenName, UserName};

use crate::{Author, Credential, Grant, NewGrant, Outcome, Permission, Refusal, State, refusal::require};

/// How long someone who has left can go on with a token that they made themselves.
const OWN_TOKEN_LIFE_MAX: Span = Span::from_days(30);
/// So that whoever comes with it is told that it expired, and when.
const EXPIRED_KEPT: Span = Span::from_days(7);
const TOKENS_PER_USER_MAX: usize = 256;

impl Grant {
    /// It has its rights from its user's account, and not from an admin.
    fn rests_on_login(&self) -> bool {
        self.name.is_login() || self.maker.as_ref().is_some_and(|(_, token)| token.is_login())
    }

    fn outranks(&self, author: &Author) -> bool {
        author.role() < if let Permission::Act(role) = self.permission { role } else { Role::Admin }
    }
}

impl State {
    pub fn grants(&self) -> impl Iterator<Item = &Grant> {
        self.tokens.values()
    }

    pub fn grant(&self, token: &Digest, now: Timestamp) -> Result<&Grant, Refusal> {
        let grant = self.tokens.get(token).ok_or(Refusal::UnknownToken)?;
        if self.is_access_suspended() && grant.created_at <= self.restoration.at {
            return Err(Refusal::Suspended);
        }
        if now < grant.expires_at { Ok(grant) } else { Err(Refusal::ExpiredToken(grant.expires_at)) }
    }

    pub fn is_login(&self, token: &Digest) -> bool {
        self.tokens.get(token).is_some_and(|grant| grant.name.is_login())
    }

    pub fn credential(&self, token: &Digest, now: Timestamp) -> Result<Credential, Refusal> {
        let grant @ Grant { user, name, permission, .. } = self.grant(token, now)?;
        let &Permission::Act(mut role) = permission else { return Err(Refusal::UnknownToken) };
        if grant.rests_on_login() {
            if self.users.get(user).is_some_and(|known| known.is_gone) {
                return Err(Refusal::AccountGone(user.clone()));
            }
            role = role.min(self.role_by_login(user, now));
        }
        Ok(Credential { user: user.clone(), role, token: name.clone(), digest: Some(*token) })
    }

    /// It replaces that user's token of the same name, so a retry leaves none behind.
    pub(crate) fn add_token(&mut self, author: &Author, new: &NewGrant) -> Result<Outcome, Refusal> {
        require(!new.name.is_login(), "name", "`login` is for the tokens that `slotwise login` gets: choose another")?;
        require(new.life > Span::ZERO, "expires", "it is 0: give a longer time")?;
        self.check_enabled(&new.user)?;
        if let Author::User(own) = author
            && own.role < Role::Admin
        {
            // Otherwise one token could beget another for ever, and outlive its user's account.
            let action = match new.permission {
                Permission::Join(_) => Some("let nodes join"),
                _ if new.user != own.user => Some("make a token for someone else"),
                _ if !own.token.is_login() => Some("make a token without `slotwise login`"),
                Permission::Act(Role::Backup) => Some("make a token that takes backups"),
                Permission::Act(role) if role > own.role => Some("make a token with a higher role"),
                Permission::Act(_) => (new.life > OWN_TOKEN_LIFE_MAX).then_some("make a token for more than 30 days"),
            };
            action.map_or(Ok(()), |action| author.require(Role::Admin, action))?;
        }
        let is_replaced = |old: &Grant| old.user == new.user && old.name == new.name;
        if self.grants().any(|old| is_replaced(old) && old.outranks(author)) {
            author.require(Role::Admin, "replace a token with a higher role")?;
        }
        let others =
            self.grants().filter(|old| old.user == new.user && old.name != new.name && old.expires_at > self.now);
        let too_many = format_args!("{} has {TOKENS_PER_USER_MAX}, which is the most: revoke some", new.user);
        require(others.count() < TOKENS_PER_USER_MAX, "tokens", too_many)?;
        self.drop_tokens(is_replaced);
        let maker = author.token().filter(|_| self.is_upgraded()).map(|token| (author.name(), token.clone()));
        self.keep_token(new.clone(), maker);
        Ok(Outcome::Done)
    }

    /// With no name, all of the user's that do not outrank the author's own.
    pub(crate) fn revoke_tokens(
        &mut self,
        author: &Author,
        user: &UserName,
        name: Option<&TokenName>,
    ) -> Result<Outcome, Refusal> {
        author.require_owner(user, Role::Admin, "that token")?;
        let within_reach = |grant: &Grant| grant.user == *user && !grant.outranks(author);
        let is_meant = |grant: &Grant| within_reach(grant) && name.is_none_or(|name| grant.name == *name);
        if !self.grants().any(is_meant) {
            let theirs = self.grants().filter(|grant| within_reach(grant)).map(|grant| &grant.name);
            return Err(match name {
                Some(name) => {
                    Refusal::unknown("token", format_args!("{name} for {user}"), theirs.collect::<BTreeSet<_>>())
                }
                None => Refusal::unknown(
                    "token holder",
                    user,
                    self.grants().map(|grant| &grant.user).collect::<BTreeSet<_>>(),
                ),
            });
        }
        self.drop_tokens(is_meant);
        Ok(Outcome::Done)
    }

    pub(crate) fn keep_token(
        &mut self,
        NewGrant { token, user, name, permission, life }: NewGrant,
        maker: Option<(UserName, TokenName)>,
    ) {
        self.tokens
            .insert(token, Grant { user, name, permission, created_at: self.now, expires_at: self.now + life, maker });
    }

    /// Those long expired go too, and with a user's last token, their groups.
    pub(crate) fn drop_tokens(&mut self, is_meant: impl Fn(&Grant) -> bool) {
        let goes = |grant: &Grant| is_meant(grant) || grant.expires_at + EXPIRED_KEPT < self.now;
        let going: Vec<_> = self.tokens.iter().filter(|(_, grant)| goes(grant)).map(|(&token, _)| token).collect();
        let mut without_token: BTreeSet<_> =
            going.iter().filter_map(|token| self.tokens.remove(token)).map(|grant| grant.user).collect();
        self.tokens.values().for_each(|grant| _ = without_token.remove(&grant.user));
        without_token.iter().for_each(|user| drop(self.groups.remove(user)));
    }
}
