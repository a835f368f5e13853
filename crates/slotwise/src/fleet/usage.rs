//! `slotwise usage`: who used how much GPU time.

use std::{collections::BTreeMap, fmt::Display};

use clap::ValueEnum;
use serde_json::{Map, Value, json};
use slotwise_api::{Period, Usage, UsageQuery, UsageRow};
use slotwise_client::with_client;
use slotwise_files::SheetWriter;
use slotwise_model::Timestamp;

use crate::terminal::{self, Format, Table, moment};

const FIGURES: [&str; 4] = ["gpu_hours", "charged_gpu_hours", "free_gpu_hours", "goodput_gpu_hours"];

#[derive(clap::Args)]
pub struct Args {
    /// What to break it down by. Periods are of the calendar, in UTC
    #[arg(long, default_value = "budget,user", value_delimiter = ',', ignore_case = true)]
    by: Vec<By>,
    /// A date, a time, or how long ago, like 30d [default: the look-back window]
    #[arg(long, visible_alias = "since", value_name = "WHEN", value_parser = moment)]
    from: Option<Timestamp>,
    /// [default: now]
    #[arg(long, visible_alias = "until", value_name = "WHEN", value_parser = moment)]
    to: Option<Timestamp>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum By {
    Budget,
    User,
    Cluster,
    Hour,
    Day,
    Week,
    Month,
}

impl By {
    fn period(self) -> Option<Period> {
        match self {
            Self::Budget | Self::User | Self::Cluster => None,
            Self::Hour => Some(Period::Hour),
            Self::Day => Some(Period::Day),
            Self::Week => Some(Period::Week),
            Self::Month => Some(Period::Month),
        }
    }

    fn name(self) -> String {
        self.to_possible_value().expect("none is skipped").get_name().into()
    }

    fn of(self, row: &UsageRow) -> Option<String> {
        match self {
            Self::Budget => row.budget.as_ref().map(ToString::to_string),
            Self::User => Some(row.user.to_string()),
            Self::Cluster => Some(row.cluster.to_string()),
            Self::Hour | Self::Day | Self::Week | Self::Month => Some(row.period.to_string()),
        }
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut periods = args.by.iter().filter_map(|by| by.period());
    let query = UsageQuery { from: args.from, to: args.to, period: periods.next() };
    anyhow::ensure!(periods.next().is_none(), "--by: give only one of hour, day, week and month");
    let usage: Usage = with_client(async |client| Ok(client.query("usage", &query).await?))?;

    let mut groups = BTreeMap::<Vec<Option<String>>, [f64; 4]>::new();
    for row in &usage.rows {
        let sums = groups.entry(args.by.iter().map(|by| by.of(row)).collect()).or_default();
        let hours = [row.gpu_hours, row.charged_gpu_hours, row.free_gpu_hours, row.goodput_gpu_hours];
        sums.iter_mut().zip(hours).for_each(|(sum, hours)| *sum += hours);
    }
    let header: Vec<_> = args.by.iter().map(|by| by.name()).chain(FIGURES.map(Into::into)).collect();
    let lines = |digits: usize, nobody: &'static str| {
        groups.iter().map(move |(keys, sums)| {
            let keys = keys.iter().map(|key| key.clone().unwrap_or(nobody.into()));
            keys.chain(sums.map(|hours| format!("{hours:.digits$}"))).collect::<Vec<_>>()
        })
    };
    if args.csv {
        return Ok(terminal::write(|out| {
            let mut sheet = SheetWriter::new(out, &borrowed(&header))?;
            lines(6, "").try_for_each(|line| sheet.row(&cells(&line)))?;
            sheet.finish().map(drop)
        })?);
    }
    let rows = groups.iter().map(|(keys, sums)| {
        let values = keys.iter().map(|key| json!(key)).chain(sums.map(Value::from));
        header.iter().cloned().zip(values).collect::<Map<_, _>>()
    });
    let report =
        json!({ "from": usage.from, "to": usage.to, "rows": Value::from_iter(rows), "clusters": usage.clusters });
    args.format.print(&report, || {
        let mut table =
            Table::new(&borrowed(&header.iter().map(|name| name.replace('_', " ").to_uppercase()).collect::<Vec<_>>()));
        lines(2, "-").for_each(|line| table.row(&cells(&line)));
        let mut clusters = Table::new(&["CLUSTER", "FROM", "AVAILABILITY", "OCCUPANCY", "FREE TIME", "GOODPUT"]);
        for cluster in &usage.clusters {
            let [available, occupied, free, goodput] =
                [cluster.availability, cluster.occupancy, cluster.free_share, cluster.goodput]
                    .map(|part| format!("{:.1}%", 100.0 * part));
            clusters.row(&[&cluster.cluster, &cluster.period, &available, &occupied, &free, &goodput]);
        }
        format!("{table}\n{clusters}")
    })
}

fn borrowed(texts: &[String]) -> Vec<&str> {
    texts.iter().map(String::as_str).collect()
}

fn cells(texts: &[String]) -> Vec<&dyn Display> {
    texts.iter().map(|text| text as _).collect()
}
