use std::sync::Arc;

use slotwise_forecast::demand::{Band, Forecast, Knowledge};
use slotwise_model::{Manifest, ServiceSpec, Span, Timestamp};
use slotwise_scheduler::{Demand, Obstacle};
use slotwise_state::{
    Attempt, Command,
    testing::{node, parse},
};

use crate::cluster::{Cluster, Spec, at, gpus};

fn chat(max_replicas: u32) -> ServiceSpec {
    let (warmup, grace, withdrawal) = (parse("2m"), Span::ZERO, Span::ZERO);
    ServiceSpec { warmup, grace, withdrawal, ..ServiceSpec::new(parse("chat"), max_replicas) }
}

impl Cluster {
    pub fn serve(&mut self, spec: ServiceSpec) {
        self.run(Command::Configure(Box::new(Manifest { services: vec![spec], ..Manifest::default() })));
    }

    /// Sets the demand now, and its bound for each hour from the start; the last goes on.
    pub fn expect(&mut self, latest: Option<f64>, hours: &[f64], knowledge: Knowledge) {
        let bound = |step: usize| hours[(step / 6).min(hours.len() - 1)];
        let bands = (0..=144).map(|step| Band { p50: bound(step), p95: bound(step) }).collect();
        let weekly_peak = hours.iter().copied().fold(0.0, f64::max);
        let forecast = Forecast { start: Timestamp::EPOCH, step: parse("10m"), bands, weekly_peak, knowledge };
        self.predicted.demand.insert(parse("chat"), Demand { forecast: Arc::new(forecast), latest });
        self.settle();
    }

    fn replicas(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts().filter(|attempt| self.world.job(attempt.id.job).service().is_some())
    }

    fn ready(&self) -> usize {
        self.replicas().filter(|attempt| attempt.ready).count()
    }
}

#[test]
fn the_trough_is_lent_and_taken_back_warm_before_the_rise() {
    let mut cluster = Cluster::new(1, 8);
    cluster.serve(chat(8));
    cluster.expect(Some(1.0), &[1.0, 6.0], Knowledge::Weekly);
    let fillers = cluster.submit_many(7, gpus(1).protected("0").grace("1m"));
    cluster.wait("56m");
    assert_eq!(cluster.running(&fillers), 7);
    cluster.wait("4m");
    assert_eq!((cluster.ready(), cluster.evicted().len()), (6, 5));
}

#[test]
fn only_protected_time_that_ends_before_the_rise_goes_under_it() {
    let mut cluster = Cluster::new(1, 8);
    cluster.serve(chat(8));
    cluster.expect(Some(1.0), &[1.0, 1.0, 6.0], Knowledge::Weekly);
    let endless = cluster.submit_many(3, gpus(1));
    let [too_long, fits] = ["119m", "118m"].map(|span| cluster.submit(gpus(1).protected(span)));
    assert_eq!((cluster.running(&endless), cluster.is_running(too_long), cluster.is_running(fits)), (2, false, true));
    assert_eq!(cluster.reason(too_long).obstacle, Obstacle::HeldForServices);
}

#[test]
fn a_rise_that_outruns_the_swap_cap_is_begun_early_enough() {
    let mut cluster = Cluster::new(1, 8);
    cluster.serve(ServiceSpec { max_swaps: Some(2), ..chat(8) });
    cluster.expect(Some(1.0), &[1.0, 7.0], Knowledge::Weekly);
    cluster.wait("1h");
    let starts: Vec<_> = cluster.replicas().map(|attempt| attempt.started_at).collect();
    assert_eq!(starts, ["0", "38m", "38m", "48m", "48m", "58m", "58m"].map(at));
}

#[test]
fn a_cold_start_lends_only_what_it_can_take_back() {
    let mut cluster = Cluster::new(1, 8);
    cluster.serve(chat(6));
    cluster.expect(Some(1.0), &[1.0], Knowledge::Cold);
    let protected = cluster.submit_many(4, gpus(1).limit("1h"));
    let free = cluster.submit_many(8, gpus(1).protected("0"));
    assert_eq!((cluster.running(&protected), cluster.running(&free)), (2, 5));
}

#[test]
fn a_missing_signal_lends_nothing_more_and_zero_demand_lends_all_but_the_minimum() {
    let mut cluster = Cluster::new(1, 8);
    cluster.serve(chat(8));
    cluster.run(Command::RecordDemand { service: parse("chat"), samples: vec![(Timestamp::EPOCH, 2.0)] });
    cluster.expect(Some(6.0), &[6.0], Knowledge::Weekly);
    cluster.expect(None, &[0.0], Knowledge::Weekly);
    cluster.wait("1h");
    assert_eq!(cluster.ready(), 6);
    cluster.predicted = Default::default();
    cluster.fail_over();
    assert_eq!(cluster.ready(), 6);
    cluster.expect(Some(0.0), &[0.0], Knowledge::Weekly);
    assert_eq!(cluster.ready(), 1);
}

#[test]
fn headroom_is_kept_warm_above_the_forecast() {
    let mut cluster = Cluster::new(1, 8);
    cluster.serve(ServiceSpec { headroom: Some(0.5), ..chat(8) });
    cluster.expect(Some(4.0), &[4.0], Knowledge::Weekly);
    assert_eq!(cluster.replicas().count(), 6);
}

