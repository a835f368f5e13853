//! Moments and lengths of time, in whole milliseconds. Nothing here reads a clock.

use std::{
    fmt,
    ops::{Add, AddAssign, Sub},
    str::FromStr,
    time::{Duration, SystemTime},
};

use crate::text::{ParseError, serde_as_text};

/// A moment on the control plane's clock: since the Unix epoch live, since the start in a simulation.
///
/// Arithmetic saturates, and [`Timestamp::NEVER`] absorbs it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

/// A length of time, never negative. Written `90s`, `1h30m`, `14d`, `0` or `never`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(i64);

serde_as_text!(Timestamp);
serde_as_text!(Span);

impl Timestamp {
    pub const EPOCH: Self = Self(0);
    pub const NEVER: Self = Self(i64::MAX);

    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    pub const fn from_secs(secs: i64) -> Self {
        Self(secs.saturating_mul(1000))
    }

    pub const fn as_millis(self) -> i64 {
        self.0
    }

    pub fn as_secs_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    /// The time that has passed since `earlier`, or zero if it is not earlier.
    pub fn since(self, earlier: Self) -> Span {
        if self == Self::NEVER { Span::FOREVER } else { Span(self.0.saturating_sub(earlier.0).max(0)) }
    }
}

impl Span {
    pub const ZERO: Self = Self(0);
    pub const FOREVER: Self = Self(i64::MAX);
    /// The longest finite span that can be written: far from overflow, and beyond any real job.
    pub const WRITTEN_MAX: Self = Self::from_days(3650);
    const UNITS: [(&str, i64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

    pub const fn from_millis(millis: i64) -> Self {
        Self(if millis < 0 { 0 } else { millis })
    }

    pub const fn from_secs(secs: i64) -> Self {
        Self::from_millis(secs.saturating_mul(1000))
    }

    pub const fn from_mins(mins: i64) -> Self {
        Self::from_secs(mins.saturating_mul(60))
    }

    pub const fn from_hours(hours: i64) -> Self {
        Self::from_mins(hours.saturating_mul(60))
    }

    pub const fn from_days(days: i64) -> Self {
        Self::from_hours(days.saturating_mul(24))
    }

    pub fn from_secs_f64(secs: f64) -> Self {
        Self::from_millis((secs * 1000.0).round() as i64)
    }

    pub const fn as_millis(self) -> i64 {
        self.0
    }

    pub fn as_secs_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    /// Rounded down to its two largest units, for reading at a glance.
    pub fn rough(self) -> Self {
        let second_unit = Self::UNITS[..3].iter().position(|&(_, size)| self.0 >= size).map(|largest| largest + 1);
        let step = second_unit.map_or(if self.0 >= 1000 { 1000 } else { 1 }, |unit| Self::UNITS[unit].1);
        if self == Self::FOREVER { self } else { Self(self.0 / step * step) }
    }
}

impl Add<Span> for Timestamp {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        if span == Span::FOREVER { Self::NEVER } else { Self(self.0.saturating_add(span.0)) }
    }
}

impl Sub<Span> for Timestamp {
    type Output = Self;

    fn sub(self, span: Span) -> Self {
        if self == Self::NEVER { self } else { Self(self.0.saturating_sub(span.0)) }
    }
}

impl Add for Span {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Span {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Span {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        if self == Self::FOREVER { self } else { Self::from_millis(self.0 - other.0) }
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_millis(span.0.unsigned_abs())
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration.as_millis().try_into().unwrap_or(i64::MAX))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::EPOCH + time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().into()
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match jiff::Timestamp::from_millisecond(self.0) {
            Ok(time) => write!(f, "{time:.3}"),
            Err(_) => f.write_str("never"),
        }
    }
}

impl FromStr for Timestamp {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.parse::<jiff::Timestamp>() {
            Ok(time) => Ok(Self(time.as_millisecond())),
            Err(_) if text == "never" => Ok(Self::NEVER),
            Err(_) => Err(ParseError::new(text, "a time", "write it like 2026-03-01T14:30:00Z")),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::FOREVER => f.write_str("never"),
            Self::ZERO => f.write_str("0s"),
            Self(mut left) => Self::UNITS.iter().try_for_each(|&(unit, size)| {
                let count = left / size;
                left %= size;
                if count > 0 { write!(f, "{count}{unit}") } else { Ok(()) }
            }),
        }
    }
}

