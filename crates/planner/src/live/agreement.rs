//! Each shortcut against the plain scan that it stands for, on random clusters.

use fastrand::Rng;
use slotwise_model::{BudgetSpec, Cpus, JobSpec, Manifest, NodeSpec, ServiceSpec, Span};
use slotwise_state::{
    Command,
    testing::{World, job, node_spec, parse, user},
};

use super::{
    Outlook, Planner, Scene, Strategy,
    line::Front,
    openings::{Chance, Openings},
    order::{Seniority, Tier, Turns},
    pass::Pass,
    placement::{Fit, Request},
    queue::Queue,
    room::Room,
    scaling,
    survey::Survey,
    vacancies::Vacancies,
    yielding::Right,
};

fn any_job(rng: &mut Rng) -> JobSpec {
    let (nodes, gpus) = rng.choice([(1, 0), (1, 1), (1, 1), (1, 1), (1, 2), (1, 3), (1, 8), (2, 4), (5, 2)]).unwrap();
    let mut spec = job(nodes, gpus);
    spec.priority = rng.choice([4, 5, 5, 6]).unwrap().try_into().unwrap();
    spec.budget = Some(parse(rng.choice(["a", "a/x", "b"]).unwrap()));
    spec.shape.cpus = (rng.u8(..8) == 0).then(|| Cpus(rng.u64(1..40) * 1000));
    spec.shape.gpu_types.extend((rng.u8(..8) == 0).then(|| parse("h100")));
    spec.contract.min_runtime = rng.choice([None, Some("0"), Some("10m"), Some("1h")]).unwrap().map(parse);
    spec.contract.resumable = rng.bool();
    spec
}

/// Runs `check` on passes that have yet to start a job, with some jobs running and many waiting.
fn on_random_passes(mut check: impl FnMut(&mut Pass, &mut Rng)) {
    let (cluster, outlook) = (&parse("main"), &Outlook::default());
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
                let plan = Planner::default().plan(&world.state, cluster, outlook, world.now);
                world.run(Command::Decide(plan.decisions));
            }
            world.now = world.now + Span::from_mins(rng.i64(0..3));
            world.try_submit(user(rng.choice(["ann", "bob", "cy"]).unwrap()), None, any_job(rng)).unwrap();
        }

        let scene = Scene { state: &world.state, cluster, outlook, strategy: Strategy::Horizon, now: world.now };
        let (standings, mut survey, mut turns) =
            (world.state.standings(cluster, world.now), Survey::default(), Turns::default());
        survey.update(scene, &standings);
        let mut pass = Pass::new(scene, standings, &survey, &mut turns);
        pass.needs = scaling::scale(&mut pass.draft);
        pass.room = Room::new(&pass.draft, &pass.needs);
        check(&mut pass, rng);
    }
}

#[test]
fn the_queue_serves_the_job_that_a_scan_of_every_lane_would() {
    on_random_passes(|pass, rng| {
        let scene = pass.draft.scene;
        let mut queue = Queue::new(scene, pass.line.fronts());
        while let Some((lane, first)) = pass.first(&mut queue) {
            let ranks = pass.draft.standings.ranks();
            let group = |front: &Front| (Tier::of(front.ask, |ask| pass.skips(ask)), ranks[front.ask.terms.budget]);
            let senior = queue.fronts().min_by_key(|front| (group(front), Seniority::of(front, scene))).unwrap();
            let is_peer =
                |front: &Front| (group(front), front.ask.terms.priority) == (group(&senior), senior.ask.terms.priority);
            let by_turn = |front: &Front| (pass.turns.last(&front.ask.user), Seniority::of(front, scene));
            assert_eq!(first.ticket, queue.fronts().filter(is_peer).min_by_key(by_turn).unwrap().ticket);

            if pass.try_start(first.ask, first.ticket) || rng.bool() { queue.advance(lane) } else { queue.remove(lane) }
        }
        assert_eq!(queue.fronts().count(), 0);
    });
}

#[test]
fn the_vacancies_offer_the_blocks_that_a_scan_of_every_site_would() {
    let mut offers = 0;
    on_random_passes(|pass, rng| {
        pass.draft.vacancies = Some(Vacancies::new(&pass.draft.sites, &pass.draft.promises));
        let (now, line) = (pass.draft.scene.now, pass.line);
        for Front { ask, ticket, .. } in line.fronts() {
            let allowance = pass.room.allowance(now, pass.lent_until(ask));
            let soonest = pass.request(ask, ticket);
            let at_once = Request { now_within: Some(&allowance), ..soonest };
            let replica = Request { right: Right::Service, firm_until: None, ..at_once };
            for request in [soonest, at_once].into_iter().chain((ask.shape.nodes == 1).then_some(replica)) {
                if let Some(fit) = pass.draft.vacancies.as_ref().unwrap().best(&request, &pass.draft) {
                    let blocks = |fit: Fit| fit.blocks().collect::<Vec<_>>();
                    assert_eq!(Some(blocks(fit)), request.scan(&pass.draft).map(blocks), "{ask:?}");
                    offers += 1;
                }
            }
            drop(allowance);
            if rng.u8(..10) == 0 {
                pass.reserve(ask, ticket)
            } else {
                pass.try_start(ask, ticket)
            };
        }
    });
    assert!(offers > 500, "only {offers} offers were put to the test");
}

#[test]
fn a_shared_answer_is_the_one_that_a_job_would_get_alone_and_rules_out_no_fit() {
    let mut preempting = 0;
    on_random_passes(|pass, _| {
        let (mut shared, unlimited) = (Openings::of(&pass.draft), pass.room.allowance(pass.draft.scene.now, None));
        let mut widen_at = shared.widen_at;
        for Front { ask, ticket, .. } in pass.line.fronts() {
            let mut alone = Openings::of(&pass.draft);
            let chance = pass.chance(&mut alone, ask, ticket);
            widen_at = widen_at.min(alone.widen_at);
            assert_eq!((pass.chance(&mut shared, ask, ticket), shared.widen_at), (chance, widen_at));

            let fit = Request { now_within: Some(&unlimited), ..pass.request(ask, ticket) }.scan(&pass.draft);
            assert!(chance != Chance::None || fit.is_none(), "{ask:?}");
            preempting += usize::from(chance == Chance::Own);
        }
    });
    assert!(preempting > 100, "only {preempting} jobs could preempt");
}
