use crate::folder::Folder;

const EXPORT: &str = "\
JobID|User|Account|Submit|Start|Elapsed|Timelimit|AllocTRES|JobName
1|ana|vision|2026-03-01T00:00:00|2026-03-01T00:00:00|01:00:20|01:00:00|gres/gpu=4,node=1|=1+1
2|CORP\\ben|speech|2026-03-01T00:10:00|2026-03-01T00:30:00|02:00:00|UNLIMITED|gres/gpu=6,node=2|train
2|CORP\\ben|speech|2026-03-01T03:00:00|2026-03-01T03:00:00|01:00:00|UNLIMITED|gres/gpu=4,node=2|train
3|ana|vision|2026-03-01T00:20:00|2026-03-01T00:20:00|00:05:00|10:00|cpu=4,node=1|unpack
4|ana|vision|2026-03-01T00:30:00|None|00:00:00|10:00||later
";

#[test]
fn an_export_becomes_a_trace_and_every_change_is_counted() {
    let folder = Folder::with(&[("sacct.txt", EXPORT)]);
    let summary = folder.json("import sacct.txt --out replay --budgets");
    assert_eq!(
        folder.read("replay/jobs.csv"),
        "id,submit,gpus,duration,time_limit,min_runtime,priority,budget,user,name\n\
         1,0,4,3600,3600,,5,vision,ana,'=1+1\n\
         2,600,8,7200,,,5,speech,CORP_ben,train\n\
         2-2,10800,4,3600,,,5,speech,CORP_ben,train\n"
    );
    assert_eq!(summary["changes"], serde_json::json!({ "never_ran": 1, "no_gpus": 1, "rounded_up": 1 }));
    assert_eq!((&summary["nodes"], &summary["wait_p90_s"]), (&3.into(), &1200.0.into()));
    assert!(folder.read("replay/workload.toml").contains("name = \"speech\"\nshare = 20\n"));
}

#[test]
fn nothing_is_overwritten_unasked() {
    let folder = Folder::with(&[("sacct.txt", EXPORT), ("workload.toml", "mine")]);
    folder.assert_refuses("import sacct.txt", "workload.toml exists");
    assert_eq!(folder.read("workload.toml"), "mine");
    assert_eq!(folder.json("import sacct.txt --force --nodes 1")["changes"]["too_large"], 1);
}

#[test]
fn the_export_is_not_overwritten_even_by_force() {
    let folder = Folder::with(&[("jobs.csv", EXPORT)]);
    folder.assert_refuses("import jobs.csv --force", "jobs.csv is the export");
    assert_eq!(folder.read("jobs.csv"), EXPORT);
}

#[test]
fn a_cluster_that_does_not_track_gpus_is_told_the_cure() {
    let folder = Folder::with(&[("sacct.txt", &EXPORT.replace("gres/gpu", "cpu"))]);
    folder.assert_refuses("import sacct.txt", "--assume-gpus");
    assert_eq!(folder.json("import sacct.txt --assume-gpus 8")["jobs"], 4);
}

#[test]
fn what_is_imported_can_be_simulated() {
    let folder = Folder::with(&[("sacct.txt", &EXPORT.replace("train", &"訓練".repeat(100)))]);
    for choices in ["", " --budgets", " --budgets --min-runtime 30m"] {
        folder.run(&format!("import sacct.txt --force{choices}"));
        folder.run("simulate workload.toml --schedule schedule.csv");
        assert!(
            folder.read("schedule.csv").contains("\n1,1,0,0 1 2 3,0,3600,finished\n"),
            "{}",
            folder.read("schedule.csv")
        );
    }
}

#[test]
fn so_can_an_export_of_a_few_seconds() {
    let export = "JobID|Submit|Start|Elapsed|AllocTRES\n1.0|2026-03-01T00:00:00|2026-03-01T00:00:00|00:48|gres/gpu=1\n";
    let folder = Folder::with(&[("sacct.txt", export)]);
    folder.run("import sacct.txt");
    assert!(folder.run("simulate workload.toml --compare").0.contains("100"));
}
