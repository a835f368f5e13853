//! Arrays: many tasks from one submission, which differ only in their index.

use std::{collections::BTreeSet, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{JobId, ParseError};

/// Written `0-999%20`, `1,4,9` or `0-100:10`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArraySpec {
    /// Each with its first index, its last, and its step.
    ranges: Vec<(u32, u32, u32)>,
    /// The most tasks that run at once.
    pub cap: Option<u32>,
}

/// A job's place in an array.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArrayTask {
    pub array: JobId,
    pub index: u32,
}

impl ArraySpec {
    const TASKS_MAX: usize = 100_000;

    pub fn tasks(&self) -> usize {
        self.ranges.iter().map(|&(first, last, step)| ((last - first) / step) as usize + 1).sum()
    }

    pub(crate) fn ranges(&self) -> usize {
        self.ranges.len()
    }

    /// In the order in which they were written.
    pub fn indexes(&self) -> impl Iterator<Item = u32> {
        self.ranges.iter().flat_map(|&(first, last, step)| (first..=last).step_by(step as usize))
    }
}

impl FromStr for ArraySpec {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let refuse = |cure: &str| ParseError::new(text, "an array", cure);
        let malformed = || refuse("write indexes like 0-99, 1,4,9 or 0-100:10, and then %20 to run 20 at a time");
        let number = |digits: &str| digits.trim().parse::<u32>().map_err(|_| malformed());
        let range = |part: &str| {
            let (bounds, step) = part.split_once(':').unwrap_or((part, "1"));
            let (first, last) = bounds.split_once('-').unwrap_or((bounds, bounds));
            let (first, last, step) = (number(first)?, number(last)?, number(step)?);
            if first <= last && step > 0 { Ok((first, last, step)) } else { Err(malformed()) }
        };
        let (list, cap) = text.split_once('%').map_or((text, None), |(list, cap)| (list, Some(cap)));
        let ranges = list.split(',').map(range).collect::<Result<_, _>>()?;
        let spec = Self { ranges, cap: cap.map(number).transpose()? };
        if spec.cap == Some(0) {
            return Err(refuse("with a cap of 0 no task would run: to keep them waiting, use `slotwise hold`"));
        }
        if spec.tasks() > Self::TASKS_MAX {
            return Err(refuse(&format!("it has over {} tasks: split it", Self::TASKS_MAX)));
        }
        let mut seen = BTreeSet::new();
        if let Some(twice) = spec.indexes().take_while(|_| spec.ranges() > 1).find(|&index| !seen.insert(index)) {
            return Err(refuse(&format!("it has index {twice} twice")));
        }
        Ok(spec)
    }
}

impl fmt::Display for ArraySpec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ranges = self.ranges.iter().map(|&(first, last, step)| match step {
            1 if first == last => first.to_string(),
            1 => format!("{first}-{last}"),
            _ => format!("{first}-{last}:{step}"),
        });
        f.write_str(&ranges.collect::<Vec<_>>().join(","))?;
        self.cap.map_or(Ok(()), |cap| write!(f, "%{cap}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indexes_read_as_in_slurm_and_print_back() {
        let spec: ArraySpec = "7,0-2,10-19:4%3".parse().unwrap();
        assert_eq!((spec.indexes().collect::<Vec<_>>(), spec.cap), (vec![7, 0, 1, 2, 10, 14, 18], Some(3)));
        assert_eq!(spec.to_string(), "7,0-2,10-19:4%3");
    }

    #[test]
    fn a_bad_array_is_refused_with_its_cause() {
        let malformed = ["", "9-0", "-1", "0-9:0", "a-b", "0-9%", "1,,2", "0-4294967296"].map(|text| (text, "0-99"));
        let others = [("0-9%0", "cap of 0"), ("0-4294967295", "over 100000"), ("0-5,3", "index 3 twice")];
        for (text, cause) in malformed.into_iter().chain(others) {
            assert!(text.parse::<ArraySpec>().unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
