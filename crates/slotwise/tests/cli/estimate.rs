use crate::folder::Folder;

const FLAGS: &str = "estimate --method sft --adapter lora --model Llama-3-70B --tokens 300M";
const JOB_FILE: &str =
    "gpus = 8\ngpu_type = 'H100'\n[work]\nmethod = 'SFT'\nadapter = 'lora'\nmodel = 'Llama-3-70B'\ntokens = 3e8\n";
const JOBS: &str = "Method;Adapter;Model;Tokens;GPUs;GPU type\nsft;lora;Llama-3-70B;300.000.000;8;H100\n";

#[test]
fn flags_a_job_file_and_a_table_describe_the_same_job() {
    let folder = Folder::with(&[("job.toml", JOB_FILE), ("jobs.csv", JOBS)]);
    let by_flags = folder.json(&format!("{FLAGS} --gpus 8 --gpu-type H100"));
    assert_eq!([folder.json("estimate job.toml"), folder.json("estimate jobs.csv")], [by_flags.clone(), by_flags]);
}

#[test]
fn gpus_are_compared_and_a_model_that_cannot_fit_is_warned_of() {
    let (table, notes) = Folder::with(&[]).run(&format!("{FLAGS} --gpus 1,8 --gpu-type A100,H200"));
    assert_eq!(table.lines().count(), 5, "{table}");
    assert_eq!(notes.matches("warning").count(), 1, "{notes}");
    assert!(notes.contains("on 1 × A100 the model needs at least 140 GB") && notes.contains("rests on"), "{notes}");
}

#[test]
fn each_job_gets_a_row_from_its_own_history() {
    let runs = "ana,eval,60,COMPLETED\nana,train,7200,succeeded\nana,train,5,cancelled\n".repeat(9);
    let history = format!("user,name,runtime_s,state\n{runs}");
    let folder = Folder::with(&[("h.csv", &history), ("j.csv", "name,user\ntrain,ana\neval,ana\n")]);
    let (rows, _) = folder.run("estimate --history h.csv j.csv");
    assert_eq!(rows, "p50_s,p90_s\n7200,7200\n60,60\n");
    assert_eq!(folder.json("estimate --history h.csv --backtest")["by_run"]["runs"], 18);
}

#[test]
fn nonsense_is_refused_where_it_was_written() {
    let folder =
        Folder::with(&[("job.toml", &JOB_FILE.replace("3e8", "-1")), ("jobs.csv", &JOBS.replace("sft", "ppo"))]);
    folder.assert_refuses("estimate job.toml", "job.toml, line 7, work.tokens: -1 is not between 1 and");
    folder.assert_refuses("estimate jobs.csv", "jobs.csv, line 2, method: \"ppo\" is not known: choose from sft, cpt");
    folder.assert_refuses("estimate --method sft --seq-len -4", "--seq-len: -4 is not between");
    folder.assert_refuses("estimate jobs.csv --method sft", "cannot be used with");
    folder.assert_refuses("estimate", "describe a job");
}
