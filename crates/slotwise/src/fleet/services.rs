//! `slotwise services` and `demand`: real-time inference.

use std::{path::PathBuf, time::SystemTime};

use anyhow::ensure;
use slotwise_api::{DemandHistory, NewDemand, Sample, Service};
use slotwise_client::{Client, with_client};
use slotwise_files::series::{self, Notation, Series};
use slotwise_model::{ExpectedDemand, ServiceName, ServiceSpec, Span, Timestamp};

use crate::{
    fleet::rollout,
    terminal::{Format, Table, moment_ahead, or_dash},
};

/// Seconds that count up to less than this, which is in 2001, count from the file's own start.
const RELATIVE_BEFORE: Timestamp = Timestamp::from_secs(1_000_000_000);

pub fn run(format: Format) -> anyhow::Result<()> {
    let services: Vec<Service> = with_client(async |client| Ok(client.get("services").await?))?;
    format.print(&services, || {
        let mut table = Table::new(&[
            "NAME",
            "CLUSTER",
            "READY",
            "REPLICAS",
            "RANGE",
            "GPUS EACH",
            "DEMAND",
            "DAY'S PEAK",
            "FORECAST",
            "WEEK SHORT",
            "WEEK LENT",
            "ROLLOUT",
            "ERROR",
        ]);
        let mut notes = String::new();
        for service in &services {
            let Service { name, cluster, ready, replicas, rollout, .. } = service;
            let [demand, peak, forecast] = [service.demand_gpus, service.peak_gpus, service.forecast_peak_gpus]
                .map(|gpus| or_dash(&gpus.map(|gpus| format!("{gpus:.1}"))));
            let (range, size) = (
                format!("{}-{}", service.min_replicas, service.max_replicas),
                service.gpus_per_replica * service.nodes_per_replica,
            );
            let (short, lent) = (service.short_for.rough(), format!("{:.1} GPU-h", service.lent_gpu_hours));
            let error = service.error.as_deref().unwrap_or_default();
            table.row(&[
                name,
                cluster,
                ready,
                replicas,
                &range,
                &size,
                &demand,
                &peak,
                &forecast,
                &short,
                &lent,
                &rollout.state,
                &error,
            ]);
            notes.extend(rollout.reason.iter().map(|_| format!("\n{name}: {}", rollout::describe(rollout))));
            for ExpectedDemand { from, until, gpus } in &service.expected {
                notes += &format!("\n{name}: {gpus} GPUs are expected from {from} until {until}\n");
            }
        }
        format!("{table}{notes}")
    })
}

#[derive(clap::Args)]
pub struct DemandArgs {
    service: ServiceName,
    /// The GPUs that it needs now. This holds for 20 minutes, or until the next
    #[arg(required_unless_present = "history", allow_negative_numbers = true)]
    gpus: Option<f32>,
    /// CSV of past demand, with a `time` column and one of GPUs
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    /// Expect that many GPUs for this long, as at a launch. 0 GPUs takes that back
    #[arg(long = "for", value_name = "DURATION", conflicts_with = "history")]
    length: Option<Span>,
    /// When that begins: a time like 2027-03-01T14:00:00Z, or how long from now, like 3d [default: now]
    #[arg(long, value_name = "WHEN", requires = "length", value_parser = moment_ahead)]
    from: Option<Timestamp>,
}

pub fn demand(args: DemandArgs) -> anyhow::Result<()> {
    ensure!(args.gpus.is_none_or(f32::is_finite), "give the demand as a number of GPUs, like 12 or 3.5");
    if let Some((gpus, length)) = args.gpus.zip(args.length) {
        let from = args.from.unwrap_or(SystemTime::now().into());
        let (path, demand) =
            (format!("services/{}/expected", args.service), ExpectedDemand { from, until: from + length, gpus });
        return with_client(async |client| client.order(&path, &demand).await);
    }
    let series = args.history.map(|path| series::read(&path, None)).transpose()?;
    with_client(async |client| {
        if let Some(series) = &series {
            load_history(&client, &args.service, series).await?;
        }
        client
            .order(&format!("services/{}/demand", args.service), &NewDemand { gpus: args.gpus, history: Vec::new() })
            .await
    })
}

