//! Run-time estimates on a live control plane.

use slotwise_model::Span;

use crate::{
    plane::Plane,
    user::{HOLD, User, until},
};

fn median(user: &User, id: u64) -> Span {
    user.job(id)["estimate"]["p50"].as_str().unwrap().parse().unwrap()
}

#[test]
fn estimates_learn_from_past_jobs_survive_a_failover_and_stop_nothing() {
    let mut plane = Plane::start(1, 2);
    plane.run("drain node-1 --reason hold");
    let first = plane.submit("--name nightly", HOLD);
    let unlearned = median(&plane, first);
    plane.run("undrain node-1");
    for id in [first].into_iter().chain((0..7).map(|_| plane.submit("--name nightly", HOLD))) {
        plane.release(id, 0);
        plane.run(&format!("wait {id}"));
    }

    plane.run("drain node-1 --reason hold");
    let next = plane.submit("--name nightly", HOLD);
    plane.kill_leader();
    until("the new leader has learned", || median(&plane, next).as_millis() < unlearned.as_millis() / 10);
    let learned = median(&plane, next);
    assert!(plane.json("estimate --live --user root --name nightly").to_string().contains(r#""alike_runs":8"#));

    plane.run("undrain node-1");
    let pid = plane.started(next, 1)[0];
    until("it has outlived its estimate and got another", || median(&plane, next) > learned + learned);
    plane.assert_undisturbed((next, pid));
}

#[test]
fn submit_tells_the_expected_start_and_duration_and_warns_of_a_model_that_cannot_fit() {
    let mut plane = Plane::lone(0, 0);
    plane.add_nodes(1, "--simulated-gpus 2 --gpu-type H100");
    plane.write("job.toml", "command = \"true\"\ngpus = 2\n[work]\nmethod = \"sft\"\nparams_b = 70\ntokens = \"1B\"");
    let output = plane.command("submit --file job.toml").output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.stdout == b"1\n" && said.contains("it should run for about") && said.contains("GB"), "{said}");
    plane.run("wait 1");
    plane.assert_refuses("submit --method sfr -- true", "sft, cpt, dpo");

    plane.hold("--gpus 2 --time-limit 3h");
    until("a submission is told its wait", || {
        String::from_utf8(plane.script("submit --gpus 2", "true").stderr).unwrap().contains("should start in")
    });
}