#[test]
fn whole_blocks_are_kept_for_large_replicas() {
    let mut cluster = Cluster::new(2, 8);
    cluster.serve(ServiceSpec { gpus_per_replica: 4, ..chat(4) });
    cluster.expect(Some(4.0), &[4.0, 12.0], Knowledge::Weekly);
    // Short jobs in between would scatter the endless ones over every block.
    let endless = [(); 6].map(|()| {
        cluster.submit(gpus(1).limit("10m"));
        cluster.submit(gpus(1))
    });
    cluster.wait("1h");
    assert_eq!((cluster.ready(), cluster.running(&endless)), (3, 4));
}

#[test]
fn a_rollout_keeps_the_service_whole_and_within_the_swap_cap() {
    let mut cluster = Cluster::new(1, 8);
    let spec = ServiceSpec { min_replicas: 4, max_swaps: Some(2), ..chat(4) };
    cluster.serve(spec.clone());
    cluster.wait("30m");
    cluster.serve(ServiceSpec { command: vec!["v2".into()], ..spec });
    for _ in 0..30 {
        assert!(cluster.ready() >= 4);
        cluster.wait("1m");
    }
    let starts: Vec<_> = cluster.replicas().map(|attempt| attempt.started_at).collect();
    assert_eq!(starts, ["30m", "32m", "40m", "42m"].map(at));
}

#[test]
fn a_drained_replica_stays_until_its_replacement_is_ready() {
    let mut cluster = Cluster::new(2, 1);
    cluster.serve(chat(1));
    cluster.wait("5m");
    cluster.run(Command::Drain { node: node(1), reason: "fans".into(), within: Span::FOREVER });
    let nodes = |cluster: &Cluster| cluster.replicas().map(|run| run.ranks[0].block.node.clone()).collect::<Vec<_>>();
    cluster.wait("119s");
    assert_eq!(nodes(&cluster), [node(1), node(0)]);
    cluster.wait("1s");
    assert_eq!((nodes(&cluster), cluster.ready()), (vec![node(0)], 1));
}

#[test]
fn a_draining_node_empties_as_contracts_run_out_and_its_jobs_go_elsewhere() {
    let mut cluster = Cluster::new(2, 8);
    let job = cluster.submit(gpus(8).protected("1h"));
    cluster.run(Command::Drain { node: node(0), reason: "fans".into(), within: Span::FOREVER });
    cluster.wait("59m");
    assert_eq!(cluster.blocks(job)[0].node, node(0));
    cluster.wait("1m");
    assert_eq!(cluster.blocks(job)[0].node, node(1));
}

#[test]
fn protected_work_is_cleared_in_time_for_demand_that_is_expected_days_ahead() {
    let mut cluster = Cluster::new(1, 8);
    cluster.serve(chat(8));
    cluster.expect(Some(1.0), &[1.0], Knowledge::Weekly);
    let demand = slotwise_model::ExpectedDemand { from: at("3d"), until: at("3d4h"), gpus: 6.0 };
    cluster.run(Command::Expect { service: parse("chat"), demand });
    let [long, short] = ["4d", "2d"].map(|limit| cluster.submit_many(4, gpus(1).limit(limit)));
    assert!(cluster.running(&long) <= 2 && cluster.running(&long) + cluster.running(&short) >= 6);
    cluster.wait("3d");
    assert_eq!(cluster.ready(), 6);
    cluster.wait("4h1m");
    assert_eq!((cluster.ready(), cluster.running(&long)), (1, 4));
}

#[test]
fn room_is_kept_for_replicas_of_several_nodes() {
    let mut cluster = Cluster { world: slotwise_state::testing::World::current(5, 8), ..Cluster::new(0, 0) };
    cluster.serve(ServiceSpec { gpus_per_replica: 8, nodes_per_replica: Some(2), ..chat(2) });
    cluster.expect(Some(10.0), &[10.0, 30.0], Knowledge::Weekly);
    let endless = cluster.submit_many(3, gpus(8));
    cluster.wait("1h");
    assert_eq!((cluster.running(&endless), cluster.ready()), (1, 2));
    assert!(cluster.replicas().all(|replica| replica.ranks.len() == 2));
}

#[test]
fn the_last_replica_stays_at_the_services_end_and_leaves_other_nodes_whole() {
    let mut cluster = Cluster::new(2, 4);
    cluster.serve(chat(2));
    cluster.expect(Some(1.0), &[1.0], Knowledge::Weekly);
    let home = |cluster: &Cluster| Vec::from_iter(cluster.replicas().map(|it| it.ranks[0].block.node.clone()));
    let (first, fillers) = (home(&cluster), cluster.submit_many(2, gpus(3).protected("0")));
    cluster.expect(Some(2.0), &[2.0], Knowledge::Weekly);
    cluster.wait("5m");
    cluster.cancel(*fillers.iter().find(|&&job| cluster.blocks(job)[0].node == first[0]).unwrap());
    cluster.expect(Some(1.0), &[1.0], Knowledge::Weekly);
    cluster.wait("1h");
    assert_eq!(home(&cluster), first);
}
