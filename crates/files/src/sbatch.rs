//! Slurm's batch scripts: what their `#SBATCH` lines ask for, and what in them cannot be honoured.

mod options;

use std::{collections::BTreeSet, fs::File, io::Read, path::Path};

use self::options::Options;
pub use self::options::Request;
pub(crate) use self::options::slurm_time;
use crate::{FileError, Source, error::quoted};

/// The script travels in this variable, so it is stored once, and only its owner can read it.
pub const SCRIPT_VARIABLE: &str = "SLOTWISE_SCRIPT";
/// Linux takes no more than 128 KiB in one variable.
const SCRIPT_BYTES_MAX: usize = 120 << 10;
const SHELLS: [&str; 5] = ["bash", "sh", "dash", "zsh", "ksh"];
const LAUNCHERS: [&str; 3] = ["srun", "mpirun", "mpiexec"];

/// Slurm's variables that a script gets, each with the shell's words for its value. `SLURM_NTASKS` is left out on
/// purpose: with it set, Lightning expects `srun` to have started its workers.
const VARIABLES: [(&str, &str); 7] = [
    ("SLURM_JOB_ID", "$SLOTWISE_JOB_ID"),
    ("SLURM_JOBID", "$SLOTWISE_JOB_ID"),
    ("SLURM_JOB_NUM_NODES", "$SLOTWISE_NODES"),
    ("SLURM_NNODES", "$SLOTWISE_NODES"),
    ("SLURM_NODEID", "$SLOTWISE_NODE_RANK"),
    ("SLURM_RESTART_COUNT", "$((SLOTWISE_ATTEMPT - 1))"),
    ("SLURMD_NODENAME", "$SLOTWISE_NODE"),
];
const ARRAY_VARIABLES: [(&str, &str); 2] =
    [("SLURM_ARRAY_JOB_ID", "$SLOTWISE_ARRAY_ID"), ("SLURM_ARRAY_TASK_ID", "$SLOTWISE_ARRAY_INDEX")];

#[derive(Debug, Clone)]
pub struct BatchScript {
    pub request: Request,
    /// One for each directive that is not honoured.
    pub warnings: Vec<FileError>,
    shell: Vec<String>,
    source: Source,
}

/// By its extension, or by a directive near its top. Bad bytes do not hide a directive: [`read`] names them.
pub fn is_batch_script(path: &Path) -> bool {
    let mut head = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(SCRIPT_BYTES_MAX as u64).read_to_end(&mut head));
    }
    let (head, ..) = encoding_rs::UTF_8.decode(&head);
    let is_binary = head.contains('\0');
    path.extension().is_some_and(|extension| extension == "sbatch" || extension == "slurm")
        || (!is_binary && head.split(['\n', '\r']).any(|line| line.starts_with("#SBATCH")))
}

pub fn read(path: &Path) -> Result<BatchScript, FileError> {
    parse(Source::read(path, 1)?)
}

pub fn parse(source: Source) -> Result<BatchScript, FileError> {
    if source.text().len() > SCRIPT_BYTES_MAX {
        return Err(source.error("is larger than the limit of 120 KiB: move the bulk into a file that it calls"));
    }
    let (mut options, mut warnings, mut first_command) = (Options::default(), Vec::new(), None);
    for (number, line) in (1..).zip(source.text().lines()) {
        let (at, text) = (|problem: String| source.error(problem).on_line(number), line.trim());
        match (line.strip_prefix("#SBATCH"), first_command) {
            (Some(directive), None) => warnings.extend(options.read(directive).map_err(at)?.into_iter().map(at)),
            (Some(_), Some(first)) => {
                warnings.push(at(format!(
                    "{} is ignored: directives end at the first command, on line {first}",
                    quoted(text)
                )));
            }
            _ if text.get(..7).is_some_and(|start| start.eq_ignore_ascii_case("#SBATCH")) => {
                warnings.push(at(format!("{} is ignored: a directive begins its line, in capitals", quoted(text))));
            }
            _ if text.is_empty() || text.starts_with('#') => {}
            _ => {
                first_command.get_or_insert(number);
                launcher_in(text).map_or(Ok(()), |launcher| Err(at(rewrite_for(launcher))))?;
            }
        }
    }
    first_command.ok_or_else(|| source.error("has no command to run"))?;
    let request = options.finish().map_err(|problem| source.error(problem))?;
    Ok(BatchScript { request, warnings, shell: shell_of(&source)?, source })
}

