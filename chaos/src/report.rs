//! What a run or a drill has to say. This is its JSON, which stays compatible, and the source of its text and its JUnit.

use std::fmt;

use serde::Serialize;
use slotwise_model::{Span, Timestamp};

use crate::{
    checker::{PROMISES, Tally, accounts::audit, check},
    history::{Blow, History},
    scenario::Kind,
};

/// One bug may break a promise thousands of times.
const BREACHES_SHOWN: usize = 10;

#[derive(Debug, Serialize)]
pub struct Report {
    pub scenario: String,
    /// Unset for a drill.
    pub seed: Option<u64>,
    pub passed: bool,
    pub checks: Vec<Check>,
    pub traffic: Tally,
    pub timeline: Vec<Event>,
    /// From each fault that by itself changed the leader, until a write was acknowledged.
    pub failovers_s: Vec<f64>,
    pub took_s: f64,
    /// The command that does it again.
    pub repeat: String,
    /// Where the logs, the jobs' notes and the history were kept.
    pub folder: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Check {
    /// `promise-1` to `promise-6`, `progress`, `accounting` or `traffic`.
    pub name: String,
    pub claim: &'static str,
    pub outcome: Outcome,
    /// How hard it was tried.
    pub evidence: String,
    pub breach_count: usize,
    /// The first few.
    pub breaches: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Held,
    Broken,
    /// The control plane did not say what had become of the jobs.
    Unchecked,
}

#[derive(Debug, Serialize)]
pub struct Event {
    /// From the first submission.
    pub at_s: f64,
    pub kind: Kind,
    pub targets: Vec<String>,
    pub detail: String,
    /// Unset if it never healed.
    pub lasted_s: Option<f64>,
    /// How long a write that was sent as it struck had to wait. Unset if it was never acknowledged.
    pub write_wait_s: Option<f64>,
    pub leader_before: String,
    pub leader_after: String,
}

impl Report {
    /// A drill, which has no seed, is judged only on the two promises that it tries.
    pub fn new(history: &History, scenario: &str, seed: Option<u64>, repeat: String, took: Span) -> Self {
        let verdict = check(history);
        let traffic = verdict.as_ref().map(|verdict| verdict.tally.clone()).unwrap_or_default();
        let promises = PROMISES.into_iter().zip(evidence(&traffic)).enumerate().map(|(index, (claim, evidence))| {
            let breaches = verdict.as_ref().map(|verdict| verdict.breaches[index].clone());
            Check::new(format!("promise-{}", index + 1), claim, evidence, breaches)
        });
        let mut checks: Vec<_> = promises.collect();
        if seed.is_none() {
            checks.retain(|check| PROMISES[..2].contains(&check.claim) || check.outcome == Outcome::Broken);
        }
        let (claim, evidence) = ("Work goes on after the faults", format!("faults: {}", history.blows.len()));
        checks.push(Check::new("progress".into(), claim, evidence, Some(history.failures.clone())));
        if let Some((evidence, faults)) = history.accounts.as_ref().map(|accounts| audit(history, accounts)) {
            checks.push(Check::new("accounting".into(), "Each attempt is accounted for once", evidence, Some(faults)));
        }
        if seed.is_some() {
            let Tally { processes, processes_finished, service_replicas, .. } = traffic;
            let evidence =
                format!("processes: {processes}, finished: {processes_finished}, serving: {service_replicas}");
            let shortfalls = verdict.map(|verdict| verdict.tally.shortfalls());
            checks.push(Check::new("traffic".into(), "There was enough traffic to judge by", evidence, shortfalls));
        }
        let began = history.requests.first().map_or(Timestamp::EPOCH, |request| request.sent_at);
        Self {
            scenario: scenario.into(),
            seed,
            passed: checks.iter().all(|check| check.outcome == Outcome::Held),
            checks,
            traffic,
            timeline: history.blows.iter().map(|blow| Event::new(blow, began)).collect(),
            failovers_s: history.blows.iter().filter_map(|blow| failover(history, blow)).collect(),
            took_s: took.as_secs_f64(),
            repeat,
            folder: None,
        }
    }

    pub fn junit(&self) -> anyhow::Result<String> {
        let mut templates = minijinja::Environment::new();
        templates.add_template("junit.xml", include_str!("junit.xml"))?;
        let xml = templates.get_template("junit.xml")?.render(self)?;
        // XML has no way to write most control characters.
        Ok(xml.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}") + "\n")
    }
}

fn evidence(tally: &Tally) -> [String; PROMISES.len()] {
    [
        format!("faults outlived by a process: {}", tally.faults_outlived),
        format!("jobs: {}, submissions repeated: {}", tally.jobs, tally.repeated_submissions),
        format!("GPUs handed over: {}", tally.gpu_handovers),
        format!(
            "gangs: {}, with a failing rank: {}, tasks of steps: {}",
            tally.gangs, tally.rank_failures, tally.tasks_of_steps
        ),
        format!("preemptions: {}", tally.preemptions),
        format!("jobs that took a whole cluster: {}", tally.large_jobs),
    ]
}

/// A wait counts only if this fault alone caused it, and left a quorum.
fn failover(history: &History, blow: &Blow) -> Option<f64> {
    let (answered, replicas) = (blow.answered?, blow.targets.iter().filter(|name| !name.starts_with("node-")));
    let meanwhile = history.blows.iter().filter(|other| other.struck < answered && blow.struck <= other.healed);
    let alone = replicas.eq([&blow.leaders[0]]) && meanwhile.count() == 1;
    // These stop a leader at once, and for good. Under the others it may answer once more.
    let is_sudden = matches!(blow.kind, Kind::Kill | Kind::Pause | Kind::Wipe | Kind::Partition | Kind::Transfer);
    (alone && is_sudden && blow.leaders[0] != blow.leaders[1]).then(|| answered.since(blow.struck).as_secs_f64())
}

impl Check {
    fn new(name: String, claim: &'static str, evidence: String, breaches: Option<Vec<String>>) -> Self {
        let outcome = breaches
            .as_ref()
            .map_or(Outcome::Unchecked, |all| if all.is_empty() { Outcome::Held } else { Outcome::Broken });
        let breaches = breaches.unwrap_or_default();
        Self {
            name,
            claim,
            outcome,
            evidence,
            breach_count: breaches.len(),
            breaches: breaches.into_iter().take(BREACHES_SHOWN).collect(),
        }
    }
}

impl Event {
    fn new(blow: &Blow, began: Timestamp) -> Self {
        let (after, [leader_before, leader_after]) =
            (|time: Timestamp| time.since(blow.struck).as_secs_f64(), blow.leaders.clone());
        Self {
            at_s: blow.struck.since(began).as_secs_f64(),
            kind: blow.kind,
            targets: blow.targets.clone(),
            detail: blow.detail.clone(),
            lasted_s: (blow.healed != Timestamp::NEVER).then(|| after(blow.healed)),
            write_wait_s: blow.answered.map(after),
            leader_before,
            leader_after,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[test]
fn a_silent_control_plane_fails_and_users_text_stays_text_in_junit() {
    let history = History { failures: vec!["<no leader>\x1b".into()], ..History::default() };
    let report = Report::new(&history, "a&b", Some(1), "again".into(), Span::ZERO);
    let xml = report.junit().unwrap();
    assert!(!report.passed && xml.contains(r#"name="a&amp;b" tests="8" failures="1" errors="7""#), "{xml}");
    assert!(xml.contains("&lt;no leader&gt;\u{fffd}"), "{xml}");
}
