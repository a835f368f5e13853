//! A full fleet with a long queue: 8 waiting jobs for each node, a user for every 25 nodes, and 20 budgets.

use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::Value;

use crate::{
    rig::{Rig, percentile_ms, sleeper, until},
    swarm::{GPU_TYPES, GPUS, RARE_ONE_IN},
};

const BUDGETS: usize = 20;
const WAITING_A_NODE: usize = 8;
const CALM: Duration = Duration::from_secs(15);
const PROBES: u32 = 600;
const PROBE_EVERY: Duration = Duration::from_millis(50);
/// Longer than a leader waits for any of these fleets' nodes before it calls them silent.
const SILENCE_SHOWS_IN: Duration = Duration::from_secs(45);

pub type Figures = Vec<(&'static str, f64)>;

pub async fn run(nodes: usize) -> Figures {
    let (mut rig, began) = (Rig::start(), Instant::now());
    rig.add_swarm(nodes).await;
    let mut figures = vec![("nodes", nodes as f64), ("s for all to join", began.elapsed().as_secs_f64())];

    let (tokens, began) = (rig.tokens(nodes.div_ceil(25)).await, Instant::now());
    let members = |team| Vec::from_iter((team..tokens.len()).step_by(BUDGETS).map(|user| format!("user-{user}")));
    let budget =
        |team| format!("[[budgets]]\nname = 'team-{team}'\nshare = {}\nmembers = {:?}\n", 1 + team % 4, members(team));
    rig.plane.apply(&(0..BUDGETS).map(budget).collect::<String>());
    let (mut random, mut status) = (Rng::with_seed(1), rig.status().await);
    while let wanting @ 1.. = (WAITING_A_NODE * nodes).saturating_sub(status.jobs_pending) {
        let jobs = std::iter::repeat_with(|| job(&mut random, tokens.len())).take(wanting);
        rig.submit_all(jobs.map(|(user, job)| (&*tokens[user], job))).await;
        let common_gpus = f64::from(GPUS) * (nodes - nodes.div_ceil(RARE_ONE_IN)) as f64;
        until("the fleet is full", async || f64::from(rig.status().await.gpus_held) > 0.97 * common_gpus).await;
        status = rig.status().await;
        // Jobs end all the while.
        status.jobs_pending += nodes / 100;
    }
    figures.push(("s to submit and fill", began.elapsed().as_secs_f64()));
    figures.extend([
        ("jobs running", status.jobs_running as f64),
        ("jobs waiting", rig.status().await.jobs_pending as f64),
    ]);

    let leader = rig.plane.leader();
    let (cpu, began) = (rig.cpu_seconds(&leader), Instant::now());
    tokio::time::sleep(CALM).await;
    let share = 100.0 * (rig.cpu_seconds(&leader) - cpu) / began.elapsed().as_secs_f64();
    figures.push(("% of a core for the leader as jobs end", share));
    let (cpu, began) = (rig.cpu_seconds(&leader), Instant::now());
    let fitting = |user| sleeper_of(user, 1, GPU_TYPES[1]);
    let waits = rig.probes(PROBES, PROBE_EVERY, fitting).await;
    figures.extend([
        ("ms until a job that fits starts, median", percentile_ms(&waits, 50)),
        ("ms until a job that fits starts, p99", percentile_ms(&waits, 99)),
        (
            "% of a core for the leader meanwhile",
            100.0 * (rig.cpu_seconds(&leader) - cpu) / began.elapsed().as_secs_f64(),
        ),
    ]);
    for (what, command) in
        [("ms for status", "status"), ("ms to list the nodes", "nodes"), ("ms to list every job", "jobs")]
    {
        let began = Instant::now();
        rig.plane.run(command);
        figures.push((what, began.elapsed().as_secs_f64() * 1e3));
    }

    let (memory, joins, began) = (rig.most_memory_mib("VmHWM"), rig.heard.lock().unwrap().joins, Instant::now());
    rig.plane.signal(&leader, rustix::process::Signal::KILL);
    rig.submit(fitting(0)).await;
    figures.push(("ms from killing the leader to a write", began.elapsed().as_secs_f64() * 1e3));
    until("every node is back", async || rig.heard.lock().unwrap().joins >= joins + nodes).await;
    figures.push(("s until every node is back", began.elapsed().as_secs_f64()));

    rig.plane.restart(&leader);
    tokio::time::sleep(SILENCE_SHOWS_IN.saturating_sub(began.elapsed())).await;
    rig.plane.until_replicated();
    rig.assert_unharmed();
    let after = rig.status().await;
    assert_eq!(after.nodes_ready, nodes);
    figures.push(("elections, with that one", (after.term - status.term) as f64));
    figures.push(("MiB for a replica, at most", memory.max(rig.most_memory_mib("VmHWM"))));
    let began = Instant::now();
    rig.kill_a_node();
    until("its death is noticed", async || rig.status().await.nodes_ready < nodes).await;
    figures.push(("s until a killed agent is noticed", began.elapsed().as_secs_f64()));
    let began = Instant::now();
    rig.cut_a_nodes_power();
    until("its silence is noticed", async || rig.status().await.nodes_ready < nodes - 1).await;
    figures.push(("s until a power cut is noticed", began.elapsed().as_secs_f64()));
    rig.kill_a_node();
    figures
}

/// And its user. Each runs for up to an hour, so some end every second.
fn job(random: &mut Rng, users: usize) -> (usize, Value) {
    let user = random.usize(..users);
    let (nodes, gpus) = match random.u32(..100) {
        ..40 => (1, 1),
        40..55 => (1, 2),
        55..70 => (1, 4),
        70..95 => (1, GPUS),
        _ => (random.u32(2..=8), GPUS),
    };
    let mut job = sleeper_of(user, random.u32(1..3600), GPU_TYPES[0]);
    (job["nodes"], job["gpus"]) = (nodes.into(), gpus.into());
    job["time_limit"] = random.choice(["2h", "4h", "12h", "24h"]).into();
    (user, job)
}

/// In the cluster and the budget of that user.
fn sleeper_of(user: usize, seconds: u32, gpu_type: &str) -> Value {
    let mut job = sleeper(seconds, user);
    (job["budget"], job["gpu_types"]) = (format!("team-{}", user % BUDGETS).into(), vec![gpu_type].into());
    job
}

/// A column for each size, and the ratio of the last to the first.
pub fn print(sizes: &[Figures]) {
    for (row, (what, first)) in sizes[0].iter().enumerate() {
        let columns: String = sizes.iter().map(|figures| format!("{:10.1}", figures[row].1)).collect();
        println!("{what:42}{columns}   × {:.1}", sizes[sizes.len() - 1][row].1 / first);
    }
}