impl FromStr for Span {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let refuse = |cure: &str| ParseError::new(text, "a duration", cure);
        let malformed = || refuse("write a number and a unit (ms, s, m, h, d), like 90s, 2h or 1d12h");
        let lower = text.trim().to_ascii_lowercase();
        match lower.as_str() {
            "" => return Err(malformed()),
            "0" => return Ok(Self::ZERO),
            "never" => return Ok(Self::FOREVER),
            _ => {}
        }
        let (mut rest, mut millis) = (lower.as_str(), 0.0);
        while !rest.is_empty() {
            let (number, after) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
            let (unit, after) = split_while(after, |c| c.is_ascii_alphabetic());
            let unit = match unit {
                "sec" | "secs" | "second" | "seconds" => "s",
                "min" | "mins" | "minute" | "minutes" => "m",
                "hr" | "hrs" | "hour" | "hours" => "h",
                "day" | "days" => "d",
                short => short,
            };
            let (_, size) = Self::UNITS.iter().find(|(name, _)| *name == unit).ok_or_else(malformed)?;
            millis += number.parse::<f64>().map_err(|_| malformed())? * *size as f64;
            rest = after;
        }
        if millis > Self::WRITTEN_MAX.0 as f64 {
            return Err(refuse(&format!("the longest is {}; for no limit write `never`", Self::WRITTEN_MAX)));
        }
        Ok(Self(millis.round() as i64))
    }
}

/// Splits off the longest prefix that matches, and drops the spaces after it.
pub(crate) fn split_while(text: &str, matches: impl Fn(char) -> bool) -> (&str, &str) {
    let (prefix, rest) = text.split_at(text.find(|c| !matches(c)).unwrap_or(text.len()));
    (prefix, rest.trim_start())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn durations_read_as_people_write_them() {
        for (text, secs) in [("90s", 90), ("2H", 7200), ("1h 30m", 5400), ("1.5h", 5400), ("2 days", 172_800), ("0", 0)]
        {
            assert_eq!(text.parse(), Ok(Span::from_secs(secs)), "{text}");
        }
    }

    #[test]
    fn a_bad_duration_is_refused_with_the_cure() {
        for text in ["", "5", "-5s", "1x", "h", "1..2h", "1:30:00", "1e9s"] {
            assert!(text.parse::<Span>().unwrap_err().to_string().contains("like 90s"), "{text}");
        }
        assert!("99999999999999999999d".parse::<Span>().unwrap_err().to_string().contains("the longest is 3650d"));
    }

    #[test]
    fn never_absorbs_arithmetic() {
        assert_eq!(Timestamp::from_secs(-5) + Span::FOREVER, Timestamp::NEVER);
        assert_eq!(Timestamp::NEVER - Span::from_days(1), Timestamp::NEVER);
        assert_eq!(Timestamp::NEVER.since(Timestamp::from_secs(9)), Span::FOREVER);
    }

    #[test]
    fn a_rough_span_keeps_two_units() {
        let rough = |millis| Span::from_millis(millis).rough().to_string();
        assert_eq!([rough(93_784_005), rough(61_500), rough(1500), rough(20)], ["1d2h", "1m1s", "1s", "20ms"]);
    }

    proptest! {
        #[test]
        fn what_is_printed_reads_back(millis in 0..=Span::WRITTEN_MAX.0) {
            prop_assert_eq!(Span(millis).to_string().parse(), Ok(Span(millis)));
            prop_assert_eq!(Timestamp(millis).to_string().parse(), Ok(Timestamp(millis)));
        }
    }
}
