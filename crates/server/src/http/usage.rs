//! Reports from the ledger.

use std::collections::BTreeMap;

use axum::{Json, extract::Query};
use jiff::{ToSpan, tz::TimeZone};
use slotwise_api::{ClusterUsage, Period, Usage, UsageQuery, UsageRow};
use slotwise_model::{Span, Timestamp};
use slotwise_state::{Refusal, State};

use crate::http::{caller::Caller, error::Answer};

/// A year by the day, or a month by the hour.
const PERIODS_MAX: usize = 1000;

pub(crate) async fn report(caller: Caller, Query(query): Query<UsageQuery>) -> Answer<Usage> {
    let (state, now) = (caller.leader.leadership.read().await?, caller.leader.leadership.now());
    let whole_hour =
        |time| start_of(Period::Hour, time).ok_or_else(|| Refusal::invalid("from", "give a time in the past"));
    // The ledger is exact at whole hours and at the present.
    let from = {
        let window = query.to.unwrap_or(now).min(now) - state.policy().lookback();
        whole_hour(query.from.or_else(|| start_of(query.period?, window)).unwrap_or(window))?
    };
    let to = whole_hour(query.to.unwrap_or(now).min(now) + (Span::from_hours(1) - Span::from_millis(1)))?.min(now);
    if from > to {
        return Err(Refusal::invalid(
            "from",
            format_args!("it is after {to}, where the report ends: give an earlier time"),
        )
        .into());
    }
    let starts = std::iter::successors(Some(from), |&start| next_start(query.period?, start).filter(|&next| next < to));
    let bounds: Vec<_> = starts.take(PERIODS_MAX + 1).chain([to]).collect();
    if bounds.len() > PERIODS_MAX + 1 {
        return Err(Refusal::invalid(
            "period",
            format_args!("that makes over {PERIODS_MAX} periods: give a longer one"),
        )
        .into());
    }
    let usage = caller.compute(move |_| {
        let mut usage = Usage { from, to, rows: Vec::new(), clusters: Vec::new() };
        bounds.windows(2).for_each(|period| add_period(&mut usage, &state, period[0], period[1]));
        usage
    });
    Ok(Json(usage.await?))
}

fn add_period(usage: &mut Usage, state: &State, period: Timestamp, end: Timestamp) {
    let mut rows = BTreeMap::new();
    for (account, meter) in state.ledger().accounts() {
        let (hours, stranded) = (meter.hours(period, end), state.ledger().stranded_hours(account, period, end));
        if hours + stranded > 0.0 {
            let (cluster, budget, user) = (account.cluster.clone(), account.budget.clone(), account.user.clone());
            let empty = UsageRow {
                period,
                cluster,
                budget,
                user,
                gpu_hours: 0.0,
                charged_gpu_hours: 0.0,
                free_gpu_hours: 0.0,
                goodput_gpu_hours: 0.0,
            };
            let row = rows.entry((&account.cluster, &account.budget, &account.user)).or_insert(empty);
            row.gpu_hours += hours;
            row.goodput_gpu_hours += hours - state.ledger().lost_hours(account, period, end);
            row.charged_gpu_hours += (hours + stranded) * f64::from(account.weight_permille) / 1000.0;
            row.free_gpu_hours += if account.weight_permille == 0 { hours } else { 0.0 };
        }
    }
    for (cluster, capacity) in state.ledger().capacity() {
        let (installed, available) = (capacity.installed.hours(period, end), capacity.available.hours(period, end));
        let own = || rows.values().filter(|row| row.cluster == *cluster);
        let (held, free) = (own().map(|row| row.gpu_hours).sum(), own().map(|row| row.free_gpu_hours).sum());
        let part = |part: f64, whole: f64| if part > 0.0 && whole > 0.0 { part / whole } else { 0.0 };
        usage.clusters.extend((installed > 0.0).then(|| ClusterUsage {
            period,
            cluster: cluster.clone(),
            installed_gpu_hours: installed,
            availability: part(available, installed),
            occupancy: part(held, available),
            free_share: part(free, held),
            goodput: part(own().map(|row| row.goodput_gpu_hours).sum(), held),
        }));
    }
    usage.rows.extend(rows.into_values());
}

fn civil(time: Timestamp) -> Option<jiff::civil::DateTime> {
    Some(TimeZone::UTC.to_datetime(jiff::Timestamp::from_millisecond(time.as_millis()).ok()?))
}

fn moment(time: jiff::civil::DateTime) -> Option<Timestamp> {
    Some(Timestamp::from_millis(TimeZone::UTC.to_timestamp(time).ok()?.as_millisecond()))
}

fn start_of(period: Period, time: Timestamp) -> Option<Timestamp> {
    let time = civil(time)?;
    moment(match period {
        Period::Hour => time.date().at(time.hour(), 0, 0, 0),
        Period::Day => time.start_of_day(),
        Period::Week => {
            time.start_of_day().checked_sub(i64::from(time.weekday().to_monday_zero_offset()).days()).ok()?
        }
        Period::Month => time.first_of_month().start_of_day(),
    })
}

fn next_start(period: Period, time: Timestamp) -> Option<Timestamp> {
    let length = match period {
        Period::Hour => 1.hour(),
        Period::Day => 1.day(),
        Period::Week => 1.week(),
        Period::Month => 1.month(),
    };
    moment(civil(start_of(period, time)?)?.checked_add(length).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_follow_the_calendar() {
        let next = |period| next_start(period, "2028-02-16T10:30:00Z".parse().unwrap()).unwrap().to_string();
        let starts =
            [Period::Hour, Period::Day, Period::Week, Period::Month].map(|period| next(period)[..13].to_string());
        assert_eq!(starts, ["2028-02-16T11", "2028-02-17T00", "2028-02-21T00", "2028-03-01T00"]);
    }
}
