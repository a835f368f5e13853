//! Each shortcut against the plain scan that it stands for, on random clusters.

use fastrand::Rng;
use slotwise_model::{BudgetSpec, Cpus, JobSpec, Manifest, NodeSpec, ServiceSpec, Span};
use slotwise_state::{
    Command,
    testing::{World, job, node_spec, parse, user},
};

use crate::{
    Planner, Predictions, Strategy,
    cluster::{idle_index::IdleIndex, view::ClusterView},
    inputs::Inputs,
    memory::Memory,
    order::{
        groups::GroupHead,
        preemption::PreemptionRight,
        queue::Queue,
        turns::{Seniority, Tier},
    },
    pass::start::Pass,
    placement::{
        block_finder::BlockFinder,
        fit::Fit,
        openings::{Chance, Openings},
        request::Request,
    },
    services::{headroom::Headroom, scaling},
};

fn any_job(rng: &mut Rng) -> JobSpec {
    let (nodes, gpus) = rng.choice([(1, 0), (1, 1), (1, 1), (1, 1), (1, 2), (1, 3), (1, 8), (2, 4), (5, 2)]).unwrap();
    let mut spec = job(nodes, gpus);
    spec.priority = rng.choice([4, 5, 5, 6]).unwrap().try_into().unwrap();
    spec.budget = Some(parse(rng.choice(["a", "a/x", "b"]).unwrap()));
    spec.shape.cpus = (rng.u8(..8) == 0).then(|| Cpus(rng.u64(1..40) * 1000));
    spec.shape.gpu_types.extend((rng.u8(..8) == 0).then(|| parse("h100")));
    spec.contract.min_runtime = rng.choice([None, Some("0"), Some("10m"), Some("1h")]).unwrap().map(parse);
    spec.contract.time_limit = parse(rng.choice(["30m", "8h", "never"]).unwrap());
    spec.contract.resumable = rng.bool();
    spec
}

/// Runs `check` on passes that have yet to start a job, with some jobs running and many waiting.
fn on_random_passes(mut check: impl FnMut(&mut Pass, &mut Rng)) {
    let (cluster, predicted) = (&parse("main"), &Predictions::default());
    for seed in 0..20 {
        let (rng, mut world) = (&mut Rng::with_seed(seed), World::new(5, 8));
        for _ in 0..20 {
            let rack = Some(parse(rng.choice(["r1", "r2", "r3"]).unwrap()));
            let gpu_type = Some(parse(rng.choice(["a100", "h100"]).unwrap()));
            world.add_node(NodeSpec { rack, gpu_type, ..node_spec(rng.choice([4, 8, 8]).unwrap()) });
        }
        let budgets = ["a", "a/x", "b"].map(|name| BudgetSpec::new(parse(name), 1.0)).into();
        let service = ServiceSpec { gpus_per_replica: 2, min_replicas: 3, ..ServiceSpec::new(parse("chat"), 20) };
        world.configure(Manifest {
            budgets,
            services: Vec::from_iter(rng.bool().then_some(service)),
            ..Manifest::default()
        });
        let running = rng.usize(..70);
        for count in 0..running + 100 {
            if count == running {
                let plan = Planner::default().plan(&world.state, cluster, predicted, world.now);
                world.run(Command::Decide(plan.decisions));
            }
            world.now = world.now + Span::from_mins(rng.i64(0..3));
            world.try_submit(user(rng.choice(["ann", "bob", "cy"]).unwrap()), None, any_job(rng)).unwrap();
        }

        let inputs = Inputs { state: &world.state, cluster, predicted, strategy: Strategy::Horizon, now: world.now };
        let (standings, mut view, mut memory) =
            (world.state.standings(cluster, world.now), ClusterView::default(), Memory::default());
        view.update(inputs, &standings);
        memory.arrears.count(inputs, &standings, &view.groups);
        let mut pass = Pass::new(inputs, standings, &mut view, &mut memory);
        pass.needs = scaling::scale(&mut pass.draft);
        pass.headroom = Headroom::new(&pass.draft, &pass.needs);
        check(&mut pass, rng);
    }
}

