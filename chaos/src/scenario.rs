//! Which faults a run deals, and in what order. `docs/chaos.md` describes the file.

use std::{fmt, path::Path};

use anyhow::bail;
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use slotwise_files::{Document, FileError, Source};
use slotwise_model::Span;

macro_rules! built_in {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../scenarios/", $name, ".toml")))),+] };
}

pub const BUILT_IN: [(&str, &str); 13] = built_in![
    "leader-kill",
    "quorum-loss",
    "partition",
    "slow-network",
    "cluster-cut-off",
    "agent-crash",
    "node-lost",
    "gpu-fault",
    "disk",
    "clock-skew",
    "rolling-restart",
    "replacement",
    "everything"
];

/// Past this, the control plane would begin to forget the run's first jobs.
pub const DURATION_MAX: Span = Span::from_hours(4);
const FAULTS_MAX: usize = 100;
const LASTS_MAX: Span = Span::from_mins(10);

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    version: u32,
    pub about: String,
    /// For how long faults are dealt. The first round is planned whole, however short this is.
    pub duration: Span,
    /// How many may be in force together.
    pub at_once: u32,
    /// The most calm before each.
    pub gap: Span,
    pub lost_after: Span,
    /// How long the control plane has for anything that is demanded of it.
    pub patience: Span,
    pub faults: Vec<Fault>,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            version: 1,
            about: String::new(),
            duration: Span::from_secs(15),
            at_once: 1,
            gap: Span::from_millis(800),
            lost_after: Span::from_secs(2),
            patience: Span::from_mins(1),
            faults: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub kind: Kind,
    pub on: Vec<Target>,
    /// Each time it lasts from two thirds of this to all of it.
    pub lasts: Option<Span>,
    /// Of a partition or a delay. Unset, everything else.
    pub from: Option<Vec<Target>>,
    /// Of a partition or a delay. Unset, both.
    pub direction: Option<Direction>,
    /// A partition heals and returns this often.
    pub flap: Option<Span>,
    /// Of a delay or a clock skew.
    pub by: Option<Span>,
    pub xid: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Kill,
    Pause,
    Restart,
    Partition,
    Delay,
    FullDisk,
    Wipe,
    ClockSkew,
    GpuFault,
    Move,
    NewAuthority,
    /// Only a drill does this.
    #[serde(skip_deserializing)]
    Transfer,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    Leader,
    Follower,
    Replicas,
    Node,
    /// The larger of the two.
    Cluster,
    Nodes,
}

/// Of the bytes, as the targets see it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    In,
    Out,
}

/// One turn of a schedule.
#[derive(Debug, Clone, Copy)]
pub struct Turn<'a> {
    pub fault: &'a Fault,
    pub gap: Span,
    pub lasts: Span,
    /// For what is chosen only when it strikes, like which follower.
    pub seed: u64,
}

impl Scenario {
    /// The built-in scenario of that name, or else the file.
    pub fn find(name: &str) -> anyhow::Result<Self> {
        let document = match BUILT_IN.iter().find(|(known, _)| *known == name) {
            Some((_, text)) => Document::Toml(Source::from_bytes(name, text.as_bytes())?),
            None if Path::new(name).exists() => Document::toml(Path::new(name))?,
            None => bail!(
                "{name:?} is no file and no built-in scenario: choose from {}",
                BUILT_IN.map(|(name, _)| name).join(", ")
            ),
        };
        Ok(Self::read(&document)?)
    }

    fn read(document: &Document) -> Result<Self, FileError> {
        let scenario: Self = document.parse()?;
        let second = Span::from_secs(1);
        let moves = scenario.faults.iter().any(|fault| fault.kind == Kind::Move);
        let is_on_network = scenario.faults.iter().any(|fault| fault.kind.is_on_network());
        let rules = [
            (scenario.duration <= DURATION_MAX, "duration", "give at most 4h"),
            ((1..=8).contains(&scenario.at_once), "at_once", "give 1 to 8"),
            (scenario.gap <= LASTS_MAX, "gap", "give at most 10m"),
            (scenario.lost_after >= second, "lost_after", "give at least 1s, or `never`"),
            ((second..=LASTS_MAX).contains(&scenario.patience), "patience", "give 1s to 10m"),
            (
                !(moves && is_on_network),
                "faults",
                "a replica that moves leaves the simulated network: use two scenarios",
            ),
            ((1..=FAULTS_MAX).contains(&scenario.faults.len()), "faults", "list 1 to 100 faults"),
        ];
        if let Some((_, field, cure)) = rules.into_iter().find(|(holds, ..)| !holds) {
            return Err(document.error_at(field, cure));
        }
        match scenario.faults.iter().enumerate().find_map(|(index, fault)| Some((index, fault.mistake()?))) {
            Some((index, (field, cure))) => Err(document.error_at(&format!("faults[{index}].{field}"), cure)),
            None => Ok(scenario),
        }
    }

