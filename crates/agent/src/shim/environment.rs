//! The variables that an attempt is given.

use std::{collections::BTreeMap, path::Path};

use slotwise_model::{JobAccess, Program, Runs};

use crate::{attempts::folder::Intent, shim::processes::MARKER, unix_user::UnixUser};

/// A step's task has these from its own node, whatever its caller has.
pub(crate) const NODE_VARIABLES: [&str; 12] = [
    "SLOTWISE_JOB_ID",
    "SLOTWISE_ATTEMPT",
    "SLOTWISE_USER",
    "SLOTWISE_TRACE_ID",
    "SLOTWISE_NODE",
    "SLOTWISE_NODE_RANK",
    "SLOTWISE_NODES",
    "SLOTWISE_GPU_UUIDS",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    JobAccess::FOLDER_VARIABLE,
    MARKER,
];
/// It has these unless its caller has others.
pub(crate) const STEP_DEFAULTS: [&str; 3] = ["MASTER_ADDR", "MASTER_PORT", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"];
/// Each has an entry for each of the job's GPUs on the node.
pub(crate) const GPU_LISTS: [&str; 2] = ["CUDA_VISIBLE_DEVICES", "SLOTWISE_GPU_UUIDS"];
const TASK_VARIABLES: [&str; 2] = ["SLOTWISE_ARRAY_ID", "SLOTWISE_ARRAY_INDEX"];

/// What the attempt is told about itself. An operator's scripts are told the same.
pub(crate) fn facts(intent: &Intent) -> Vec<(&'static str, String)> {
    let Intent { attempt, node, launch, gpus, .. } = intent;
    let indexes: Vec<_> = gpus.iter().map(|gpu| gpu.cuda_index.to_string()).collect();
    let mut facts = vec![
        ("SLOTWISE_JOB_ID", attempt.job.to_string()),
        ("SLOTWISE_ATTEMPT", attempt.number.to_string()),
        ("SLOTWISE_USER", launch.owner.to_string()),
        ("SLOTWISE_JOB_BUDGET", launch.budget.as_ref().map(ToString::to_string).unwrap_or_default()),
        ("SLOTWISE_JOB_WORKDIR", launch.program.folder.clone()),
        ("SLOTWISE_TRACE_ID", launch.trace.to_string()),
        ("SLOTWISE_NODE", node.to_string()),
        ("SLOTWISE_NODE_RANK", launch.rank.to_string()),
        ("SLOTWISE_NODES", launch.ranks.to_string()),
        ("SLOTWISE_GPU_UUIDS", Vec::from_iter(gpus.iter().map(|gpu| gpu.uuid.as_str())).join(",")),
        ("CUDA_VISIBLE_DEVICES", indexes.join(",")),
        ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into()),
    ];
    if let Some(task) = launch.task {
        facts.extend(TASK_VARIABLES.into_iter().zip([task.array.to_string(), task.index.to_string()]));
    }
    facts
}

pub(crate) fn environment(intent: &Intent, user: &UnixUser, job_folder: &Path) -> BTreeMap<String, String> {
    let (launch, gpus) = (&intent.launch, &intent.gpus);
    // A service, or a job sent through the API, may name no environment at all.
    let inherited = ["PATH", "LANG"].into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?)));
    let defaults = inherited.chain(user.home.as_ref().map(|home| ("HOME", home.display().to_string()))).chain([
        ("USER", launch.owner.to_string()),
        // Output goes to a file, which Python would write only every few thousand characters.
        ("PYTHONUNBUFFERED", "1".into()),
        ("PET_NPROC_PER_NODE", gpus.len().max(1).to_string()),
        // Or torchrun kills its workers after 30 s, whatever the grace.
        ("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", launch.grace.as_secs_f64().ceil().to_string()),
    ]);
    let mut fixed = facts(intent);
    fixed.extend([
        ("PWD", launch.program.folder.clone()),
        ("MASTER_ADDR", launch.master_address.clone()),
        ("MASTER_PORT", launch.master_port().to_string()),
        (JobAccess::FOLDER_VARIABLE, job_folder.display().to_string()),
    ]);
    // A launcher that runs on only some of the nodes would wait for the others.
    if launch.program.runs == Runs::OnEveryNode || launch.ranks == 1 {
        fixed.extend([
            ("PET_MASTER_ADDR", launch.master_address.clone()),
            ("PET_MASTER_PORT", launch.master_port().to_string()),
            ("PET_NNODES", launch.ranks.to_string()),
            ("PET_NODE_RANK", launch.rank.to_string()),
            ("NODE_RANK", launch.rank.to_string()),
        ]);
    }
    if intent.confinement.hides_gpus() {
        fixed.extend(gpus_from_zero(intent));
    }
    if let Some(serving) = &launch.serving {
        fixed.extend([("PORT", launch.port.to_string()), ("SLOTWISE_SERVICE", serving.service.to_string())]);
    }
    let owned = |(name, value): (&str, String)| (name.to_string(), value);
    // A job that a task submits is not that task.
    let is_passed_on = |name: &str| {
        !TASK_VARIABLES.contains(&name) && (name != Program::SCRIPT_VARIABLE || launch.program.script.is_none())
    };
    let submitted = launch.environment.0.clone().into_iter().filter(|(name, _)| is_passed_on(name));
    defaults.map(owned).chain(submitted).chain(fixed.into_iter().map(owned)).collect()
}

/// Where only its own GPUs can be seen, CUDA numbers them from 0.
pub(crate) fn gpus_from_zero(Intent { gpus, .. }: &Intent) -> Option<(&'static str, String)> {
    let rank_of = |own| gpus.iter().filter(|gpu| gpu.cuda_index < own).count().to_string();
    let ranks = Vec::from_iter(gpus.iter().map(|gpu| rank_of(gpu.cuda_index)));
    gpus.iter().any(|gpu| gpu.minor.is_some()).then(|| ("CUDA_VISIBLE_DEVICES", ranks.join(",")))
}
