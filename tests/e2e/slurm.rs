//! Where Slotwise's version of Slurm's commands differs from Slurm's. Where it agrees is in `tests/slurm/cases.txt`.

use serde_json::json;

use crate::{plane::Plane, steps::batch, user::succeeded};

#[test]
fn a_sites_names_become_clusters_budgets_contracts_and_types() {
    let mut plane = Plane::lone(1, 1);
    plane.add_nodes(1, "--simulated-gpus 4 --cluster east --gpu-type a100-sxm4-80gb --feature nvlink");
    let warned = plane.command("sbatch -H -p gpu -A abc@v100 -q dev --wrap true").output().unwrap();
    assert_eq!(String::from_utf8(warned.stderr).unwrap().matches("means nothing here").count(), 3);
    plane.apply(
        r#"budgets = [{ name = "vision", share = 1 }]
        [policy.profiles]
        "partition/gpu" = { clusters = ["east"], gpus = 4 }
        "account/abc@v100" = { budget = "vision" }
        "qos/dev" = { time_limit = "2h", min_runtime = "10m", resumable = true }
        "gpu/big" = { gpu_types = ["a100-sxm4-80gb"] }"#,
    );
    let asked = |flags: &str, fields: &[&str]| {
        let job = plane.job(batch(&plane, &format!("-H {flags}"), "true"));
        json!(Vec::from_iter(fields.iter().map(|&field| job[field].clone())))
    };
    let fields = ["clusters", "gpus", "budget", "time_limit", "resumable"];
    assert_eq!(asked("-p gpu -A abc@v100 -q dev", &fields), json!([["east"], 4, "vision", "2h", true]));
    assert_eq!(asked("-p gpu -G 1 -q dev -t 5 --no-requeue", &fields), json!([["east"], 1, "vision", "5m", false]));
    for flags in ["--gres=gpu:big:2", "--gpus=A100:2"] {
        assert_eq!(
            asked(&format!("-p east -C nvlink {flags}"), &["gpu_types", "features"]),
            json!([["a100-sxm4-80gb"], ["nvlink"]])
        );
    }
    plane.assert_refuses("sbatch -p cpu --wrap true", r#"--partition: "cpu" is not one of [gpu]"#);
    plane.assert_refuses("sbatch -C ib --wrap true", r#""ib" is not one of [nvlink]"#);
    assert_eq!(plane.run("sinfo -h -p gpu -o %N"), "node-2\n");
}

#[test]
fn what_would_wait_for_ever_or_change_the_result_is_refused() {
    let plane = Plane::lone(1, 1);
    plane.assert_refuses("sbatch -d afterok:99 --wrap true", "99");
    plane.assert_refuses("sbatch -N 2 --wrap true", "node");
    plane.assert_refuses("srun --mpi=pmix true", "mpirun");
    plane.assert_refuses("srun --multi-prog tasks", "--multi-prog is not supported");
    plane.assert_refuses("scancel --name=", "No job identification");
}

#[test]
fn a_requeue_keeps_the_output_and_a_job_from_a_job_has_only_its_own_variables() {
    let plane = Plane::lone(1, 2);
    let child = "sbatch -W -o new/folder/child --wrap 'echo ${SLURM_CPUS_PER_TASK-unset} $PET_NPROC_PER_NODE ${SLURM_RESTART_COUNT-unset}'";
    let script = format!(
        "echo attempt; [ $SLURM_RESTART_COUNT ] || {{ scontrol requeue $SLURM_JOB_ID; sleep 100; }} 2>&-\n{child} >&2"
    );
    let id = batch(&plane, "-c 3 -G 2 -e errors", &script);
    plane.reaches(id, "succeeded");
    assert_eq!(
        [plane.read(&format!("out-{id}")), plane.read("new/folder/child")],
        ["attempt\nattempt\n", "unset 1 unset\n"]
    );
    assert_eq!(plane.run(&format!("sacct -nXPD -o State -j {id}")), "REQUEUED\nCOMPLETED\n");
}

#[test]
fn a_script_for_every_node_is_told_how_to_stay_one_and_a_login_shell_finds_srun() {
    let plane = Plane::lone(2, 1);
    plane.write(
        "old.sbatch",
        "#SBATCH -N2 -n2\necho $SLURM_NODEID $PET_NNODES $NODE_RANK ${SLURM_NTASKS-unset} >> ranks",
    );
    let said = plane.command("submit --dry-run old.sbatch").output().unwrap().stderr;
    assert!(String::from_utf8(said).unwrap().contains("--runs on-every-node"));
    plane.run("run --runs on-every-node old.sbatch");
    assert_eq!(
        std::collections::BTreeSet::from_iter(plane.read("ranks").lines()),
        ["0 2 0 unset", "1 2 1 unset"].into()
    );

    plane.write("login.sbatch", "#!/bin/sh -l\ncommand -v srun | sed \"s|$SLOTWISE_JOB_DIR||\"; echo \"$1\"");
    assert!(plane.run("run login.sbatch one").ends_with("/bin/srun\none\n"));
    plane.write("copied", "#!/bin/cat\nas it was");
    assert_eq!(succeeded(plane.command("run --script copied").output().unwrap()), "#!/bin/cat\nas it was");
}

#[test]
fn installing_replaces_no_other_program() {
    let plane = Plane::found();
    (0..2).for_each(|_| drop(plane.run("slurm install bin")));
    let version = std::process::Command::new(plane.path("bin/sinfo")).arg("-V").output().unwrap();
    assert!(succeeded(version).starts_with("slurm 22.05"));
    plane.write("srun", "Slurm's own");
    plane.assert_refuses("slurm install .", "srun is another program");
    assert!(plane.read("srun") == "Slurm's own" && !plane.path("sacct").exists());
}