pub async fn history_of(client: &Client, service: &ServiceName) -> anyhow::Result<DemandHistory> {
    Ok(client.get(&format!("services/{service}/demand")).await?)
}

pub async fn load_history(client: &Client, service: &ServiceName, series: &Series) -> anyhow::Result<()> {
    let stored = history_of(client, service).await?;
    let history = on_steps(series, &stored);
    let kept = ServiceSpec::history_kept(stored.day);
    ensure!(
        !history.is_empty(),
        "service {service}: its history has no row in the last {kept}, which is all that is kept"
    );
    eprintln!(
        "Loaded {} of demand for {service}.",
        Span::from_millis(stored.step.as_millis() * history.len() as i64).rough()
    );
    client.order(&format!("services/{service}/demand"), &NewDemand { gpus: None, history }).await
}

/// The peak of each of the service's steps. A row holds until the next is due.
///
/// Where times are only relative, 0 is now if there are rows before it, and otherwise the last row is.
fn on_steps(series: &Series, DemandHistory { now, day, step, .. }: &DemandHistory) -> Vec<Sample> {
    let (first, last) = (series.points[0].time, series.points[series.points.len() - 1].time);
    let present = match series.notation != Notation::Dates && last < RELATIVE_BEFORE {
        true if first < Timestamp::EPOCH => Timestamp::EPOCH,
        true => last,
        false => *now,
    };
    let (step, holds) = (step.as_millis(), series.step().unwrap_or(*step).as_millis());
    let oldest = (*now - ServiceSpec::history_kept(*day)).as_millis();
    let mut peaks = std::collections::BTreeMap::<_, f32>::new();
    for (time, gpus) in series.samples().filter(|&(time, _)| time <= present) {
        let from = (*now - present.since(time)).as_millis();
        let until = from.saturating_add(holds).min(now.as_millis());
        // However short a row is, it counts in its own step.
        let end_step = until.div_euclid(step).max(from.div_euclid(step) + 1);
        for index in from.max(oldest).div_euclid(step)..end_step {
            peaks.entry(index).and_modify(|peak| *peak = peak.max(gpus as f32)).or_insert(gpus as f32);
        }
    }
    peaks.into_iter().map(|(index, gpus)| Sample { time: Timestamp::from_millis(index * step), gpus }).collect()
}

#[cfg(test)]
mod tests {
    use slotwise_files::series::Point;

    use super::*;

    const NOW_S: i64 = 1_800_000_000;

    /// Steps of ten minutes before now, with their demand.
    fn loaded(rows: &[(i64, f64)]) -> Vec<(i64, f32)> {
        let points =
            rows.iter().map(|&(secs, gpus)| Point { time: Timestamp::from_secs(secs), value: Some(gpus) }).collect();
        let (now, day, step) = (Timestamp::from_secs(NOW_S), Span::from_days(1), Span::from_mins(10));
        let series = Series { name: "gpus".into(), notation: Notation::Seconds, points };
        let samples = on_steps(&series, &DemandHistory { now, day, step, history: Vec::new() });
        samples.iter().map(|sample| (now.since(sample.time).as_millis() / step.as_millis(), sample.gpus)).collect()
    }

    #[test]
    fn coarse_rows_are_held_and_fine_rows_give_their_peak() {
        assert_eq!(loaded(&[(0, 1.0), (1200, 2.0), (2400, 3.0)]), [(4, 1.0), (3, 1.0), (2, 2.0), (1, 2.0), (0, 3.0)]);
        assert_eq!(loaded(&[(NOW_S - 600, 1.0), (NOW_S - 400, 9.0), (NOW_S - 200, 2.0)]), [(1, 9.0)]);
    }

    #[test]
    fn the_future_and_the_distant_past_are_left_out() {
        assert_eq!(loaded(&[(-600, 1.0), (0, 2.0), (600, 3.0)]), [(1, 1.0), (0, 2.0)]);
        assert_eq!(loaded(&[(NOW_S - 100 * 86_400, 1.0), (NOW_S - 100 * 86_400 + 600, 1.0)]), []);
    }
}
