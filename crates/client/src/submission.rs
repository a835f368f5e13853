//! What a job takes from the process that submits it.

use std::{collections::BTreeMap, env};

use anyhow::{Context, anyhow};
use rustix::{fs::Mode, process::umask};
use slotwise_model::{Environment, JobAccess};

/// With `SLOTWISE_JOB_ID` set, these describe the job that this process is in.
const JOB_PREFIXES: [&str; 10] = [
    "SLOTWISE_JOB_",
    "SLOTWISE_ATTEMPT",
    "SLOTWISE_ARRAY_",
    "SLOTWISE_RESTART_REASON",
    "SLOTWISE_SERVICE",
    "PET_",
    "NODE_RANK",
    "MASTER_ADDR",
    "MASTER_PORT",
    "TORCH_ELASTIC_SHUTDOWN_TIMEOUT",
];

pub fn own_folder() -> anyhow::Result<String> {
    let folder = env::current_dir().context("cannot tell the current folder: has it been removed?")?;
    folder.into_os_string().into_string().map_err(|path| anyhow!("the name of the folder {path:?} is not UTF-8"))
}

pub fn own_variables() -> BTreeMap<String, String> {
    let variables = env::vars_os().filter_map(|(name, value)| {
        let variable = name.to_str().zip(value.to_str()).map(|(name, value)| (name.into(), value.into()));
        if variable.is_none() {
            eprintln!("warning: the job will not have the variable {name:?}, which is not UTF-8");
        }
        variable
    });
    variables.collect()
}

/// This process's, without what it has from being in a job, of Slotwise or of Slurm.
pub fn variables_for_new_job() -> BTreeMap<String, String> {
    let mut variables = own_variables();
    if let Some((folder, path)) = env::var(JobAccess::FOLDER_VARIABLE).ok().zip(variables.get_mut("PATH")) {
        *path = path.replace(&format!("{folder}/bin:"), "");
    }
    let [in_job, in_slurm_job] = ["SLOTWISE_JOB_ID", "SLURM_JOB_ID"].map(|name| variables.contains_key(name));
    variables.retain(|name, _| {
        let is_stale = (in_job && JOB_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
            || (in_slurm_job && name.starts_with("SLURM") && name != "SLURM_CONF");
        !is_stale && name != JobAccess::FOLDER_VARIABLE
    });
    variables.extend([own_umask()]);
    variables
}

/// As the variable that gives it to a job.
pub fn own_umask() -> (String, String) {
    // It can be read only by setting it.
    let mask = umask(Mode::RWXG | Mode::RWXO);
    umask(mask);
    (Environment::UMASK.into(), format!("{:03o}", mask.bits()))
}

/// Of the job that this process is in.
pub fn own_job() -> Option<JobAccess> {
    let folder = std::path::PathBuf::from(env::var_os(JobAccess::FOLDER_VARIABLE)?);
    serde_json::from_slice(&std::fs::read(folder.join(JobAccess::FILE)).ok()?).ok()
}
