//! `scontrol`: describes jobs and nodes, holds and requeues jobs, and drains nodes.

use anyhow::{Context, bail, ensure};
use slotwise_api::{Done, Hold, Job, JobFilter, NewDrain, Node, Release, Requeue, Status};
use slotwise_client::Client;
use slotwise_model::{JobState, NodeName, node_list};

use crate::{
    commands::session::{VERSION, answer_help, connect, print},
    getopt::{Group, HELP, Options, Treatment::*},
    queue::{
        ids::{Selector, find},
        nodes::{self, partitions},
        record::Record,
    },
    request::variables::whole_cpus,
    text::{self, plain},
};

const OPTIONS: [Group; 3] =
    [HELP, Group("oneliner|o", Honoured), Group("all|a clusters|M= details|d quiet|Q verbose|v", Harmless)];
const USAGE: &str = "scontrol show job|node|partition|config|hostnames|hostlist|hostlistsorted [NAME]
       scontrol hold|release|requeue|requeuehold JOB...
       scontrol update NodeName=NODES State=DRAIN|RESUME [Reason=TEXT]
       scontrol ping";
/// The lines of a job's description. Each word is a label, and the field of a record.
const JOB_LINES: [&str; 14] = [
    "JobId=jobid ArrayJobId=array ArrayTaskId=arraytaskid JobName=name",
    "UserId=username Priority=priority Account=account QOS=qos",
    "JobState=state Reason=reason Dependency=dependency",
    "Requeue=requeue Restarts=restartcnt BatchFlag=batchflag ExitCode=exit_code",
    "RunTime=elapsed TimeLimit=limit",
    "SubmitTime=submittime EligibleTime=eligibletime StartTime=starttime EndTime=endtime",
    "Partition=partition ReqNodeList=reqnodes ExcNodeList=excnodes",
    "NodeList=nodelist BatchHost=batchhost",
    "NumNodes=numnodes NumCPUs=numcpus NumTasks=numtasks CPUs/Task=cpus-per-task",
    "TRES=tres MinMemoryNode=minmemory Features=feature TresPerNode=gres",
    "Command=command",
    "WorkDir=workdir Comment=comment",
    "StdErr=stderr",
    "StdOut=stdout",
];

pub async fn run(words: &[String]) -> anyhow::Result<i32> {
    let mut options = Options::default();
    let words = options.read_all(&OPTIONS, words)?;
    answer_help(USAGE, &OPTIONS, &options)?;
    let (verb, rest) = words.split_first().with_context(|| format!("give a command:\n       {USAGE}"))?;
    match &*verb.to_lowercase() {
        "show" => show(rest, if options.has("oneliner") { [" ", "\n"] } else { ["\n   ", "\n\n"] }).await?,
        "ping" => print(format!("Slurmctld(primary) at {} is UP\n", connect()?.get::<Status>("status").await?.leader))?,
        "update" => update(rest).await?,
        verb @ ("hold" | "uhold" | "release" | "requeue" | "requeuehold") => change(&connect()?, verb, rest).await?,
        other => bail!("{other:?} is not supported. These are:\n       {USAGE}"),
    }
    Ok(0)
}

async fn change(client: &Client, verb: &str, ids: &[String]) -> anyhow::Result<()> {
    let ids = Vec::from_iter(ids.iter().map(|id| id.rsplit('=').next().unwrap_or_default().to_string()));
    let selectors = Selector::parse_lists(&ids)?;
    ensure!(!selectors.is_empty(), "give the jobs to {verb}");
    for selector in selectors {
        let jobs = selector.ids(client).await?;
        match verb {
            "hold" | "uhold" => client.order("jobs/hold", &Hold { jobs, note: String::new() }).await?,
            "release" => client.order("jobs/release", &Release { jobs }).await?,
            _ => {
                let jobs = selector.jobs(client).await?;
                ensure!(!jobs.is_empty(), "Invalid job id specified");
                for Job { id, attempt, .. } in
                    jobs.iter().filter(|job| job.state == JobState::Running || jobs.len() == 1)
                {
                    client
                        .order(
                            &format!("jobs/{id}/requeue"),
                            &Requeue { attempt: *attempt, held: verb == "requeuehold" },
                        )
                        .await?;
                }
            }
        }
    }
    Ok(())
}

async fn update(pairs: &[String]) -> anyhow::Result<()> {
    let value = |name| {
        pairs
            .iter()
            .filter_map(|pair| pair.split_once('='))
            .find(|(own, _)| own.eq_ignore_ascii_case(name))
            .map(|it| it.1)
    };
    let cure = "only a node's State can be updated, to DRAIN or RESUME; for a job, see `slotwise update`";
    let ((nodes, state), client) = (value("NodeName").zip(value("State")).context(cure)?, connect()?);
    for node in node_list::expand(nodes)? {
        let (node, reason) = (node.parse::<NodeName>()?, value("Reason").unwrap_or_default().into());
        match &*state.to_lowercase() {
            "drain" => client.order(&format!("nodes/{node}/drain"), &NewDrain { reason, deadline: None }).await?,
            "resume" | "undrain" | "idle" => client.order(&format!("nodes/{node}/undrain"), &Done {}).await?,
            _ => bail!(cure),
        }
    }
    Ok(())
}

