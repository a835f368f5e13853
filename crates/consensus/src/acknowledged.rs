//! What a follower has told its leader that it holds.
//!
//! openraft answers a heartbeat only once every earlier entry is on disk. So a disk that stalls for a second would look like a lost
//! quorum, and end the leader's term. But a heartbeat asks about entries that were acknowledged before, and that answer stands.

use std::time::{Duration, Instant};

use crate::{peer::Append, records::Vote};

/// A leader's term outlasts a stall of this long. It must end before a node whose report waits for the disk could be called silent.
const STALL_MAX: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Acknowledged {
    vote: Vote,
    /// The leader's entries up to this index are on disk.
    up_to: Option<u64>,
    at: Instant,
}

/// What success would say of an [`Append`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct Question {
    vote: Vote,
    up_to: Option<u64>,
}

impl Question {
    pub fn of(append: &Append) -> Self {
        let last = append.entries.last().map(|entry| entry.id).or(append.previous);
        Self { vote: append.vote, up_to: last.map(|id| id.index) }
    }

    /// What is acknowledged once Raft has said yes.
    pub fn granted(self, before: Option<Acknowledged>, at: Instant) -> Acknowledged {
        let earlier = before.filter(|before| before.vote == self.vote).and_then(|before| before.up_to);
        Acknowledged { vote: self.vote, up_to: self.up_to.max(earlier), at }
    }
}

impl Acknowledged {
    /// Whether this is a yes to `question` too. `own` is the follower's present vote, and the leader has `patience` of its own.
    pub fn answers(self, question: Question, own: Option<Vote>, patience: Duration, now: Instant) -> bool {
        let is_same_leader = question.vote == self.vote && own == Some(self.vote);
        is_same_leader && question.up_to <= self.up_to && now + patience < self.at + STALL_MAX
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_leader_is_told_again_only_what_is_on_disk_and_only_for_a_while() {
        let [first, second] = [1, 2].map(|term| Vote { term, leader: 7, committed: true });
        let (ask, at) = (|vote, index| Question { vote, up_to: Some(index) }, Instant::now());
        let patience = Duration::from_secs(1);
        let said = ask(first, 8).granted(Some(ask(first, 9).granted(None, at)), at);
        assert!(said.answers(ask(first, 9), Some(first), patience, at + 3 * patience));
        assert!(!said.answers(ask(first, 9), Some(first), patience, at + 4 * patience));
        assert!(!said.answers(ask(first, 10), Some(first), patience, at));
        assert!(!said.answers(ask(first, 9), Some(second), patience, at));
        assert!(!said.answers(ask(second, 9), Some(second), patience, at));
        // The next leader may have another entry 9.
        assert!(!ask(second, 5).granted(Some(said), at).answers(ask(second, 9), Some(second), patience, at));
    }
}
