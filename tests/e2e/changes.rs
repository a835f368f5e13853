//! Changing jobs, retrying them, and saying exactly what runs.

use crate::{
    plane::Plane,
    user::{HOLD, until},
};

#[test]
fn one_retry_completes_a_sweep_and_the_jobs_that_waited_for_it() {
    let plane = Plane::lone(1, 4);
    let train = r#"echo >> "runs"; [ $((SLOTWISE_ARRAY_INDEX % 4)) != 0 ] || [ "$SLOTWISE_ATTEMPT" = 2 ]"#;
    let sweep = plane.submit("--array 0-11%3 --held", train);
    let evaluation = plane.submit(&format!("--after {sweep}"), "true");
    let report = plane.submit(&format!("--after {evaluation}"), "true");
    plane.assert_refuses(&format!("retry {sweep}"), "has not ended");
    plane.run(&format!("release {sweep}"));
    plane.reaches(report, "cancelled");
    let too_late = plane.command(&format!("submit --after {sweep} -- true")).output().unwrap();
    assert!(!too_late.status.success() && String::from_utf8(too_late.stderr).unwrap().contains("cannot run"));

    let awaited = plane.run(&format!("retry {sweep} --failed"));
    plane.run(&format!("wait {} {sweep} {evaluation} {report}", awaited.trim()));
    assert_eq!(plane.read("runs").len(), 15);
    plane.assert_refuses(&format!("retry {sweep} --failed"), "nothing of it has failed");
}

#[test]
fn a_waiting_job_and_an_arrays_cap_can_be_changed() {
    let plane = Plane::lone(1, 4);
    let (first, wide) = (plane.hold("--gpus 2"), plane.submit("--gpus 4", "true"));
    plane.assert_refuses(&format!("update {wide} --gpus 9"), "can never fit");
    plane.assert_refuses(&format!("update {} --gpus 1", first.0), "only its time limit, priority and name");
    plane.run(&format!("update {wide} --gpus 2 --time-limit 1h --resumable"));
    assert_eq!(plane.reaches(wide, "succeeded")["time_limit"], "1h");

    let array = plane.submit("--array 1-3%1", HOLD);
    plane.started(array + 1, 1);
    plane.run(&format!("update {array} --array %2"));
    plane.started(array + 2, 1);
    assert_eq!(plane.job(array + 3)["waiting"]["reason"], "array-cap");
}

#[test]
fn a_running_jobs_limit_moves_unless_its_gpus_are_promised() {
    let plane = Plane::lone(1, 2);
    let (longer, shorter) = (plane.hold("--time-limit 8s"), plane.hold("--time-limit 1h"));
    plane.run(&format!("update {} --time-limit 1h", longer.0));
    let wide = plane.submit("--gpus 2", "true");
    until("it has a reservation", || plane.job(wide)["waiting"]["reserved"][0].is_string());
    plane.assert_refuses(&format!("update {} --time-limit 2h", longer.0), &format!("reserved for job {wide}"));
    plane.run(&format!("update {} --time-limit 9s", shorter.0));
    plane.reaches(shorter.0, "timed-out");
    plane.assert_undisturbed(longer);
}

#[test]
fn a_resumable_job_goes_on_after_its_time_limit_as_often_as_it_asked() {
    let plane = Plane::lone(1, 1);
    plane.assert_refuses("submit --continuations 2 -- true", "need --resumable");
    let job = plane.submit("--time-limit 200ms --resumable --continuations 2", "sleep 600");
    assert_eq!(plane.reaches(job, "timed-out")["attempt"], 3);
}

#[test]
fn a_job_file_holds_any_flag_and_the_command_and_flags_override_it() {
    let plane = Plane::lone(2, 2);
    plane.write(
        "job.toml",
        r#"command = ["sh", "-c", "echo $PWD $A $B $CUDA_VISIBLE_DEVICES ${SLOTWISE_CONFIG-none}"]
        gpus = 2
        clean-env = true
        chdir = "/usr"
        time_limit = "1h"
        env = { A = "file", B = 2 }"#,
    );
    assert_eq!(plane.run("run --file job.toml"), "/usr file 2 0,1 none\n");
    assert_eq!(plane.run("run --file job.toml --gpus 1 --env A=flag --chdir /"), "/ flag 2 0 none\n");
    assert_eq!(plane.run("run --file job.toml --nodes 2 -- printenv CUDA_VISIBLE_DEVICES"), "0\n0\n");
    for (mistake, cause) in
        [("gpu = 2", "no such key"), ("\npriority = 11", "from 1 (lowest) to 10"), ("gpus = 1", "has no `command`")]
    {
        plane.write("bad.toml", mistake);
        plane.assert_refuses("submit --file bad.toml", cause);
    }
}

#[test]
fn a_flexible_gang_starts_with_what_fits_and_grows_when_more_comes_free() {
    let plane = Plane::lone(3, 1);
    plane.assert_refuses("submit --nodes 1-3 -- true", "needs --resumable");
    let other = plane.hold("");
    let gang = plane.submit("--nodes 1-8 --resumable --min-runtime 0 --grace 500ms", HOLD);
    plane.started(gang, 2);
    plane.release(other.0, 0);
    plane.started(gang, 5);
    plane.release(gang, 0);
    let attempts = plane.reaches(gang, "succeeded")["attempts"].clone();
    assert_eq!([0, 1].map(|number| attempts[number]["ranks"].as_array().unwrap().len()), [2, 3]);
}
