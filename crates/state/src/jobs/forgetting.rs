//! Forgetting ended jobs and idempotency keys: when they are old, and sooner where one user has too many.

use imbl::Vector;
use slotwise_model::{Digest, JobId, Span, Timestamp, UserName};

use crate::{Author, Footprint, State};

const ENDED_PER_USER_MAX: usize = 100_000;
const ENDED_MAX: usize = 200_000;
const ENDED_BYTES_MAX: usize = 256 << 20;
/// Far longer than any client retries.
const KEYS_KEPT: Span = Span::from_days(1);
const KEYS_MAX: usize = 500_000;
/// Forgetting is never urgent, so it is done in batches. Whoever waits for a job has this long to hear of its end.
const SLACK: Span = Span::from_secs(1);
/// No other command is applied meanwhile.
const JOBS_AT_ONCE_MAX: usize = 2000;

impl State {
    pub(crate) fn remember_key(&mut self, user: UserName, key: Digest, job: JobId) {
        let user = if self.is_upgraded() { user } else { Author::Scheduler.name() };
        self.idempotency_keys.insert(key, job);
        self.idempotency_keys_by_age.entry(user).or_default().push_back((self.now, key));
    }

    pub(crate) fn next_forgetting(&self) -> Timestamp {
        let kept = if self.idempotency_keys.len() > KEYS_MAX { Span::ZERO } else { KEYS_KEPT };
        let keys = self.idempotency_keys_by_age.values().map(|keys| keys[0].0 + kept);
        let surplus = self.most_crowding_user().and_then(|user| self.surplus_job(&user)).map(|(at, _)| at);
        keys.chain(surplus).fold(self.oldest_job_expires(), Timestamp::min) + SLACK
    }

    pub(crate) fn forget(&mut self) {
        // Whoever waits for a job has to hear of its end first.
        self.settle_queue();
        let mut left = if self.is_upgraded() { JOBS_AT_ONCE_MAX } else { usize::MAX };
        while left > 0
            && self.oldest_job_expires() <= self.now
            && let Some(&(at, id)) = self.ended.get_min()
        {
            self.forget_job(at, id);
            left -= 1;
        }
        let user = self.most_crowding_user();
        while left > 0
            && let Some((at, id)) = user.as_ref().and_then(|user| self.surplus_job(user))
            && at + SLACK <= self.now
        {
            self.forget_job(at, id);
            left -= 1;
        }
        self.forget_keys();
    }

    fn oldest_job_expires(&self) -> Timestamp {
        let is_full = !self.is_upgraded() && self.ended.len() > ENDED_PER_USER_MAX;
        let kept = if is_full { Span::ZERO } else { self.policy.keep_jobs() };
        self.ended.get_min().map_or(Timestamp::NEVER, |&(at, _)| at + kept)
    }

    /// The ended jobs of a user, as a part of what one user may have.
    fn crowding(&self, own: &Footprint) -> f64 {
        let bytes_max = self.policy.max_bytes_per_user() / 2;
        (own.ended.jobs as f64 / ENDED_PER_USER_MAX as f64).max(own.ended.bytes as f64 / bytes_max as f64)
    }

    fn most_crowding_user(&self) -> Option<UserName> {
        let users = self.footprints.by_user.iter().filter(|_| self.is_upgraded());
        users
            .max_by(|(_, one), (_, other)| self.crowding(one).total_cmp(&self.crowding(other)))
            .map(|(user, _)| user.clone())
    }

    /// The next to go, if the user has too many, or all users together have.
    fn surplus_job(&self, user: &UserName) -> Option<(Timestamp, JobId)> {
        let own = self.footprints.by_user.get(user)?;
        let is_full = self.ended.len() > ENDED_MAX || self.footprints.ended_bytes > ENDED_BYTES_MAX;
        own.expendable.get_min().filter(|_| is_full || self.crowding(own) > 1.0).map(|&(_, at, id)| (at, id))
    }

    fn forget_job(&mut self, ended_at: Timestamp, id: JobId) {
        self.ended.remove(&(ended_at, id));
        let job = self.jobs.remove(&id).expect("an ended job is remembered");
        self.footprints.remove_ended(&job, ended_at);
        if self.members(job.submitted_as()).is_ok_and(|mut tasks| tasks.next().is_none()) {
            self.arrays.remove(&job.submitted_as());
        }
        if self.members(job.submitted_as()).is_err() {
            self.drop_start_time(job.submitted_as());
        }
        let (_, users) = &mut self.environments[&job.environment];
        *users -= 1;
        if *users == 0 {
            self.environments.remove(&job.environment);
        }
    }

    /// Past the limit, those of whoever has the most go first.
    fn forget_keys(&mut self) {
        let now = self.now;
        let is_old = |keys: &Vector<(Timestamp, Digest)>| keys.front().is_some_and(|&(at, _)| at + KEYS_KEPT <= now);
        let largest =
            self.idempotency_keys_by_age.iter().max_by_key(|(_, keys)| keys.len()).map(|(user, _)| user.clone());
        let users = self.idempotency_keys_by_age.iter().filter(|(_, keys)| is_old(keys)).map(|(user, _)| user.clone());
        for user in Vec::from_iter(users.chain(largest.clone())) {
            let Some(keys) = self.idempotency_keys_by_age.get_mut(&user) else { continue };
            while (is_old(keys) || (self.idempotency_keys.len() > KEYS_MAX && largest.as_ref() == Some(&user)))
                && let Some((_, key)) = keys.pop_front()
            {
                self.idempotency_keys.remove(&key);
            }
            if keys.is_empty() {
                self.idempotency_keys_by_age.remove(&user);
            }
        }
    }
}
