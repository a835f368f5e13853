//! A state of some hundred megabytes on slow disks. It needs root and the `blkio` controller of cgroup v1.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, Instant},
};

use rustix::fs::{major, minor};
use serde_json::json;
use slotwise_client::{Client, new_key};
use slotwise_model::Token;

use crate::{
    plane::REPLICAS,
    rig::{Rig, percentile_ms, sleeper},
    swarm::CLUSTERS,
};

const BYTES_A_SECOND: u64 = 30 << 20;
const USERS: usize = 5;
const JOBS_A_USER: usize = 700;
const ENVIRONMENT_BYTES: usize = 100_000;
const PROBE_EVERY: Duration = Duration::from_millis(100);

pub async fn run() {
    let mut rig = Rig::start();
    rig.add_swarm(CLUSTERS).await;
    let disk = fs::metadata(&rig.plane.folder).unwrap().dev();
    let cgroups = REPLICAS.map(|name| Path::new("/sys/fs/cgroup/blkio").join(format!("slow-{}", rig.plane.pid(name))));
    for (name, cgroup) in REPLICAS.iter().zip(&cgroups) {
        fs::create_dir(cgroup).unwrap();
        let limit = format!("{}:{} {BYTES_A_SECOND}", major(disk), minor(disk));
        fs::write(cgroup.join("blkio.throttle.write_bps_device"), limit).unwrap();
        fs::write(cgroup.join("cgroup.procs"), rig.plane.pid(name).to_string()).unwrap();
    }
    let (tokens, term, began) = (rig.tokens(USERS).await, rig.status().await.term, Instant::now());
    let load = async {
        for token in tokens {
            let client = Client::new(rig.admin.config_with(Token(token))).unwrap();
            for _ in 0..JOBS_A_USER {
                let (mut job, key) = (sleeper(1, 0), new_key().unwrap());
                (job["held"], job["env"]) = (true.into(), json!({ "BALLAST": key.repeat(ENVIRONMENT_BYTES / 32) }));
                client.submit(&serde_json::from_value(job).unwrap(), &key).await.unwrap();
            }
        }
        began.elapsed().as_secs_f64()
    };
    let (took, waits) = tokio::join!(load, rig.probes(1000, PROBE_EVERY, |_| sleeper(0, 1)));

    rig.assert_unharmed();
    let snapshot = fs::metadata(rig.plane.path("replica-1/snapshot")).unwrap().len() >> 20;
    let ([median, p99], elections) = ([50, 99].map(|it| percentile_ms(&waits, it)), rig.status().await.term - term);
    println!("at {} MiB/s of disk, a snapshot of {snapshot} MiB was built up in {took:.0} s", BYTES_A_SECOND >> 20);
    println!("a job starts meanwhile in {median:.0} ms, p99 {p99:.0} ms; {elections} elections");
    drop(rig);
    cgroups.iter().for_each(|cgroup| fs::remove_dir(cgroup).unwrap());
}
