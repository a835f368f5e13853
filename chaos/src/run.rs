//! One run: warm up, deal the faults, demand progress, and collect the evidence.

use std::{cell::RefCell, convert::Infallible, fs, path::Path, time::Duration};

use anyhow::Context;
use fastrand::Rng;
use futures::future::try_join_all;
use slotwise_api::{self as api, JobFilter, NodeState};
use slotwise_client::Client;
use slotwise_local::{
    sandbox::{LOG, Layout, Sandbox, replica_name},
    stand_in::Execution,
};
use slotwise_model::{JobId, Span};
use tokio::time::{Instant, sleep};

use crate::{
    checker::{FINISHED_MIN, REPEATS_MIN},
    faults::Dealer,
    history::{Accounts, History, now},
    network::Network,
    preload::Preload,
    scenario::{Kind, Scenario, Turn},
    traffic::{CLUSTERS, GPUS, SERVICE, Traffic},
    witness::{Witness, demand, until, until_replicated},
};

/// However little the scenario has.
const WARM_UP_PATIENCE: Span = Span::from_mins(1);
/// Short enough for a fault to outlast.
const START_TIMEOUT: Span = Span::from_secs(5);
/// On a slow machine the schedule falls behind. Past this, what is left of it is dropped.
const OVERRUN_MAX: Span = Span::from_secs(3);
/// Each may take all of the patience, and no job that should outlast the run may end meanwhile.
const DEMANDS_IN_TURN: u32 = 9;

/// Runs in `folder`, which has to be empty. Nothing comes of a run that `stop` cuts short.
pub async fn run(
    scenario: &Scenario,
    seed: u64,
    folder: &Path,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<Option<History>> {
    let layout = Layout {
        nodes: CLUSTERS.len(),
        gpus: GPUS,
        clusters: CLUSTERS.into_iter().map(str::parse).collect::<Result<_, _>>()?,
        gpu_types: Vec::new(),
        restart_delay: Duration::from_millis(50),
    };
    let mut sandbox = Sandbox::open(folder, layout)?;
    let folder = folder.canonicalize()?;
    let moves = scenario.faults.iter().any(|fault| fault.kind == Kind::Move);
    let network = if moves { Network::default() } else { Network::lay(&mut sandbox).await? };
    let preload = Preload::install(&folder)?;
    let needs_preload = scenario.faults.iter().any(|fault| matches!(fault.kind, Kind::FullDisk | Kind::ClockSkew));
    sandbox.environment.extend(needs_preload.then(|| preload.environment()).into_iter().flatten());
    // So that a replica which was away has to catch up from a snapshot.
    sandbox.replica_flags.push("--snapshot-every=50".into());
    // Unoptimized, the default timers alone keep a core busy.
    sandbox.replica_flags.extend(cfg!(debug_assertions).then(|| "--heartbeat=200ms".into()));
    sandbox.crashes = Some(RefCell::default());

    let mut config = sandbox.config();
    config.timeout = Some(Span::FOREVER);
    let history = History { lost_after: scenario.lost_after, start_timeout: START_TIMEOUT, ..History::default() };
    let witness = Witness::new(Client::new(config)?, history);
    let turns = scenario.schedule(seed);
    let busy: i64 = turns.iter().map(|turn| (turn.gap + turn.lasts).as_millis()).sum();
    // A replacement takes as long as it takes.
    let replacements = scenario.faults.iter().filter(|fault| matches!(fault.kind, Kind::Move | Kind::NewAuthority));
    let planned = Span::from_millis(busy / i64::from(scenario.at_once)) + OVERRUN_MAX;
    let planned = replacements.fold(planned, |sum, _| sum + scenario.patience);
    let longest = turns.iter().map(|turn| turn.gap + turn.lasts).max().unwrap_or_default();
    // The last fault may be a wipe that has to wait for another.
    let dealing = planned + longest + longest;
    let endless = (0..DEMANDS_IN_TURN).fold(WARM_UP_PATIENCE + dealing, |sum, _| sum + scenario.patience);
    let play = Play {
        scenario,
        seed,
        turns,
        planned,
        witness: &witness,
        traffic: Traffic { witness: &witness, notes: folder.join("notes"), endless },
        dealer: Dealer::new(&sandbox, &network, &preload, &witness),
    };
    let work = async {
        if needs_preload {
            preload.require_in(sandbox.pid(&replica_name(0)).context("the first replica is not running")?)?;
        }
        let performed = play.perform().await;
        let collected = demand("the control plane lists its jobs", scenario.patience, play.collect()).await;
        let mut history = witness.history.take();
        (history.settled, history.executions) = (performed.is_ok(), play.traffic.executions());
        history.failures.extend([performed, collected].into_iter().filter_map(|it| Some(format!("{:#}", it.err()?))));
        history.failures.extend(own_failures(&sandbox));
        Ok(history)
    };
    let history = sandbox.run(stop, work).await?;
    if let Some(history) = &history {
        fs::write(folder.join("history.json"), serde_json::to_vec(history)?)?;
    }
    Ok(history)
}

/// Exits that nobody caused, and panics, which a supervisor hides by restarting the actor.
fn own_failures(sandbox: &Sandbox) -> Vec<String> {
    let mut failures = sandbox.crashes.as_ref().map(RefCell::take).unwrap_or_default();
    // The one way in which a full disk should stop a replica, which may say so just after there is room again.
    failures.retain(|words| !words.contains("No space left"));
    for name in sandbox.names() {
        let log = fs::read_to_string(sandbox.home(name).join(LOG)).unwrap_or_default();
        failures.extend(log.lines().find(|line| line.contains("panicked at")).map(|line| format!("{name}: {line}")));
    }
    failures
}

struct Play<'a> {
    scenario: &'a Scenario,
    seed: u64,
    turns: Vec<Turn<'a>>,
    /// No fault begins later than this.
    planned: Span,
    witness: &'a Witness,
    traffic: Traffic<'a>,
    dealer: Dealer<'a>,
}

