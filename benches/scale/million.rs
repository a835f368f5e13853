//! Jobs that end at once, each submitted on its own, until what is kept of them has reached its bounds.

use std::time::Instant;

use crate::{
    plane::REPLICAS,
    rig::{Rig, sleeper, until},
    swarm::CLUSTERS,
};

/// The next is submitted once the queue is shorter than one.
const BATCH: usize = 10_000;
const ROWS: usize = 10;

pub async fn run(jobs: usize) {
    let mut rig = Rig::start();
    rig.add_swarm(16 * CLUSTERS).await;
    let (token, began) = (rig.tokens(1).await.remove(0), Instant::now());
    println!(
        "{:>9}{:>8}{:>12}{:>12}   (the most of any replica since the last row)",
        "jobs", "s", "memory MiB", "disk MiB"
    );
    for row in 1..=ROWS {
        let (mut memory, mut disk) = (0f64, 0f64);
        for _ in 0..jobs / ROWS / BATCH {
            rig.submit_all((0..BATCH).map(|number| (&*token, sleeper(0, number)))).await;
            until("the queue is short", async || rig.status().await.jobs_pending < BATCH).await;
            memory = memory.max(rig.most_memory_mib("VmRSS"));
            disk = REPLICAS.into_iter().map(|replica| rig.disk_mib(replica)).fold(disk, f64::max);
        }
        println!("{:9}{:8.0}{memory:12.0}{disk:12.0}", row * jobs / ROWS, began.elapsed().as_secs_f64());
    }
    until(
        "every job has ended",
        async || matches!(rig.status().await, left if left.jobs_pending + left.jobs_running == 0),
    )
    .await;
    rig.assert_unharmed();
}
