//! What an attempt's processes use of their node.

use std::{sync::Arc, time::Duration};

use slotwise_model::{Consumption, Memory, Span};
use tokio::time::sleep;

use crate::{
    attempts::folder::{AttemptFolder, Intent, Meter},
    shim::{
        container,
        processes::{Process, living, trees},
    },
};

/// A look reads all of `/proc`, so looks thin out from the first to the second.
const INTERVALS: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(10));

pub(crate) async fn keep_sampling(intent: Arc<Intent>, folder: AttemptFolder) {
    let (mut interval, mut init) = (INTERVALS.0, None);
    loop {
        sleep(interval).await;
        interval = (2 * interval).min(INTERVALS.1);
        // A container's processes are Docker's children, not the shim's.
        if intent.launch.program.image.is_some() && init.is_none() {
            let pid = container::inspect(&intent.name, "Pid").await.unwrap_or_default();
            init = pid.trim().parse().ok().filter(|&pid: &i32| pid > 0);
        }
        let own = std::process::id() as i32;
        note(&folder, trees(living(), |process| process.pid == own || Some(process.pid) == init));
    }
}

/// Once every process has been reaped, the shim has all their CPU time.
pub(crate) fn finish(folder: &AttemptFolder) {
    note(folder, Process::read(std::process::id() as i32).into_iter().collect());
}

fn note(folder: &AttemptFolder, processes: Vec<Process>) {
    let others = || processes.iter().filter(|process| process.pid != std::process::id() as i32);
    let ticks =
        others().map(|process| process.cpu_ticks).chain(processes.iter().map(|process| process.children_cpu_ticks));
    let cpu_time = Span::from_secs_f64(ticks.sum::<u64>() as f64 / rustix::param::clock_ticks_per_second() as f64);
    let bytes = others().map(|process| process.resident_pages).sum::<u64>() * rustix::param::page_size() as u64;
    let before = folder.reading(Meter::Processes);
    let (cpu_time, peak_memory) =
        (cpu_time.max(before.cpu_time), Memory(bytes.div_ceil(1 << 20)).max(before.peak_memory));
    if (cpu_time, peak_memory) != (before.cpu_time, before.peak_memory) {
        folder.note_reading(Meter::Processes, Consumption { cpu_time, peak_memory, ..before });
    }
}
