//! The site's limits: on a job's time, and on each user's part of the state.

use slotwise_model::{JobSpec, Memory, Span, UserName};

use crate::{Refusal, State, refusal::require};

const WAITING_MAX: usize = 250_000;
const UNFINISHED_BYTES_MAX: usize = 512 << 20;
/// A few heavy users can reach those two together. A fifth more is then left for users who have no more than these.
const LIGHT_USER: (usize, usize) = (1000, 2 << 20);

impl State {
    /// For `jobs` more that are about to wait, and that bring `bytes`.
    pub(crate) fn check_footprint(&self, owner: &UserName, jobs: usize, bytes: usize) -> Result<(), Refusal> {
        let own = self.footprint(owner);
        let (own_jobs, own_bytes) = (own.waiting as usize + jobs, own.unfinished.bytes + bytes);
        let with_reserve = |limit: usize, is_light: bool| if is_light { limit + limit / 5 } else { limit };
        if self.waiting_count() + jobs > with_reserve(WAITING_MAX, self.is_upgraded() && own_jobs <= LIGHT_USER.0) {
            return Err(Refusal::QueueFull { what: "the queue".into(), limit: WAITING_MAX });
        } else if !self.is_upgraded() {
            return Ok(());
        }
        self.check_enabled(owner)?;
        let too_large = |what, limit: usize| Err(Refusal::TooManyBytes { what, limit: Memory(limit as u64 >> 20) });
        if own_jobs > self.policy.max_queued_per_user() {
            Err(Refusal::QueueFull { what: format!("the queue of {owner}"), limit: self.policy.max_queued_per_user() })
        } else if own_bytes > self.policy.max_bytes_per_user() {
            too_large(format!("the jobs of {owner}"), self.policy.max_bytes_per_user())
        } else if self.footprints.unfinished_bytes + bytes
            > with_reserve(UNFINISHED_BYTES_MAX, own_bytes <= LIGHT_USER.1)
        {
            too_large("all jobs".into(), UNFINISHED_BYTES_MAX)
        } else {
            Ok(())
        }
    }

    pub(crate) fn check_time_limit(&self, limit: Span) -> Result<(), Refusal> {
        let most = self.policy.max_time_limit();
        let cure =
            "give less, with --resumable and --continuations to go on after it, or ask an operator to update the job";
        require(limit <= most, "time limit", format_args!("the longest here is {most}: {cure}"))
    }

    /// Grace holds GPUs that another job is waiting for, so a long one has to be paid for.
    pub fn grace_max(&self, spec: &JobSpec) -> Span {
        let has_no_budget = spec.budget.is_none() && !self.budgets.is_empty();
        let is_free = self.policy.preemption() && (has_no_budget || spec.contract.min_runtime == Some(Span::ZERO));
        if is_free && self.is_upgraded() { self.policy.max_free_grace() } else { Span::FOREVER }
    }

    pub(crate) fn check_free_grace(&self, spec: &JobSpec) -> Result<(), Refusal> {
        let most = self.grace_max(spec);
        let problem = format_args!("a free job gets at most {most}: give less, or pay with --budget and --min-runtime");
        require(spec.contract.grace <= most, "grace", problem)
    }
}
