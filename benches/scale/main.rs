//! Three durable replicas, with TLS on every link, under a swarm of nodes with simulated GPUs and simulated processes.
//!
//!     cargo bench -p slotwise --bench scale [-- PART…]
//!
//! | Part | What it measures |
//! | --- | --- |
//! | `submissions` | Acknowledged submissions a second, and what a flood of them does to another user's job |
//! | `greed` | What one user who submits and cancels all that they can does to another's job, and to memory |
//! | `fleet`, or `fleet=NODES` | Joining, filling, memory, a start, a failover and a node's death, at 1,250 and 12,500 nodes |
//! | `slow-disk`, only if named | Elections and starts while a large state is written to throttled disks |
//! | `million`, or `million=JOBS` | Memory and disk while a million jobs pass through |
//!
//! It fails if a node is lost or a job touched. How fast is fast enough is for the reader to say.

mod fleet;
mod flood;
mod greed;
mod million;
#[path = "../../tests/e2e/plane.rs"]
mod plane;
mod rig;
mod slow_disk;
mod submissions;
mod swarm;
#[path = "../../tests/e2e/user.rs"]
mod user;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use user::block_on;

fn main() {
    slotwise_certificates::install_provider();
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let mut parts: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if parts.first().is_some_and(|first| first == swarm::ARGUMENT) {
        return block_on(swarm::serve(&parts[1..]));
    } else if parts.is_empty() {
        parts.extend(["submissions", "greed", "fleet", "million"].map(String::from));
    }
    for part in parts {
        let (name, size) =
            part.split_once('=').map_or((&*part, None), |(name, size)| (name, Some(size.parse().unwrap())));
        match (name, size) {
            ("submissions", None) => block_on(submissions::run()),
            ("greed", None) => block_on(greed::run()),
            ("slow-disk", None) => block_on(slow_disk::run()),
            ("fleet", _) => fleet::print(
                &size
                    .map_or(vec![1_250, 12_500], |nodes| vec![nodes])
                    .into_iter()
                    .map(|nodes| block_on(fleet::run(nodes)))
                    .collect::<Vec<_>>(),
            ),
            ("million", _) => block_on(million::run(size.unwrap_or(1_000_000))),
            _ => panic!("{part} is none of submissions, greed, slow-disk, fleet and million"),
        }
    }
}