#[test]
fn the_queue_serves_the_job_that_a_scan_of_every_lane_would() {
    on_random_passes(|pass, rng| {
        let inputs = pass.draft.inputs;
        let mut queue = Queue::new(inputs, pass.groups.heads());
        while let Some((group, first)) = pass.first(&mut queue) {
            let tier = |head: &GroupHead| Tier::of(head.kind, |kind| pass.skips(kind));
            let of_budget = |budget| queue.heads().filter(move |head| head.kind.terms.budget == budget);
            let named = |budget| of_budget(budget).min_by_key(|head| (tier(head), Seniority::of(head, inputs)));
            let senior = named(first.kind.terms.budget).unwrap();
            assert_eq!(Some(tier(&senior)), queue.heads().map(|head| tier(&head)).min());
            // Between the two budgets at the top, the one whose best job has more points.
            let (ours, theirs) =
                if first.kind.terms.budget == 3 { (3, [1, 2]) } else { (first.kind.terms.budget, [3, 3]) };
            let loses_to = |other| {
                let rival = named(other).filter(|rival| tier(rival) == tier(&senior))?;
                let points = |head: GroupHead| head.entry.outward_points(head.kind, inputs);
                Some(
                    points(rival) - points(senior) > pass.draft.arrears.lead(&pass.draft.standings, ours, other) + 1e-9,
                )
            };
            assert!(theirs.into_iter().filter_map(loses_to).min() != Some(true));
            let is_peer = |head: &GroupHead| {
                let place = |head: &GroupHead| (tier(head), head.kind.terms.budget, head.kind.class.points);
                place(head) == place(&senior)
            };
            let by_turn = |head: &GroupHead| (pass.memory.turns.last(&head.kind.user), Seniority::of(head, inputs));
            assert_eq!(first.entry, queue.heads().filter(is_peer).min_by_key(by_turn).unwrap().entry);

            if pass.try_start(first.kind, first.entry) || rng.bool() {
                queue.advance(group)
            } else {
                queue.remove(group)
            }
        }
        assert_eq!(queue.heads().count(), 0);
    });
}

#[test]
fn the_vacancies_offer_the_blocks_that_a_scan_of_every_site_would() {
    let mut offers = 0;
    on_random_passes(|pass, rng| {
        pass.draft.idle_index = Some(IdleIndex::new(pass.draft.hosts, &pass.draft.reservations));
        let (now, groups) = (pass.draft.inputs.now, pass.groups);
        for GroupHead { kind, entry, .. } in groups.heads() {
            let allowance = pass.headroom.allowance(now, pass.lent_until(kind));
            let soonest = pass.request(kind, entry);
            let at_once = Request { now_within: Some(&allowance), ..soonest };
            let replica = Request { right: PreemptionRight::Service, firm_until: None, ..at_once };
            for request in [soonest, at_once].into_iter().chain((kind.shape.nodes == 1).then_some(replica)) {
                if let Some(fit) = pass.draft.idle_index.as_ref().unwrap().best(&request, &pass.draft) {
                    let blocks = |fit: Fit| fit.blocks().collect::<Vec<_>>();
                    assert_eq!(Some(blocks(fit)), request.scan(&pass.draft).map(blocks), "{kind:?}");
                    offers += 1;
                }
            }
            drop(allowance);
            if rng.u8(..10) == 0 {
                pass.reserve(kind, entry)
            } else {
                pass.try_start(kind, entry)
            };
        }
    });
    assert!(offers > 500, "only {offers} offers were put to the test");
}

#[test]
fn the_summaries_skip_no_host_that_has_room_and_follow_every_start() {
    let mut skipped = 0;
    on_random_passes(|pass, _| {
        for GroupHead { kind, entry, .. } in pass.groups.heads() {
            let (request, hosts) = (pass.request(kind, entry), &pass.draft.hosts);
            let mut finder = BlockFinder::new(&request, &pass.draft);
            for spot in (0..hosts.len()).filter_map(|host| finder.best_on(host, None)) {
                let open = hosts.select(|part| part.might_open(kind.shape.gpus, spot.price.clear_at));
                let open: Vec<_> = open.map(|(host, _)| host).collect();
                assert!(open.contains(&spot.host) && open.is_sorted_by(|a, b| a < b), "{kind:?}");
                skipped += hosts.len() - open.len();
            }
            assert_eq!(hosts.summary().idle_gpus, hosts.iter().map(|host| host.idle.len()).sum::<u32>());
            assert_eq!(hosts.summary().loose_gpus, hosts.iter().map(|host| host.loose().gpus.len()).sum::<u32>());
            pass.try_start(kind, entry);
        }
    });
    assert!(skipped > 10_000, "only {skipped} hosts were skipped");
}

#[test]
fn a_shared_answer_is_the_one_that_a_job_would_get_alone_and_rules_out_no_fit() {
    let mut preempting = 0;
    on_random_passes(|pass, _| {
        let (mut shared, unlimited) = (Openings::of(&pass.draft), pass.headroom.allowance(pass.draft.inputs.now, None));
        let mut widen_at = shared.widen_at;
        for GroupHead { kind, entry, .. } in pass.groups.heads() {
            let mut alone = Openings::of(&pass.draft);
            let chance = pass.chance(&mut alone, kind, entry);
            widen_at = widen_at.min(alone.widen_at);
            assert_eq!((pass.chance(&mut shared, kind, entry), shared.widen_at), (chance, widen_at));

            let fit = Request { now_within: Some(&unlimited), ..pass.request(kind, entry) }.scan(&pass.draft);
            assert!(chance != Chance::None || fit.is_none(), "{kind:?}");
            preempting += usize::from(chance == Chance::Own);
        }
    });
    assert!(preempting > 100, "only {preempting} jobs could preempt");
}
