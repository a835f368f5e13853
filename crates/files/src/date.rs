//! Dates as people spell them. One without an offset is taken as UTC.

use jiff::{fmt::strtime::BrokenDownTime, tz::Offset};
use slotwise_model::Timestamp;

use crate::convention::Convention;

/// Which of the first two numbers in `01/02/2026` is the day.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DateOrder {
    DayFirst,
    MonthFirst,
}

const DATES: [&str; 7] = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"];

impl Convention for DateOrder {
    type Value = Timestamp;
    const BOTH: [Self; 2] = [Self::DayFirst, Self::MonthFirst];

    fn readings(text: &str) -> [Option<Timestamp>; 2] {
        let iso = text.parse().ok().or_else(|| Offset::UTC.to_timestamp(text.parse().ok()?).ok());
        let moments = match iso {
            Some(_) => [iso; 2],
            None => [["%d/%m/%Y", "%d-%m-%Y"], ["%m/%d/%Y", "%m-%d-%Y"]].map(|ordered| read_local(text, ordered)),
        };
        moments.map(|moment| Some(Timestamp::from_millis(moment?.as_millisecond())))
    }
}

fn read_local(text: &str, ordered: [&str; 2]) -> Option<jiff::Timestamp> {
    let (date, length) = ordered.iter().chain(&DATES).find_map(|pattern| {
        let (parts, length) = BrokenDownTime::parse_prefix(pattern, text).ok()?;
        // A two-digit year could as well be the day.
        Some((parts.to_date().ok().filter(|date| date.year() >= 1000)?, length))
    })?;
    let rest = text.get(length..)?.trim_start_matches([' ', 'T', ',']);
    if rest.is_empty() {
        return Offset::UTC.to_timestamp(date.into()).ok();
    }
    let clocks = if rest.contains(['m', 'M']) { ["%I:%M:%S %p", "%I:%M %p"] } else { ["%H:%M:%S%.f", "%H:%M"] };
    let (clock, length) = clocks.iter().find_map(|pattern| BrokenDownTime::parse_prefix(pattern, rest).ok())?;
    let offset = match rest.get(length..)?.trim_start() {
        "" | "Z" | "UTC" => Offset::UTC,
        digits => ["%:z", "%z"].iter().find_map(|pattern| BrokenDownTime::parse(pattern, digits).ok())?.offset()?,
    };
    offset.to_timestamp(date.to_datetime(clock.to_time().ok()?)).ok()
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
            assert_eq!(DateOrder::readings(text)[0], moment, "{text}");
        }
        assert_eq!(DateOrder::readings("3/14/2026 3:30:00 pm"), [None, moment]);
        assert_eq!(DateOrder::readings("03/04/26 15:30"), [None, None]);
    }
}