/// `breaks` come after a line of a description, and after the whole.
async fn show(words: &[String], breaks: [&str; 2]) -> anyhow::Result<()> {
    let (what, rest) = words.split_first().with_context(|| format!("say what to show:\n       {USAGE}"))?;
    let (what, name) = what.split_once('=').map_or((&**what, rest.join(",")), |(what, name)| (what, name.into()));
    let is = |whole: &str, least| what.len() >= least && whole.starts_with(&what.to_lowercase());
    let described =
        |lines: Vec<String>| Vec::from_iter(lines.iter().map(|line| plain(line))).join(breaks[0]) + breaks[1];
    let text = if is("hostnames", 5) {
        let list =
            if rest.is_empty() { std::env::var("SLURM_JOB_NODELIST").context("host list is empty")? } else { name };
        String::from_iter(node_list::expand(&list)?.iter().map(|name| plain(name) + "\n"))
    } else if is("hostlistsorted", 5) {
        let mut names = node_list::expand(&if name.starts_with('/') { std::fs::read_to_string(&name)? } else { name })?;
        if is("hostlistsorted", 9) {
            node_list::sort(&mut names);
            names.dedup();
        }
        plain(&node_list::compress(&names)) + "\n"
    } else if is("jobs", 1) || is("jobid", 4) {
        let selectors = Selector::parse_lists(&[name])?;
        let records = find(&connect()?, &selectors, JobFilter::default(), &Options::default()).await?;
        ensure!(selectors.is_empty() || !records.is_empty(), "Invalid job id specified");
        records.iter().map(|record| described(describe_job(record))).collect()
    } else if is("nodes", 1) || is("nodename", 5) {
        let (names, mut nodes) = (node_list::expand(&name)?, connect()?.get::<Vec<Node>>("nodes").await?);
        nodes.retain(|node| names.is_empty() || names.contains(&node.name.to_string()));
        ensure!(nodes.len() >= names.len(), "Node {name} not found");
        nodes.iter().map(|node| described(describe_node(node))).collect()
    } else if is("partitions", 1) {
        let all =
            partitions(&connect()?).await?.into_iter().filter(|partition| name.is_empty() || partition.name == name);
        String::from_iter(all.map(|it| {
            let (names, is_default) = (
                Vec::from_iter(it.nodes.iter().map(|node| node.name.as_str())),
                if it.is_default { "YES" } else { "NO" },
            );
            let rest = format!("Default={is_default} MaxTime=UNLIMITED State=UP TotalNodes={}", names.len());
            described(vec![
                format!("PartitionName={}", it.name),
                format!("Nodes={}", node_list::compress(&names)),
                rest,
            ])
        }))
    } else if is("config", 1) {
        // What tools look for. An ended job is listed for at least as long as Slurm's usual age.
        let settings = [
            ("ClusterName", "slotwise"),
            ("MaxArraySize", "100000"),
            ("MinJobAge", "300 sec"),
            ("SLURM_VERSION", VERSION),
        ];
        settings.map(|(name, value)| format!("{name:23} = {value}\n")).concat()
    } else {
        bail!("show {what:?} is not supported. These are:\n       {USAGE}")
    };
    Ok(print(text)?)
}

fn describe_job(record: &Record) -> Vec<String> {
    let pair = |(label, field): (&str, &str)| {
        let value = match field {
            "array" => record.job.array?.to_string(),
            "arraytaskid" | "gres" | "comment" | "batchhost" | "stdout" | "stderr" => record.field(field)?,
            "elapsed" => text::span(record.elapsed(), true),
            "limit" => text::span(record.job.options.time_limit, true),
            _ => record
                .field(field)
                .filter(|it| !it.is_empty())
                .unwrap_or(if field.ends_with("time") { "Unknown" } else { "(null)" }.into()),
        };
        Some(format!("{label}={value}"))
    };
    let line = |line: &str| Vec::from_iter(line.split(' ').filter_map(|word| pair(word.split_once('=')?))).join(" ");
    JOB_LINES.into_iter().map(line).filter(|line| !line.is_empty()).collect()
}

fn describe_node(node: &Node) -> Vec<String> {
    let (field, cpus) = (|name| nodes::field(node, name), whole_cpus(node.cpus));
    let (used, gpus_used) = (cpus.saturating_sub(node.cpus_free as u32), node.gpus - node.gpus_free);
    let lines = [
        format!("NodeName={} NodeAddr={} NodeHostName={0}", node.name, node.address),
        format!("CPUAlloc={used} CPUTot={cpus}"),
        format!("AvailableFeatures={}", field("features")),
        format!("Gres={}", field("gres")),
        format!("RealMemory={} AllocMem={}", field("memory"), field("allocmem")),
        format!("State={} Partitions={}", field("statelong").to_uppercase(), node.cluster),
        format!("CfgTRES=cpu={cpus},mem={}M,gres/gpu={}", node.memory.0, node.gpus),
        format!("AllocTRES=cpu={used},mem={}M,gres/gpu={gpus_used}", field("allocmem")),
    ];
    lines.into_iter().chain(node.drain.as_ref().map(|drain| format!("Reason={}", drain.reason))).collect()
}
