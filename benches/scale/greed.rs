//! One user submits and cancels all that they can, in count and in bytes, under default settings.

use std::{cell::Cell, convert::Infallible, time::Duration};

use futures::future::join_all;
use serde_json::{Value, json};
use slotwise_api::Cancellation;
use slotwise_client::{Client, new_key};
use slotwise_model::Token;

use crate::{
    rig::{Rig, percentile_ms, sleeper},
    swarm::CLUSTERS,
};

const PROBES: u32 = 3600;
const PROBE_EVERY: Duration = Duration::from_millis(50);
const ARRAY: &str = "1-50000";
const ENVIRONMENT_BYTES: usize = 100_000;
const CONNECTIONS_FOR_BYTES: usize = 8;

pub async fn run() {
    let mut rig = Rig::start();
    rig.add_swarm(8 * CLUSTERS).await;
    let greedy = Client::new(rig.admin.config_with(Token(rig.tokens(1).await.remove(0)))).unwrap();
    let (early, term) = (rig.submit(sleeper(0, 1)).await, rig.status().await.term);
    let [arrays, large] = [(); 2].map(|()| Cell::new(0));
    // They wait, so that no node is told to stop one.
    let waiting = |more: &str, value: Value| {
        let mut job = sleeper(3600, 0);
        (job["nodes"], job["gpus"], job["start_time"], job[more]) = (1.into(), 8.into(), "1h".into(), value);
        job
    };
    let array = || waiting("array", ARRAY.into());
    let heavy = || waiting("env", json!({ "BALLAST": new_key().unwrap().repeat(ENVIRONMENT_BYTES / 32) }));
    let waits = tokio::select! {
        _ = churn(&greedy, array, &arrays) => unreachable!(),
        _ = join_all((0..CONNECTIONS_FOR_BYTES).map(|_| churn(&greedy, heavy, &large))) => unreachable!(),
        waits = rig.probes(PROBES, PROBE_EVERY, |_| sleeper(0, 1)) => waits,
    };

    assert!(rig.admin.job(early).await.unwrap().state.has_ended(), "another user's history is gone");
    assert!(arrays.get() > 0 && large.get() > 0, "nothing was taken");
    rig.assert_unharmed();
    println!("one user submitted and cancelled {} arrays of {ARRAY}, and {} jobs of 100 KB", arrays.get(), large.get());
    let [median, p99, most] = [50, 99, 100].map(|percent| percentile_ms(&waits, percent));
    let (memory, elections) = (rig.most_memory_mib("VmHWM"), rig.status().await.term - term);
    println!("another's job starts in {median:.0} ms, p99 {p99:.0} ms, at most {most:.0} ms");
    println!("a replica has {memory:.0} MiB at most; {elections} elections");
}

/// Submits until it is refused, cancels what it has, and begins again.
async fn churn(client: &Client, job: impl Fn() -> Value, taken: &Cell<usize>) -> Infallible {
    loop {
        let mut jobs = Vec::new();
        while let Ok(new) = client.submit(&serde_json::from_value(job()).unwrap(), &new_key().unwrap()).await {
            jobs.push(new.id);
            taken.set(taken.get() + 1);
        }
        while !jobs.is_empty() && client.order("jobs/cancel", &Cancellation { jobs: jobs.clone() }).await.is_err() {}
    }
}
