//! What things are called: numbers that the control plane gives out, and names that people choose.

use std::{fmt, marker::PhantomData, str::FromStr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::Digest as _;

use crate::text::{ParseError, Typed};

/// Counts up from 1, and is never given out twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct JobId(pub u64);

/// One run of a job. A requeue makes another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub job: JobId,
    /// Counts from 1.
    pub number: u32,
}

/// Drawn at random when a control plane is founded, so that no agent obeys another's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ControlPlaneId(pub u64);

/// A hash of an agent's public key, so that two machines cannot share a node's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AgentId(pub u128);

/// A SHA-256 hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest([u8; 32]);

impl Digest {
    /// Hashes each part with its length, so that moving a boundary changes the result.
    pub fn of<Part: AsRef<[u8]>>(parts: impl IntoIterator<Item = Part>) -> Self {
        let mut hasher = sha2::Sha256::new();
        for part in parts {
            hasher.update((part.as_ref().len() as u64).to_le_bytes());
            hasher.update(part);
        }
        Self(hasher.finalize().into())
    }

    /// Too long still for anyone to find another input that gives it.
    pub fn half(&self) -> u128 {
        u128::from_be_bytes(*self.0.first_chunk().expect("it has 32 bytes"))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for JobId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let cure = "write the number that `slotwise submit` printed";
        text.trim().parse().map(Self).map_err(|_| ParseError::new(text, "a job id", cure))
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.job, self.number)
    }
}

impl fmt::Display for ControlPlaneId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

const NAME_LENGTH_MAX: usize = 64;
const BUDGET_DEPTH_MAX: usize = 8;
const NAME_RULE: &str = "use 1 to 64 letters, digits and `_ . - @`, starting with a letter, a digit or `_`";

/// Such a name is safe in a path, a URL, a metric's label and a terminal.
fn is_name(text: &str) -> bool {
    text.is_ascii() && is_user_name(text)
}

/// People's names come from a directory, and may have the letters of any script.
fn is_user_name(text: &str) -> bool {
    text.len() <= NAME_LENGTH_MAX
        && text.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_alphanumeric() || "_.-@".contains(c))
}

fn is_principal(text: &str) -> bool {
    is_user_name(text.strip_prefix('@').unwrap_or(text))
}

fn is_path(text: &str) -> bool {
    text.split('/').count() <= BUDGET_DEPTH_MAX && text.split('/').all(is_name)
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $kind:literal) => {
        name!($(#[$doc])* $name, $kind, is_name, NAME_RULE);
    };
    ($(#[$doc:meta])* $name:ident, $kind:literal, $valid:ident, $cure:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.0)
            }
        }

        /// Checked on the wire too, where a node could send anything.
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let checked = Typed(PhantomData);
                if deserializer.is_human_readable() { deserializer.deserialize_any(checked) } else { deserializer.deserialize_str(checked) }
            }
        }

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl FromStr for $name {
            type Err = ParseError;

            fn from_str(text: &str) -> Result<Self, ParseError> {
                if $valid(text) { Ok(Self(text.into())) } else { Err(ParseError::new(text, $kind, $cure)) }
            }
        }
    };
}

name!(NodeName, "a node's name");
name!(ClusterName, "a cluster's name");
name!(RackName, "a rack's name");
name!(UserName, "a user's name", is_user_name, NAME_RULE);
name!(ServiceName, "a service's name");
name!(TokenName, "a token's name");
name!(WindowName, "a maintenance window's name");
name!(
    /// Something that a node has and a job can ask for, such as `nvlink`.
    Feature,
    "a node's feature"
);
name!(ProfileName, "a profile's name", is_path, format!("join names with `/`; in each, {NAME_RULE}"));
name!(
    /// A user, or with `@` in front a Unix group.
    Principal,
    "a user or an @group",
    is_principal,
    NAME_RULE
);
name!(
    /// One of the scheduler's own replicas.
    ReplicaName,
    "a replica's name"
);
name!(
    /// Such as `h100`.
    GpuType,
    "a GPU type"
);
name!(
    /// A place in the tree of budgets, such as `research/vision`. The tree follows from the paths, so it has no cycle.
    BudgetPath,
    "a budget's name",
    is_path,
    format!("join up to {BUDGET_DEPTH_MAX} names with `/`; in each, {NAME_RULE}")
);

impl TokenName {
    pub fn login() -> Self {
        Self("login".into())
    }

    pub fn is_login(&self) -> bool {
        self.as_str() == "login"
    }
}

impl Principal {
    pub fn is_group(&self) -> bool {
        self.0.starts_with('@')
    }
}

impl From<&UserName> for Principal {
    fn from(user: &UserName) -> Self {
        Self(user.0.clone())
    }
}

impl BudgetPath {
    pub fn parent(&self) -> Option<Self> {
        self.0.rsplit_once('/').map(|(parent, _)| Self(parent.into()))
    }

    /// This budget, then each one above it.
    pub fn lineage(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    /// Its name once `from` has become `to`. Unset if that would be too deep.
    pub fn moved(&self, from: &Self, to: &Self) -> Option<Self> {
        if from.covers(self) { format!("{to}{}", &self.0[from.0.len()..]).parse().ok() } else { Some(self.clone()) }
    }

    /// Whether `other` is this budget or lies below it.
    pub fn covers(&self, other: &Self) -> bool {
        other.0.strip_prefix(&*self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_a_folder_or_pose_as_a_flag() {
        for text in ["", "..", "../x", "a/b", "-rf", "a b", "a\n", "é", &"x".repeat(65)] {
            assert!(text.parse::<NodeName>().is_err(), "{text:?}");
        }
        assert!("gpu-07.rack_2".parse::<NodeName>().is_ok());
    }

    #[test]
    fn a_budget_covers_its_subtree_and_no_namesake() {
        let path = |text: &str| text.parse::<BudgetPath>().unwrap();
        assert!(path("ml").covers(&path("ml")) && path("ml").covers(&path("ml/vision")));
        assert!(!path("ml").covers(&path("mlops")) && !path("ml/vision").covers(&path("ml")));
        assert_eq!(path("a/b/c").lineage().collect::<Vec<_>>(), ["a/b/c", "a/b", "a"].map(path));
        assert!(["a//b", "/a", "a/", "a/../b"].iter().all(|text| text.parse::<BudgetPath>().is_err()));
    }
}
