//! What an estimate rests on.

use std::fmt;

use serde::Serialize;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Basis {
    /// The method whose physical cost is the starting point, if the job described its work.
    pub prior: Option<&'static str>,
    pub checked: Checked,
    /// How many runs of this kind of work corrected the prior.
    pub corrected_by: usize,
    /// The fields that were missing or not understood. Each widens the estimate.
    pub assumed: Vec<&'static str>,
    /// What the closest earlier runs have in common with the job, where its description does not decide.
    pub alike_in: Option<Likeness>,
    pub alike_runs: usize,
    /// Alike runs that it does not rest on, since all stopped far sooner.
    pub shorter_runs: usize,
}

/// What a prior was ever held against.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Checked {
    Measurements,
    RoughReports,
    #[default]
    Never,
}

/// What runs have in common, from the loosest to the closest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Likeness {
    Limit,
    LimitAndGpus,
    User,
    Name,
    NameAndLimit,
    Command,
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let runs = |count: usize| if count == 1 { "1 run".to_owned() } else { format!("{count} runs") };
        let mut parts = Vec::new();
        if let Some(prior) = self.prior {
            let checked = match self.checked {
                Checked::Measurements => "checked against measurements",
                Checked::RoughReports => "checked only against rough published times",
                Checked::Never => "never checked against measurements",
            };
            parts.push(format!("the physical cost of {prior} ({checked})"));
        }
        if self.corrected_by > 0 {
            parts.push(format!("a correction from {}", runs(self.corrected_by)));
        }
        if let Some(likeness) = self.alike_in {
            let shared = match likeness {
                Likeness::Limit => "a similar time limit",
                Likeness::LimitAndGpus => "a similar time limit and size",
                Likeness::User => "the same user and a similar time limit",
                Likeness::Name => "the same user and name",
                Likeness::NameAndLimit => "the same user and name, and a similar time limit and size",
                Likeness::Command => "the same user, name and command",
            };
            parts.push(format!("{} with {shared}", runs(self.alike_runs)));
        }
        if self.shorter_runs > 0 {
            parts.push(format!("a guess, since {} like it stopped far sooner", runs(self.shorter_runs)));
        }
        if !self.assumed.is_empty() {
            parts.push(format!("guesses for {}", self.assumed.join(", ")));
        }
        if parts.is_empty() {
            f.write_str("a guess, with no description and no history")
        } else {
            f.write_str(&parts.join("; "))
        }
    }
}