impl Play<'_> {
    async fn perform(&self) -> anyhow::Result<()> {
        let patience = self.scenario.patience;
        demand("the first jobs run, one fails and one is preempted", patience.max(WARM_UP_PATIENCE), self.warm_up())
            .await?;
        let under_load = async {
            self.deal().await?;
            tokio::select! {
                Err(error) = self.keep_nodes_in_service() => Err(error),
                recovered = self.recover() => recovered,
            }
        };
        tokio::select! {
            Err(error) = self.traffic.flow(self.seed) => Err(error.context("a client was refused"))?,
            done = under_load => done?,
        }
        demand("every job has ended, and every GPU is free", patience, self.wind_down()).await?;
        demand("the accounts can be read", patience, self.read_accounts()).await
    }

    async fn warm_up(&self) -> anyhow::Result<()> {
        self.traffic.configure().await?;
        let mut rng = Rng::with_seed(self.seed);
        let (residents, filler, _) = tokio::try_join!(
            biased;
            self.traffic.submit_residents(),
            self.traffic.submit_filler(),
            self.traffic.submit_failing_gang(&mut rng)
        )?;
        let all_run =
            |runs: &[Execution]| residents.iter().chain([&filler]).all(|&id| runs.iter().any(|run| run.job == id));
        self.until_noted(|runs| all_run(runs) && runs.iter().any(Execution::failed)).await?;
        until_replicated(&self.witness.client).await?;
        self.traffic.submit_large().await?;
        self.until_noted(|runs| runs.iter().any(|run| run.job == filler && run.stopped.is_some())).await
    }

    async fn deal(&self) -> anyhow::Result<()> {
        let (too_late, turns) = (Instant::now() + self.planned.into(), RefCell::new(self.turns.iter()));
        let next = || turns.borrow_mut().next().filter(|_| Instant::now() < too_late);
        let hands = (0..self.scenario.at_once).map(async |_| {
            while let Some(&turn) = next() {
                sleep(turn.gap.into()).await;
                self.dealer.deal(turn, turn.lasts + self.scenario.patience).await?;
            }
            anyhow::Ok(())
        });
        try_join_all(hands).await.map(drop)
    }

    /// As an operator would. A node may report its fault long after it was healed.
    async fn keep_nodes_in_service(&self) -> anyhow::Result<Infallible> {
        loop {
            for node in self.witness.client.get::<Vec<api::Node>>("nodes").await? {
                if node.drain.is_some() || node.held_back.is_some() || node.state == NodeState::Barred {
                    self.dealer.undrain(node.name.as_str()).await?;
                }
            }
            sleep(Duration::from_millis(500)).await;
        }
    }

    /// The traffic goes on meanwhile.
    async fn recover(&self) -> anyhow::Result<()> {
        let (client, patience) = (&self.witness.client, self.scenario.patience);
        demand("all replicas vote and are up to date", patience, until_replicated(client)).await?;
        let nodes_ready = async || Ok(client.get::<api::Status>("status").await?.nodes_ready == CLUSTERS.len());
        demand("every node is ready", patience, until(nodes_ready)).await?;
        let failing =
            async { self.until_ended(self.traffic.submit_failing_gang(&mut Rng::with_seed(self.seed)).await?).await };
        let large = async { self.until_ended(self.traffic.submit_large().await?).await };
        let serving = async || Ok(!client.get::<Vec<api::Endpoint>>("endpoints").await?.is_empty());
        let enough = |runs: &[Execution]| {
            let repeats: usize =
                self.witness.history.borrow().requests.iter().map(|it| it.answers.saturating_sub(1)).sum();
            repeats >= REPEATS_MIN && runs.iter().filter(|run| run.finished()).count() >= FINISHED_MIN
        };
        tokio::try_join!(
            demand("a gang with a failing rank has ended", patience, failing),
            demand("a job that needs a whole cluster has run", patience, large),
            demand("the service has a ready replica", patience, until(serving)),
            demand("enough jobs have finished", patience, self.until_noted(enough)),
        )
        .map(drop)
    }

    async fn wind_down(&self) -> anyhow::Result<()> {
        let client = &self.witness.client;
        // A submission that was on its way when the traffic stopped has made a job, or makes it now.
        for number in self.witness.unanswered() {
            self.witness.send(number).await?;
        }
        let unfinished: Vec<api::Job> = client.get("jobs").await?;
        self.witness.cancel(unfinished.iter().map(|job| job.id).collect()).await?;
        client.delete(&format!("services/{SERVICE}")).await?;
        until(async || {
            let (nodes, jobs): (Vec<api::Node>, Vec<api::Job>) =
                (client.get("nodes").await?, client.get("jobs").await?);
            Ok(jobs.is_empty() && nodes.iter().all(|node| node.jobs.is_empty()))
        })
        .await
    }

    async fn read_accounts(&self) -> anyhow::Result<()> {
        let (client, mut exported, mut after) = (&self.witness.client, Vec::new(), 0);
        let usage_gpu_hours = client.get::<api::Usage>("usage").await?.rows.iter().map(|row| row.gpu_hours).sum();
        while let page @ [_, ..] = &client.accounting(after).await?[..] {
            for record in serde_json::Deserializer::from_slice(page).into_iter::<serde_json::Value>() {
                let record = record?;
                after = record["number"].as_u64().context("a record has no number")?;
                if record["kind"] == "attempt" {
                    exported.push(serde_json::from_value(record)?);
                }
            }
        }
        self.witness.history.borrow_mut().accounts = Some(Accounts { exported, usage_gpu_hours });
        Ok(())
    }

    async fn collect(&self) -> anyhow::Result<()> {
        let (asked_at, mut jobs) = (now(), Vec::new());
        for service in [None, Some(SERVICE.parse()?)] {
            let filter = JobFilter { all: true, service, ..JobFilter::default() };
            jobs.extend(self.witness.client.jobs(filter).await?);
        }
        self.witness.conclude(asked_at, jobs);
        Ok(())
    }

    async fn until_noted(&self, holds: impl Fn(&[Execution]) -> bool) -> anyhow::Result<()> {
        until(async || Ok(holds(&self.traffic.executions()))).await
    }

    async fn until_ended(&self, id: JobId) -> anyhow::Result<()> {
        Ok(self.witness.client.wait_for(id, None).await.map(drop)?)
    }
}