impl BatchScript {
    /// It takes the script's arguments after it.
    pub fn command(&self) -> Vec<String> {
        let name = self.source.path().to_string_lossy().into();
        self.shell.iter().cloned().chain(["-c".into(), format!("eval \"${SCRIPT_VARIABLE}\""), name]).collect()
    }

    /// For [`SCRIPT_VARIABLE`]. What is added shares the first line, so that the shell's line numbers are the file's.
    pub fn text(&self, is_array: bool) -> String {
        let exports: String = variables(is_array).map(|(name, value)| format!(" {name}=\"{value}\"")).collect();
        format!("unset {SCRIPT_VARIABLE}; export{exports}; {}", self.source.text())
    }

    /// A warning for each of Slurm's variables that it reads, and that neither [`Self::text`] nor `given` sets.
    pub fn unset_variables(&self, is_array: bool, given: impl Fn(&str) -> bool) -> Vec<FileError> {
        let mut known: BTreeSet<_> = variables(is_array).map(|(name, _)| name).collect();
        let lines = (1..).zip(self.source.text().lines()).filter(|(_, line)| !line.trim_start().starts_with('#'));
        let read = lines.flat_map(|(number, line)| {
            let after_dollars = line.split('$').skip(1).map(|rest| rest.trim_start_matches('{'));
            after_dollars.filter_map(move |rest| {
                Some((number, rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()?))
            })
        });
        let unset = read.filter(|&(_, name)| name.starts_with("SLURM") && !given(name) && known.insert(name));
        unset
            .map(|(number, name)| {
                self.source.error(format!("${name} will not be set: see docs/from-slurm.md")).on_line(number)
            })
            .collect()
    }
}

fn variables(is_array: bool) -> impl Iterator<Item = (&'static str, &'static str)> {
    VARIABLES.into_iter().chain(ARRAY_VARIABLES.into_iter().filter(move |_| is_array))
}

fn shell_of(source: &Source) -> Result<Vec<String>, FileError> {
    let Some(line) = source.text().trim_start().lines().next().and_then(|line| line.strip_prefix("#!")) else {
        return Ok(vec!["bash".into()]);
    };
    // The dash of `#!/bin/sh -` ends the options, and would make a file's name of the `-c` that follows.
    let words: Vec<String> =
        line.split_whitespace().filter(|word| !["-", "--"].contains(word)).map(Into::into).collect();
    if words.iter().any(|word| SHELLS.contains(&program_of(word))) {
        return Ok(words);
    }
    let cure = "call this one from a shell script, or give flags and `-- INTERPRETER FILE`";
    Err(source.error(format!("{} is not a shell: {cure}", quoted(line.trim()))).on_line(1))
}

fn program_of(word: &str) -> &str {
    word.rsplit(['/', '=']).next().unwrap_or(word).trim_matches(['"', '\''])
}

/// Anywhere but in a comment or a message, since it is often called through a variable or a wrapper.
fn launcher_in(line: &str) -> Option<&'static str> {
    let commands = line.split(" #").next()?.split([';', '|', '&', '(', ')', '`']);
    let run = commands.filter(|command| !matches!(command.split_whitespace().next(), Some("echo" | "printf")));
    run.flat_map(str::split_whitespace).find_map(|word| LAUNCHERS.into_iter().find(|&name| name == program_of(word)))
}

fn rewrite_for(launcher: &str) -> String {
    format!(
        "it calls {launcher}, but here the script itself runs once on every node. Remove `{launcher}` and its options: \
         `{launcher} torchrun train.py` becomes `torchrun train.py`, and so does `{launcher} python train.py` where \
         that ran once for each GPU. A bare torchrun finds its nodes and its rank by itself"
    )
}
