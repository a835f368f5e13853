//! Text that can be read two ways, like `1,234` or `01/02/2026`, is read as its neighbours must be.

/// One of two ways to write a kind of value.
pub(crate) trait Convention: Copy + PartialEq {
    type Value: PartialEq;
    const BOTH: [Self; 2];

    /// What `text` means by each of [`BOTH`](Self::BOTH).
    fn readings(text: &str) -> [Option<Self::Value>; 2];

    /// The convention of the first text that only one can read.
    fn settle<'a>(mut texts: impl Iterator<Item = &'a str>) -> Option<Self> {
        texts.find_map(|text| match Self::readings(text) {
            [Some(_), None] => Some(Self::BOTH[0]),
            [None, Some(_)] => Some(Self::BOTH[1]),
            _ => None,
        })
    }

    /// Asks which convention is `settled` only if the two disagree.
    fn interpret(text: &str, settled: impl FnOnce() -> Option<Self>) -> Result<Self::Value, Unclear> {
        match Self::readings(text) {
            [Some(first), Some(second)] if first != second => {
                Ok(if settled().ok_or(Unclear::Ambiguous)? == Self::BOTH[0] { first } else { second })
            }
            [first, second] => first.or(second).ok_or(Unclear::Unreadable),
        }
    }
}

pub(crate) enum Unclear {
    Ambiguous,
    Unreadable,
}