    /// Rounds of every fault, each in a new order, until the duration is filled.
    pub fn schedule(&self, seed: u64) -> Vec<Turn<'_>> {
        let (mut rng, mut turns, mut filled) = (Rng::with_seed(seed), Vec::new(), Span::ZERO);
        let mut round = Vec::new();
        while turns.len() < self.faults.len()
            || filled.as_millis() < self.duration.as_millis() * i64::from(self.at_once)
        {
            if round.is_empty() {
                round.extend(&self.faults);
                rng.shuffle(&mut round);
            }
            let fault: &Fault = round.pop().expect("a scenario has a fault");
            let lasts = fault.lasts.unwrap_or(Span::from_secs(1)).as_millis();
            let [gap, lasts] =
                [0..=self.gap.as_millis(), lasts * 2 / 3..=lasts].map(|it| Span::from_millis(rng.i64(it)));
            filled += gap + lasts;
            turns.push(Turn { fault, gap, lasts, seed: rng.u64(..) });
        }
        turns
    }
}

impl Fault {
    /// The first field that is wrong, and its cure.
    fn mistake(&self) -> Option<(&'static str, &'static str)> {
        let Self { kind, on, lasts, from, direction, flap, by, xid } = self;
        let on_network = kind.is_on_network();
        let within = |span: &Option<Span>, most| span.is_none_or(|span| (Span::from_millis(10)..=most).contains(&span));
        let skew = Span::from_secs(1)..=Span::from_days(1);
        let rules = [
            (!on.is_empty(), "on", r#"name a target, like ["leader"]"#),
            (
                *kind != Kind::Wipe || matches!(on[..], [Target::Leader | Target::Follower]),
                "on",
                "the promises hold while most replicas keep their disks: wipe the leader or one follower",
            ),
            (
                *kind != Kind::Move || matches!(on[..], [Target::Leader | Target::Follower | Target::Replicas]),
                "on",
                "move the leader, a follower or all replicas",
            ),
            (*kind != Kind::NewAuthority || on[..] == [Target::Replicas], "on", r#"an authority is on ["replicas"]"#),
            (*kind != Kind::GpuFault || on[..] == [Target::Node], "on", r#"a GPU fault is on ["node"]"#),
            (within(lasts, LASTS_MAX), "lasts", "give 10ms to 10m"),
            (from.is_none() || on_network, "from", "it is only for a partition or a delay"),
            (from.as_ref().is_none_or(|from| !from.is_empty()), "from", "name a target, or leave it out"),
            (direction.is_none() || on_network, "direction", "it is only for a partition or a delay"),
            (flap.is_none() || *kind == Kind::Partition, "flap", "it is only for a partition"),
            (within(flap, LASTS_MAX), "flap", "give 10ms to 10m"),
            (
                by.is_some() == matches!(kind, Kind::Delay | Kind::ClockSkew),
                "by",
                "a delay and a clock skew need it, and nothing else takes it",
            ),
            (*kind != Kind::Delay || within(by, Span::from_secs(10)), "by", "give 10ms to 10s"),
            (*kind != Kind::ClockSkew || by.is_some_and(|by| skew.contains(&by)), "by", "give 1s to 1d"),
            (xid.is_some() == (*kind == Kind::GpuFault), "xid", "a GPU fault needs it, and nothing else takes it"),
        ];
        rules.into_iter().find(|(holds, ..)| !holds).map(|(_, field, cure)| (field, cure))
    }
}

impl Kind {
    /// It strikes the links between its targets and others, and no process.
    pub(crate) fn is_on_network(self) -> bool {
        matches!(self, Self::Partition | Self::Delay)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_is_built_in_and_its_schedule_follows_from_its_seed() {
        let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios")).unwrap();
        assert_eq!(files.count(), BUILT_IN.len());
        for (name, _) in BUILT_IN {
            let scenario = Scenario::find(name).unwrap();
            let dealt = |seed| format!("{:?}", scenario.schedule(seed));
            assert!(dealt(1) == dealt(1) && dealt(1) != dealt(2), "{name}");
            let first_round = &scenario.schedule(1)[..scenario.faults.len()];
            assert!(scenario.faults.iter().all(|one| first_round.iter().any(|turn| std::ptr::eq(turn.fault, one))));
        }
    }

    #[test]
    fn a_mistake_is_refused_with_its_line_and_its_cure() {
        for (text, words) in [
            ("[[faults]]\nkind = 'melt'\non = ['leader']", ["2", "`kill`"]),
            ("[[faults]]\nkind = 'wipe'\non = ['replicas']", ["3", "most replicas"]),
            ("[[faults]]\nkind = 'kill'\non = ['node']\nflap = '1s'", ["4", "only for a partition"]),
            ("[[faults]]\nkind = 'delay'\non = ['node']", ["faults[0].by", "need it"]),
            ("about = 'nothing'", ["faults", "1 to 100"]),
        ] {
            let document = Document::Toml(Source::from_bytes("mine.toml", text.as_bytes()).unwrap());
            let error = Scenario::read(&document).unwrap_err().to_string();
            assert!(words.iter().all(|word| error.contains(word)), "{error}");
        }
    }
}
