//! Numbers as spreadsheets spell them: `1234.5`, `1,234.5`, `1.234,5`, `1 234,5`.

use crate::convention::Convention;

/// The sign between a number's whole part and its fraction. The other of the two may group thousands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DecimalMark {
    Point,
    Comma,
}

impl Convention for DecimalMark {
    type Value = f64;
    const BOTH: [Self; 2] = [Self::Point, Self::Comma];

    fn readings(text: &str) -> [Option<f64>; 2] {
        Self::BOTH.map(|mark| mark.read(text))
    }
}

impl DecimalMark {
    /// The finite number that `text` spells with this mark.
    fn read(self, text: &str) -> Option<f64> {
        let (mark, grouper) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        let (sign, digits) = text.strip_prefix(['-', '\u{2212}']).map_or((1.0, text), |digits| (-1.0, digits));
        let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, ""));
        let is_grouper = |c: char| c == grouper || c == '\'' || c.is_whitespace();
        if !digits.starts_with(|c: char| c.is_ascii_digit() || c == mark || c == '+') {
            return None;
        }
        let number: f64 = if whole.contains(is_grouper) {
            let groups: Vec<&str> = whole.split(is_grouper).collect();
            let in_threes = (1..=3).contains(&groups[0].len())
                && !whole.starts_with('0')
                && groups[1..].iter().all(|group| group.len() == 3);
            in_threes.then(|| format!("{}.{fraction}", groups.concat()))?.parse().ok()?
        } else if digits.contains(',') && self == Self::Comma {
            format!("{whole}.{fraction}").parse().ok()?
        } else {
            digits.parse().ok()?
        };
        number.is_finite().then_some(sign * number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mark_reads_only_its_own_spellings() {
        for (text, readings) in [
            ("12", [Some(12.0), Some(12.0)]),
            ("1.5e3", [Some(1500.0), None]),
            ("\u{2212}0,125", [None, Some(-0.125)]),
            ("1,234.5", [Some(1234.5), None]),
            ("1.234.567", [None, Some(1_234_567.0)]),
            ("1\u{a0}234,5", [None, Some(1234.5)]),
            ("1,234", [Some(1234.0), Some(1.234)]),
            ("1,23,4", [None, None]),
            ("--1", [None, None]),
            ("1e999", [None, None]),
            ("NaN", [None, None]),
        ] {
            assert_eq!(DecimalMark::readings(text), readings, "{text}");
        }
    }
}
