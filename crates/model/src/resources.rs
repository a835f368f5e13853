//! CPUs and memory, which are accounted beside GPUs.

use std::{fmt, ops::Sub, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    GpuSet,
    text::{ParseError, serde_as_text},
    time::split_while,
};

/// Thousandths of a CPU core. Written `4` or `0.5`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cpus(pub u64);

/// Mebibytes of memory. Written `512M`, `64G` or `1T`; a bare number is mebibytes, as in Slurm.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Memory(pub u64);

serde_as_text!(Cpus);
serde_as_text!(Memory);

/// A part of one node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub gpus: GpuSet,
    pub cpus: Cpus,
    pub memory: Memory,
}

impl Resources {
    pub fn contains(self, other: Self) -> bool {
        self.gpus.contains(other.gpus) && self.cpus >= other.cpus && self.memory >= other.memory
    }
}

impl Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            gpus: self.gpus - other.gpus,
            cpus: Cpus(self.cpus.0.saturating_sub(other.cpus.0)),
            memory: Memory(self.memory.0.saturating_sub(other.memory.0)),
        }
    }
}

impl Cpus {
    pub const ONE: Self = Self(1000);
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (self.0 as f64 / 1000.0).fmt(f)
    }
}

impl FromStr for Cpus {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.trim().parse::<f64>() {
            Ok(cores) if (0.001..=100_000.0).contains(&cores) => Ok(Self((cores * 1000.0).round() as u64)),
            _ => Err(ParseError::new(text, "a number of CPUs", "write a number from 0.001 to 100000, like 4 or 0.5")),
        }
    }
}

impl Memory {
    const UNITS: [(&str, u64); 3] = [("T", 1 << 20), ("G", 1 << 10), ("M", 1)];
    const WRITTEN_MAX: Self = Self(1 << 30);
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let exact = Self::UNITS.into_iter().find(|&(_, size)| self.0 >= size && self.0.is_multiple_of(size));
        let (unit, size) = exact.unwrap_or(("M", 1));
        write!(f, "{}{unit}", self.0 / size)
    }
}

impl FromStr for Memory {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let refuse = || ParseError::new(text, "an amount of memory", "write 1M to 1024T, like 512M, 64G or 1.5T");
        let upper = text.trim().to_ascii_uppercase();
        let (number, unit) = split_while(&upper, |c| c.is_ascii_digit() || c == '.');
        let named = |name: &str| unit.strip_prefix(name).is_some_and(|rest| ["", "B", "I", "IB"].contains(&rest));
        let size =
            if unit.is_empty() { 1 } else { Self::UNITS.iter().find(|unit| named(unit.0)).ok_or_else(refuse)?.1 };
        let mebibytes = (number.parse::<f64>().map_err(|_| refuse())? * size as f64).ceil();
        if (1.0..=Self::WRITTEN_MAX.0 as f64).contains(&mebibytes) { Ok(Self(mebibytes as u64)) } else { Err(refuse()) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn sizes_read_as_people_write_them() {
        for (text, mebibytes) in [("512", 512), ("64G", 65_536), ("64 gb", 65_536), ("1.5TiB", 1_572_864), ("2Mi", 2)] {
            assert_eq!(text.parse(), Ok(Memory(mebibytes)), "{text}");
        }
        for text in ["", "0", "-1G", "5B", "G", "1e3", "99999999999999999999T"] {
            assert!(text.parse::<Memory>().unwrap_err().to_string().contains("like 512M"), "{text}");
        }
        assert!(["0", "-1", "NaN", "inf", "many"].iter().all(|text| text.parse::<Cpus>().is_err()));
    }

    proptest! {
        #[test]
        fn what_is_printed_reads_back(amount in 1..100_000_000u64) {
            prop_assert_eq!(Memory(amount).to_string().parse(), Ok(Memory(amount)));
            prop_assert_eq!(Cpus(amount).to_string().parse(), Ok(Cpus(amount)));
        }
    }
}
