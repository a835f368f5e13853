//! Whether the timers that make a failover quick hold needless elections on a busy machine, or over slow links.
//!
//!     cargo bench -p slotwise --bench elections

#[path = "../tests/e2e/plane.rs"]
mod plane;
#[path = "../tests/e2e/user.rs"]
mod user;

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use plane::Plane;

const STEADY_FOR: Duration = Duration::from_secs(60);
const LINK_DELAY: Duration = Duration::from_millis(25);

fn main() {
    let (cores, done) = (thread::available_parallelism().unwrap(), AtomicBool::new(false));
    thread::scope(|scope| {
        (0..cores.get()).for_each(|_| {
            drop(scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    std::hint::black_box(())
                }
            }))
        });
        println!("all {cores} cores busy: {}", steady(Plane::start(1, 8)));
        done.store(true, Ordering::Relaxed);
    });
    println!("links delayed by {LINK_DELAY:?} each way: {}", steady(over_slow_links()));
}

/// Runs jobs one after another, and counts the terms that pass.
fn steady(plane: Plane) -> String {
    let term = || plane.json("status")["term"].as_u64().unwrap();
    let (first, began, mut jobs) = (term(), Instant::now(), 0);
    while began.elapsed() < STEADY_FOR {
        plane.run("run -- true");
        jobs += 1;
    }
    format!("{} elections in {STEADY_FOR:?}, while {jobs} jobs ran", term() - first)
}

fn over_slow_links() -> Plane {
    let mut plane = Plane::found();
    plane.replica_flags.clear();
    for n in 1..=3 {
        let (listener, replica) = (TcpListener::bind((plane.ip.as_str(), 0)).unwrap(), format!("{}:74{n}1", plane.ip));
        plane.replica_flags += &format!("--peer replica-{n}={} ", listener.local_addr().unwrap());
        thread::spawn(move || {
            for (near, far) in
                listener.incoming().flatten().filter_map(|near| Some((near, TcpStream::connect(&replica).ok()?)))
            {
                delay(near.try_clone().unwrap(), far.try_clone().unwrap());
                delay(far, near);
            }
        });
    }
    plane.start_replicas();
    plane.add_nodes(1, "--simulated-gpus 8");
    plane
}

fn delay(mut from: TcpStream, mut to: TcpStream) {
    let (sender, in_flight) = mpsc::channel::<(Instant, Vec<u8>)>();
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let _ = sender.send((Instant::now() + LINK_DELAY, buffer[..length].into()));
        }
    });
    thread::spawn(move || {
        let _ = in_flight.iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        });
        to.shutdown(Shutdown::Both)
    });
}
