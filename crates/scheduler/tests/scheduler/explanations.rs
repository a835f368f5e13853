//! What `slotwise explain` says, word for word, for every reason.

use expect_test::{Expect, expect};
use slotwise_forecast::demand::Knowledge;
use slotwise_model::{BudgetSpec, Cpus, JobId, JobSpec, Manifest, NodeSpec, ServiceSpec, Shape, Span};
use slotwise_scheduler::Inquiry;
use slotwise_state::{
    Command,
    testing::{block, node, node_spec, parse},
};

use crate::cluster::{Cluster, Spec, gang, gpus};

impl Cluster {
    #[track_caller]
    fn explains(&self, job: JobId, golden: Expect) {
        let plans: Vec<_> = self.plan.iter().map(|plan| plan.waiting.clone()).collect();
        let inquiry =
            Inquiry { state: &self.world.state, predicted: &self.predicted, plans: &plans, now: self.world.now };
        golden.assert_eq(&(inquiry.explain(job).unwrap().sentences.join("\n") + "\n"));
    }
}

fn full_for(limit: &str) -> Cluster {
    let mut cluster = Cluster::new(1, 8);
    cluster.submit(gpus(8).limit(limit));
    cluster
}

#[test]
fn busy_behind_a_reservation_a_priority_an_earlier_job_and_another_users_turn() {
    let mut cluster = full_for("2h");
    let reserved = cluster.submit(gpus(8).limit("1h"));
    cluster.submit(gpus(8).limit("1h").priority(8));
    cluster.submit_many(2, gpus(8).limit("1h"));
    let last = cluster.submit(gpus(8).limit("1h"));
    cluster.explains(
        reserved,
        expect![[r#"
        Job 2 waits: GPUs are busy: it needs 8, with 0 free.
        It has a reservation, which it keeps however the order changes.
        It is promised a start in 2h, on n0, unless a fault or a service delays it.
    "#]],
    );
    cluster.explains(
        last,
        expect![[r#"
            Job 6 waits: GPUs are busy: it needs 8, with 0 free.
            It is behind 4 jobs.
            Job 2 of ann goes first, by a reservation.
            Job 3 of ann goes first, by priority: 8 against 5.
            Job 4 of ann and 1 more go first, by an earlier place in line.
            By time limits and estimates it should start in 6h, on n0.
            Other jobs come and go, so expect a wait of 36m to 1d.
        "#]],
    );

    let mut cluster = full_for("2h");
    let ours = cluster.submit(gpus(1).limit("1h"));
    cluster.submit_as("bob", gpus(1).limit("1h"));
    cluster.explains(
        ours,
        expect![[r#"
            Job 2 waits: GPUs are busy: it needs 1, with 0 free.
            It is behind 1 job.
            Job 3 of bob goes first, since users take turns at equal priority.
            By time limits and estimates it should start in 2h, on n0.
            Other jobs come and go, so expect a wait of 12m to 8h.
        "#]],
    );
}

#[test]
fn behind_an_old_job_and_a_debug_job() {
    let mut cluster = full_for("2d");
    cluster.submit(gpus(1).limit("1h").priority(4));
    cluster.wait("25h");
    cluster.submit(gpus(1).limit("1h").protected("5m"));
    let ours = cluster.submit(gpus(1).limit("1h"));
    cluster.explains(
        ours,
        expect![[r#"
            Job 4 waits: GPUs are busy: it needs 1, with 0 free.
            It is behind 2 jobs.
            Job 3 of ann goes first, by a contract short enough to skip the line.
            Job 2 of ann goes first, by a wait that outweighs priority.
            By time limits and estimates it should start in 23h, on n0.
            Other jobs come and go, so expect a wait of 2h18m to 3d20h.
        "#]],
    );
}

#[test]
fn behind_a_budget_that_has_used_less_and_behind_all_who_pay() {
    let mut cluster = Cluster::new(1, 1).with_budgets(&[("lab", 1.0), ("lab/vision", 1.0), ("speech", 1.0)]);
    cluster.submit(gpus(1).limit("8h").budget("lab/vision"));
    cluster.wait("6h");
    let ours = cluster.submit(gpus(1).limit("1h").budget("lab/vision"));
    cluster.submit_as("bob", gpus(1).limit("1h").budget("speech"));
    let free = cluster.submit(gpus(1).limit("1h"));
    cluster.explains(
        ours,
        expect![[r#"
            Job 2 waits: GPUs are busy: it needs 1, with 0 free.
            It is behind 1 job.
            Job 3 of bob goes first, by use over share: 0.000 for budget speech, against 0.312 for lab.
            By time limits and estimates it should start in 3h, on n0.
            Other jobs come and go, so expect a wait of 18m to 12h.
        "#]],
    );
    cluster.explains(
        free,
        expect![[r#"
            Job 4 waits: GPUs are busy: it needs 1, with 0 free.
            It is behind 2 jobs.
            Job 3 of bob and 1 more go first, since work that is charged goes before work that is free.
            At a rough guess it starts in 4h.
            Other jobs come and go, so expect a wait of 24m to 16h.
        "#]],
    );
}

#[test]
fn fragmented_with_fewer_gpus_or_another_cluster_as_the_cure() {
    let mut cluster = Cluster::new(2, 4);
    (0..2).for_each(|on| _ = cluster.place(gpus(2).limit("3h"), &[block(on, 1, 2)]));
    cluster.world.add_node(NodeSpec { cluster: parse("east"), ..node_spec(4) });
    let ours = cluster.submit(gpus(4));
    cluster.explains(
        ours,
        expect![[r#"
        Job 3 waits: fragmentation: it needs 4 GPUs and 4 are free, in blocks of at most 1.
        It has a reservation, which it keeps however the order changes.
        It is promised a start in 3h, on n0, unless a fault or a service delays it.
        With --gpus 1 it would start now.
        With --cluster east it would start now.
    "#]],
    );
}

#[test]
fn held_for_a_reservation_with_a_shorter_contract_as_the_cure() {
    let mut cluster = Cluster::new(2, 4);
    cluster.submit(gpus(4).limit("3h"));
    let gang = cluster.submit(gang(2, 4).limit("6h"));
    let ours = cluster.submit(gpus(4).limit("12h"));
    cluster.explains(
        gang,
        expect![[r#"
        Job 2 waits: GPUs are busy: it needs 8, with 4 free.
        It has a reservation, which it keeps however the order changes.
        It is promised a start in 3h, on n0 and n1, unless a fault or a service delays it.
        With --nodes 1 it would start now.
    "#]],
    );
    cluster.explains(
        ours,
        expect![[r#"
            Job 3 waits: the free GPUs are reserved for job 2; a shorter --time-limit or --min-runtime may fit before it.
            It is behind 1 job.
            Job 2 of ann goes first, by a reservation.
            By time limits and estimates it should start in 9h, on n0.
            Other jobs come and go, so expect a wait of 54m to 1d12h.
            With --min-runtime 2h it would start now, and could be preempted after that long.
        "#]],
    );
}

#[test]
fn held_for_a_service_and_then_preempted_by_it() {
    let mut cluster = Cluster::new(1, 8);
    cluster.serve(ServiceSpec { min_replicas: 0, ..ServiceSpec::new(parse("chat"), 8) });
    cluster.expect(Some(0.0), &[0.0, 0.0, 0.0, 0.0, 8.0], Knowledge::Weekly);
    let long = cluster.submit(gpus(4).limit("12h"));
    cluster.explains(
        long,
        expect![[r#"
        Job 1 waits: a service may need the free GPUs; a shorter --time-limit or --min-runtime may fit before it does.
        No waiting job is ahead of it.
        The forecast shows no gap that is long enough for it.
        With --min-runtime 2h it would start now, and could be preempted after that long.
    "#]],
    );
    let short = cluster.submit(gpus(4).protected("1h"));
    cluster.wait("5h");
    cluster.explains(
        short,
        expect![[r#"
        Job 2 waits: GPUs are busy: it needs 4, with 0 free.
        It is behind 1 job.
        Job 1 of ann goes first, by a shorter expected run.
        No start can be predicted, since what is in its way has no known end.
        Attempt 1 ended after 4h: preempted for job 7.
        Its 1h of protection had run out, and service chat needed the GPUs for a replica.
    "#]],
    );
}

#[test]
fn short_of_nodes_of_cpus_and_of_any_known_end() {
    let mut cluster = Cluster::new(2, 8);
    cluster.run(Command::Drain { node: node(1), reason: "fan".into(), within: Span::FOREVER });
    let gang = cluster.submit(gang(2, 8));
    cluster.explains(
        gang,
        expect![[r#"
        Job 1 waits: nodes in service that suit it: 1 of the 2 needed; the rest are draining, silent or faulty.
        No waiting job is ahead of it.
        It can start once they are back: see `slotwise nodes`.
        With --nodes 1 it would start now.
    "#]],
    );
    let greedy = JobSpec { shape: Shape { cpus: Some(Cpus(60_000)), ..Shape::default() }, ..gpus(1) };
    let second = cluster.submit_many(2, greedy)[1];
    cluster.explains(
        second,
        expect![[r#"
        Job 3 waits: the nodes that have its GPUs free are short of CPUs or memory.
        It has a reservation, which it keeps however the order changes.
        No start can be predicted, since what is in its way has no known end.
    "#]],
    );
}

#[test]
fn over_a_users_cap() {
    let mut cluster = Cluster::new(1, 8);
    let budgets = vec![BudgetSpec { max_gpus_per_user: Some(4), ..BudgetSpec::new(parse("lab"), 1.0) }];
    cluster.world.configure(Manifest { budgets, ..Manifest::default() });
    let second = cluster.submit_many(2, gpus(3).budget("lab"))[1];
    cluster.explains(
        second,
        expect![[r#"
        Job 2 waits: it would take its user or its team over the cap on GPUs in budget lab.
        No waiting job is ahead of it.
        It can start once other jobs of ann or their team have ended.
        With --gpus 1 it would start now.
    "#]],
    );
}

#[test]
fn outranked_for_the_last_idle_gpu() {
    let mut cluster = Cluster::new(16, 8);
    cluster.submit_many(15, gpus(8));
    cluster.submit(gpus(7));
    let free = cluster.submit(gpus(1).protected("0"));
    let brief = cluster.submit(gpus(1));
    cluster.cancel(brief);
    cluster.explains(
        free,
        expect![[r#"
            Job 17 waits: the free GPUs go to other work first.
            No waiting job is ahead of it.
            It can start once more GPUs are idle.
            Attempt 1 ended after 0s: preempted for job 18.
            It had no protection, and free work gives way to any job that pays, like job 18.
        "#]],
    );
}

#[test]
fn running_stopping_starting_and_requeued() {
    let mut cluster = Cluster::new(1, 8);
    let victim = cluster.submit(gpus(8).protected("2h").limit("1d").grace("2m"));
    cluster.wait("30m");
    cluster.explains(
        victim,
        expect![[r#"
        Job 1 has been running on n0 for 30m.
        Its protection ends in 1h30m. If it is preempted after that, it will be requeued.
        It reaches its time limit in 23h30m.
    "#]],
    );
    let urgent = cluster.submit(gpus(8).limit("1h").priority(9));
    cluster.wait("91m");
    cluster.explains(
        victim,
        expect![[r#"
        Job 1 has run on n0 for 2h1m, and is stopping: preempted for job 2.
        Whatever is left of it is killed in 1m.
        Its 2h of protection had run out, and job 2 has priority 9 against its 5.
    "#]],
    );
    cluster.explains(
        urgent,
        expect![[r#"
        Job 2 starts in 1m at the latest, on n0.
    "#]],
    );
    cluster.wait("1m");
    cluster.explains(
        victim,
        expect![[r#"
        Job 1 waits: GPUs are busy: it needs 8, with 0 free.
        It has a reservation, which it keeps however the order changes.
        It is promised a start in 1h, on n0, unless a fault or a service delays it.
        Attempt 1 ended after 2h2m: preempted for job 2.
        Its 2h of protection had run out, and job 2 has priority 9 against its 5.
    "#]],
    );
}

#[test]
fn preempted_for_good_as_free_work_and_for_another_budget() {
    let mut cluster = Cluster::new(1, 8).with_budgets(&[("speech", 1.0), ("vision", 1.0)]);
    let free = cluster.submit(gpus(8));
    cluster.wait("10m");
    let ahead = cluster.submit(gpus(8).budget("vision"));
    cluster.explains(
        free,
        expect![[r#"
            Job 1 ran for 10m, and was preempted for job 2.
            It had no protection, and free work gives way to any job that pays, like job 2.
            With --resumable it would have been requeued.
        "#]],
    );
    cluster.wait("4d");
    cluster.submit_as("bob", gpus(8).budget("speech"));
    cluster.wait("1h");
    cluster.explains(ahead, expect![[r#"
        Job 2 ran for 4d, and was preempted for job 3.
        Its 8h of protection had run out, and job 3 of budget speech had the better claim: `slotwise budgets` shows use against share.
        With --resumable it would have been requeued.
    "#]]);
}

#[test]
fn held_awaiting_over_an_arrays_cap_and_dropped() {
    let mut cluster = Cluster::new(1, 8);
    let sweep = cluster.submit(JobSpec { array: Some(parse("0-9%2")), ..gpus(1).limit("1h") });
    let report = cluster.submit(JobSpec { after: vec![parse("1")], ..gpus(1) });
    cluster.wait("90m");
    cluster.explains(
        sweep,
        expect![[r#"
        Job 1 is an array of 10 tasks, to run 2 at a time: 6 pending, 2 running, 2 timed-out.
        Task 0 (job 2) ran for 1h, and ended as timed-out: it reached its time limit.
        Task 4 (job 6) is not in line: its array runs at most 2 at a time.
        It joins the line as earlier tasks end.
    "#]],
    );
    cluster.explains(
        report,
        expect![[r#"
        Job 12 is not in line: it waits until job 1 succeeds.
        `slotwise explain 1` says how that stands.
    "#]],
    );
    cluster.run(Command::Hold { jobs: vec![report], note: "the data is late".into() });
    cluster.explains(
        report,
        expect![[r#"
        Job 12 is not in line: it is held by slotwise (the data is late).
        It joins the line at `slotwise release 12`.
    "#]],
    );
    cluster.cancel(sweep);
    cluster.explains(
        report,
        expect![[r#"
        Job 12 never ran, and ended as cancelled: its dependency, job 1, ended as failed.
    "#]],
    );
}

#[test]
fn kept_out_by_maintenance_and_by_a_pause() {
    let mut cluster = Cluster::new(1, 8);
    cluster.run(crate::maintenance::window(&[0], "3h", "5h"));
    let long = cluster.submit(gpus(8).limit("6h"));
    cluster.explains(long, expect![[r#"
        Job 1 waits: maintenance window at-3h is from 1970-01-01T03:00:00.000Z until 1970-01-01T05:00:00.000Z; only a --time-limit or --min-runtime that ends before it fits.
        No waiting job is ahead of it.
        By time limits and estimates it should start in 5h.
        Other jobs come and go, so expect a wait of 30m to 20h.
        With --min-runtime 2h it would start now, and could be preempted after that long.
    "#]]);
    cluster.run(Command::Pause { cluster: parse("main"), reason: "storage".into() });
    cluster.explains(
        long,
        expect![[r#"
        Job 1 waits: cluster main is paused; `slotwise status` says why.
        It can start once an operator has resumed that.
    "#]],
    );
}
