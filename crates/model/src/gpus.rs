//! Sets of GPUs on one node.

use std::{
    fmt,
    ops::{BitAnd, BitOr, Sub},
};

use serde::{Deserialize, Serialize};

/// GPUs of one node, by their index in its topology order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GpuSet(u64);

impl GpuSet {
    pub const EMPTY: Self = Self(0);
    /// The most GPUs that a node may have.
    pub const CAPACITY: u32 = u64::BITS;

    /// `len` consecutive GPUs from `first`, cut off at [`Self::CAPACITY`].
    pub fn block(first: u32, len: u32) -> Self {
        Self(u64::MAX.unbounded_shr(Self::CAPACITY.saturating_sub(len)).unbounded_shl(first))
    }

    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub const fn bits(self) -> u64 {
        self.0
    }

    pub const fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, other: Self) -> bool {
        self & other == other
    }

    pub fn overlaps(self, other: Self) -> bool {
        !(self & other).is_empty()
    }

    /// Whether its GPUs are consecutive, as those of the empty set are.
    pub fn is_block(self) -> bool {
        self == Self::block(self.0.trailing_zeros(), self.len())
    }

    /// The indexes, ascending.
    pub fn iter(self) -> impl Iterator<Item = u32> {
        self.runs().flat_map(|run| run.0.trailing_zeros()..run.0.trailing_zeros() + run.len())
    }

    /// Its longest stretches of consecutive GPUs, ascending.
    pub fn runs(mut self) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let first = self.0.trailing_zeros();
            let run = Self::block(first, self.0.checked_shr(first)?.trailing_ones());
            self = self - run;
            Some(run)
        })
    }

    /// The size of the largest block inside it.
    pub fn largest_block(self) -> u32 {
        self.runs().map(Self::len).max().unwrap_or(0)
    }
}

impl BitOr for GpuSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for GpuSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for GpuSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl FromIterator<u32> for GpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(indexes: I) -> Self {
        indexes.into_iter().fold(Self::EMPTY, |set, index| set | Self::block(index, 1))
    }
}

/// Like `0-3,6`.
impl fmt::Display for GpuSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let stretch = |run: Self| match (run.0.trailing_zeros(), run.len()) {
            (first, 1) => first.to_string(),
            (first, len) => format!("{first}-{}", first + len - 1),
        };
        f.pad(&self.runs().map(stretch).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for GpuSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn blocks_reach_both_ends_of_the_widest_node() {
        assert_eq!(GpuSet::block(0, 64).len(), 64);
        assert_eq!(GpuSet::block(63, 1).to_string(), "63");
        assert!(GpuSet::block(3, 0).is_empty() && GpuSet::EMPTY.is_block());
        assert_eq!(GpuSet::from_iter([0, 1, 2, 3, 6]).to_string(), "0-3,6");
    }

    proptest! {
        #[test]
        fn a_set_is_the_union_of_its_runs(bits: u64) {
            let set = GpuSet(bits);
            prop_assert!(set.runs().all(GpuSet::is_block));
            prop_assert_eq!(set.iter().collect::<GpuSet>(), set);
            prop_assert_eq!(set.is_block(), set.runs().count() <= 1);
        }
    }
}
