//! Dates as people spell them. One without an offset is taken as UTC.

use jiff::{fmt::strtime, tz::Offset};
use slotwise_model::Timestamp;

/// Which of the first two numbers in `01/02/2026` is the day.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DateOrder {
    DayFirst,
    MonthFirst,
}

const DATES: [&str; 7] = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"];
const CLOCKS: [&str; 5] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p", ""];
const OFFSETS: [&str; 5] = ["", "Z", " UTC", " %:z", " %z"];

impl DateOrder {
    pub(crate) const BOTH: [Self; 2] = [Self::DayFirst, Self::MonthFirst];

    /// The moment that `text` spells in this order.
    pub(crate) fn read(self, text: &str) -> Option<Timestamp> {
        let iso = || text.parse().ok().or_else(|| Offset::UTC.to_timestamp(text.parse().ok()?).ok());
        let moment: jiff::Timestamp = iso().or_else(|| self.read_local(text))?;
        Some(Timestamp::from_millis(moment.as_millisecond()))
    }

    fn read_local(self, text: &str) -> Option<jiff::Timestamp> {
        let ordered = match self {
            Self::DayFirst => ["%d/%m/%Y", "%d-%m-%Y"],
            Self::MonthFirst => ["%m/%d/%Y", "%m-%d-%Y"],
        };
        let (date, length) = ordered.iter().chain(&DATES).find_map(|pattern| {
            let (parts, length) = strtime::BrokenDownTime::parse_prefix(pattern, text).ok()?;
            // A two-digit year could as well be the day.
            Some((parts.to_date().ok().filter(|date| date.year() >= 1000)?, length))
        })?;
        let rest = text.get(length..)?.trim_start_matches([' ', 'T', ',']);
        CLOCKS.iter().flat_map(|clock| OFFSETS.map(|offset| (clock, offset))).find_map(|(clock, offset)| {
            let parts = strtime::parse(format!("{clock}{offset}"), rest).ok()?;
            let time = if clock.is_empty() { jiff::civil::Time::midnight() } else { parts.to_time().ok()? };
            parts.offset().unwrap_or(Offset::UTC).to_timestamp(date.to_datetime(time)).ok()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_moment_is_that_moment() {
        let moment = "2026-03-14T15:30:00Z".parse().ok();
        for text in [
            "2026-03-14 15:30",
            "2026-03-14T21:00:00+05:30",
            "2026-03-14 16:30:00 +0100",
            "2026-03-14 15:30:00 UTC",
            "2026/03/14 15:30:00",
            "14.03.2026 15:30",
            "14/03/2026T15:30:00Z",
            "14 Mar 2026 15:30",
            "March 14, 2026 3:30 PM",
        ] {
            assert_eq!(DateOrder::DayFirst.read(text), moment, "{text}");
        }
        assert_eq!(DateOrder::MonthFirst.read("3/14/2026 3:30:00 pm"), moment);
        assert_eq!(DateOrder::BOTH.map(|order| order.read("03/04/26 15:30")), [None, None]);
    }
}
