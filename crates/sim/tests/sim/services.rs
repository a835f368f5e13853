use slotwise_sim::Workload;

use crate::workloads::{add_jobs, add_service, at, cluster, run, service};

fn two_services() -> Workload {
    let mut workload = Workload { measure_from: at("1d"), ..cluster(16, "2d") };
    add_jobs(&mut workload, 1, 160.0, None);
    add_service(&mut workload, service("small", 1, 48, "2m"), 24.0);
    add_service(&mut workload, service("large", 4, 12, "6m"), 24.0);
    workload
}

#[test]
fn two_services_are_served_beside_a_full_queue() {
    let figures = run(&two_services()).figures;
    assert!(figures.demand_served > Some(0.999) && figures.utilization > 0.85, "{figures:?}");
}

/// Run with `--nocapture` for the figures.
#[test]
fn an_unforecast_doubling_at_the_peak_is_caught_up_with() {
    let mut workload = two_services();
    let later = workload.demand.iter_mut().flatten().filter(|(time, _)| *time >= at("36h"));
    later.for_each(|(_, gpus)| *gpus *= 2.0);
    for service in run(&workload).figures.services {
        let (unmet, minutes) = (service.asked_gpu_hours - service.served_gpu_hours, service.longest_shortfall_s / 60.0);
        println!(
            "{}: {unmet:.1} of {:.0} GPU-hours unmet, for {minutes:.0} minutes",
            service.name, service.asked_gpu_hours
        );
        assert!(unmet > 0.0 && unmet < 0.05 * service.asked_gpu_hours && minutes < 120.0);
    }
}
