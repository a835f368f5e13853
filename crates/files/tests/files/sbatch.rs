use std::{fs, path::Path};

use slotwise_files::{
    FileError, Source,
    sbatch::{self, BatchScript, Request},
};
use slotwise_model::Span;

use crate::assert_refused;

fn script(text: &str) -> Result<BatchScript, FileError> {
    sbatch::parse(Source::from_bytes("train.sbatch", text.as_bytes())?)
}

fn asking(options: &str) -> Result<Request, FileError> {
    script(&format!("#!/bin/bash\n#SBATCH {options}\ntrue\n")).map(|script| script.request)
}

#[test]
fn a_line_may_hold_several_options_quotes_and_a_comment_however_it_was_saved() {
    let text = "#!/usr/bin/env bash\n# Trains.\n\n#SBATCH -J 'big run' --nodes 2 -c4 # --mem=1\n\
        #SBATCH --gres=gpu:a100:8 --ntasks-per-node=8\n#SBATCH --mem-per-cpu=512 -o \"logs/%x #%j\" --requeue\n\
        #SBATCH -a 0-9%3 -d afterok:1:2,afterany:3 --signal=B:USR1@120\ntorchrun train.py\n";
    let expected = Request {
        name: Some("big run".into()),
        nodes: Some(2),
        gpus: 8,
        gpu_type: "a100".parse().ok(),
        cpus: "32".parse().ok(),
        cpus_per_task: Some(4),
        memory: "16G".parse().ok(),
        output: Some("logs/%x #%j".into()),
        array: "0-9%3".parse().ok(),
        after: ["1", "2", "any:3"].map(|text| text.parse().unwrap()).into(),
        signal: "USR1@2m".parse().ok(),
        resumable: true,
        ..Request::default()
    };
    for saved in [text.to_string(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        let script = script(&saved).unwrap();
        assert_eq!((&script.request, &script.warnings[..]), (&expected, &[][..]));
        assert!(
            script.command().starts_with(&["/usr/bin/env".into(), "bash".into()]) && script.text(true).ends_with(text)
        );
    }
}

#[test]
fn a_script_that_is_not_utf8_is_refused_and_not_taken_for_a_plain_program() {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("latin-1.sh");
    fs::write(&path, b"# Zo\xeb\n#SBATCH -G 8\ntrue\n").unwrap();
    assert!(sbatch::is_batch_script(&path));
    assert!(sbatch::read(&path).unwrap_err().to_string().contains("line 1: this is not UTF-8"));
    fs::write(&path, b"\x7fELF\0\n#SBATCH\n").unwrap();
    assert!(!sbatch::is_batch_script(&path));
}

#[test]
fn a_dash_after_the_shell_does_not_end_its_options() {
    assert_eq!(script("#!/bin/sh -\ntrue\n").unwrap().command()[..2], ["/bin/sh", "-c"]);
}

#[test]
fn every_form_of_time_reads_as_in_slurm() {
    let forms = [("90", "90m"), ("5:30", "5m30s"), ("2:00:01", "2h1s"), ("1-12", "36h"), ("0-1:30", "90m")];
    for (written, meant) in forms.into_iter().chain([("2-0:0:5", "2d5s"), ("0", "never"), ("UNLIMITED", "never")]) {
        assert_eq!(asking(&format!("--time={written}")).unwrap().time_limit, meant.parse::<Span>().ok(), "{written}");
    }
}

#[test]
fn each_directive_that_is_not_honoured_is_named_with_its_line() {
    let text = "#SBATCH --mail-type END -t 5\n#SBATCH --tmie=5\n  #SBATCH -N 2\necho $SLURM_JOB_ID ${SLURM_NTASKS}\n#SBATCH -G 8";
    let script = script(text).unwrap();
    let warnings = [script.warnings.clone(), script.unset_variables(false, |_| false)].concat();
    let expected = [
        "1: \"--mail-type\" is not",
        "2: \"--tmie=5\" is not",
        "3: \"#SBATCH -N 2\" is ignored",
        "5: \"#SBATCH -G 8\" is ignored",
        "4: $SLURM_NTASKS",
    ];
    assert_eq!(warnings.len(), expected.len(), "{warnings:?}");
    warnings.iter().zip(expected).for_each(|(warning, part)| assert!(warning.to_string().contains(part), "{warning}"));
    assert_eq!(script.request, Request { time_limit: Some(Span::from_mins(5)), ..Request::default() });
}

#[test]
fn a_launcher_is_refused_with_the_rewrite_and_a_mention_of_one_is_not() {
    for line in ["srun python a.py", "cd x && /opt/bin/mpirun -np 8 a", "RUN=\"srun -l\"", "echo $(srun hostname)"] {
        assert_refused(script(&format!("#!/bin/sh\n{line}\n")), "train.sbatch, line 2: it calls");
    }
    assert!(script("# srun a\necho no srun here\npython srun.py # not srun\n").is_ok());
}

#[test]
fn what_cannot_be_read_or_would_start_a_job_too_soon_is_refused() {
    for (options, cause) in [
        ("--time=2h", "line 2: --time: \"2h\" is not a time"),
        ("--nodes", "line 2: --nodes: it needs a value"),
        ("-J my job", "line 2: \"job\" is not an option"),
        ("-J 'open", "line 2: a quote is not closed"),
        ("-N 2 -G 3", "do not divide among 2 nodes"),
        ("--cpus-per-gpu=8", "for no GPU: add --gpus-per-node"),
        ("--mem-per-gpu=8G", "for no GPU: add --gpus-per-node"),
        ("--begin=midnight", "--begin: it cannot be honoured"),
        ("-d singleton", "only afterok, afternotok and afterany"),
        ("-o %t.out", "is not a file's name"),
    ] {
        let error = asking(options).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_refused(script("#!/usr/bin/python3\nprint(1)"), "train.sbatch, line 1: \"/usr/bin/python3\" is not a shell");
}
