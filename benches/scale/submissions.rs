//! Submissions through the API as fast as they are acknowledged, each a job of its own with an idempotency key.

use std::time::{Duration, Instant};

use crate::{
    flood::CONNECTIONS,
    rig::{Rig, percentile_ms, sleeper},
    swarm::CLUSTERS,
};

const JOBS: usize = 100_000;
const PROBE_EVERY: Duration = Duration::from_millis(100);

pub async fn run() {
    let mut rig = Rig::start();
    rig.add_swarm(8 * CLUSTERS).await;
    let (token, term) = (rig.tokens(1).await.remove(0), rig.status().await.term);
    let began = Instant::now();
    let flood = async {
        rig.submit_all((0..JOBS).map(|_| (&*token, sleeper(3600, 0)))).await;
        began.elapsed()
    };
    let (took, waits) = tokio::join!(flood, rig.probes(100, PROBE_EVERY, |_| sleeper(0, 1)));

    let status = rig.status().await;
    assert!(status.jobs_pending + status.jobs_running >= JOBS, "acknowledged jobs are missing");
    rig.assert_unharmed();
    println!("{JOBS} submissions from {CONNECTIONS} connections: {:.0} a second", JOBS as f64 / took.as_secs_f64());
    let [median, p99] = [50, 99].map(|percent| percentile_ms(&waits, percent));
    println!(
        "another user's job starts meanwhile in {median:.0} ms, p99 {p99:.0} ms; {} elections",
        status.term - term
    );
}
