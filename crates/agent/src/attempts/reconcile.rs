//! What to do about one attempt, given what is wanted and what is there. It depends on nothing else, so it makes no
//! difference which messages were lost or repeated, or where an earlier agent was killed.

use std::sync::Arc;

use slotwise_model::{Assignment, Assignments, AttemptId, ControlPlaneId, Exit, Launch, Order, planted::Bug};

#[derive(Debug, Clone, PartialEq)]
pub enum Wanted {
    /// No leader has been heard since the agent started.
    Unknown,
    Assigned(Assignment),
    /// The control plane has recorded its end, or has given it up.
    Unassigned,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Found {
    /// No shim is alive, and none ever ran the command.
    Absent,
    Running,
    /// The command was run, and its shim went without recording an ending.
    Orphaned,
    Ended,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    Wait,
    Launch(Arc<Launch>),
    Stop,
    /// Kill whatever is left of it, and report it vanished.
    Sweep,
    Report(Exit),
    Forget,
}

impl Wanted {
    pub fn of(id: AttemptId, assigned: Option<&Assignments>) -> Self {
        let Some(assigned) = assigned else { return Self::Unknown };
        assigned.attempts.iter().find(|one| one.attempt == id).cloned().map_or(Self::Unassigned, Self::Assigned)
    }
}

pub fn reconcile(wanted: &Wanted, found: Found) -> Step {
    use Wanted::{Assigned, Unassigned, Unknown};
    match (wanted, found) {
        (Unknown, Found::Running) if Bug::SilenceIsAnOrder.is_planted() => Step::Stop,
        (_, Found::Orphaned) => Step::Sweep,
        // Silence is never an order.
        (Unknown, _) => Step::Wait,
        (Assigned(Assignment { confirmed: true, .. }), Found::Absent) => Step::Report(Exit::Vanished),
        (Assigned(Assignment { order: Order::Run(launch), .. }), Found::Absent) => Step::Launch(launch.clone()),
        (Assigned(Assignment { order: Order::Stop, .. }), Found::Absent) => Step::Report(Exit::NeverRan),
        (Assigned(Assignment { order: Order::Stop, .. }) | Unassigned, Found::Running) => Step::Stop,
        (Assigned(_), Found::Running | Found::Ended) => Step::Wait,
        (Unassigned, Found::Absent | Found::Ended) => Step::Forget,
    }
}

/// Whether assignments that were just heard replace those that are known.
pub fn supersedes(heard: &Assignments, known: Option<&Assignments>, serves: Option<ControlPlaneId>) -> bool {
    Some(heard.control_plane) == serves
        && known.is_none_or(|known| (heard.epoch, heard.revision) > (known.epoch, known.revision))
}

impl slotwise_actors::Message for Wanted {
    type Topic = ();

    fn topic(&self) {}
}

#[cfg(test)]
mod tests {
    use slotwise_model::JobId;

    use super::*;

    const EVERY_FOUND: [Found; 4] = [Found::Absent, Found::Running, Found::Orphaned, Found::Ended];

    fn stop(confirmed: bool) -> Wanted {
        Wanted::Assigned(Assignment {
            attempt: AttemptId { job: JobId(1), number: 1 },
            confirmed,
            order: Order::Stop,
            warns: false,
            kills: false,
        })
    }

    #[test]
    fn an_agent_that_has_heard_no_leader_stops_and_forgets_nothing() {
        assert_eq!(
            EVERY_FOUND.map(|found| reconcile(&Wanted::Unknown, found)),
            [Step::Wait, Step::Wait, Step::Sweep, Step::Wait]
        );
    }

    #[test]
    fn an_ending_is_kept_until_the_control_plane_has_it() {
        assert_eq!(reconcile(&stop(true), Found::Ended), Step::Wait);
        assert_eq!(reconcile(&Wanted::Unassigned, Found::Ended), Step::Forget);
    }

    #[test]
    fn only_an_attempt_that_was_never_confirmed_is_said_never_to_have_run() {
        assert_eq!(reconcile(&stop(false), Found::Absent), Step::Report(Exit::NeverRan));
        assert_eq!(reconcile(&stop(true), Found::Absent), Step::Report(Exit::Vanished));
    }

    #[test]
    fn older_assignments_and_another_control_planes_are_ignored() {
        let of = |id, epoch, revision| Assignments {
            control_plane: ControlPlaneId(id),
            epoch,
            revision,
            attempts: Vec::new(),
            period: 0,
            repair: None,
        };
        let accepted = |heard| supersedes(&heard, Some(&of(1, 1, 50)), Some(ControlPlaneId(1)));
        assert!(accepted(of(1, 1, 51)) && accepted(of(1, 2, 3)));
        assert!(!accepted(of(1, 1, 49)) && !accepted(of(1, 0, 99)) && !accepted(of(2, 1, 99)));
    }
}
