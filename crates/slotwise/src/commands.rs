//! The list of subcommands. Each is in the folder of its readers, with its arguments.

use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand};
use slotwise_model::{ClusterName, JobId, Span};

use crate::{
    admin::{accounting, agent, audit, authority, backup, init, join, login, replica, server, token, user},
    fleet::{
        apply, budgets, dashboard, doctor, gateway, maintenance, nodes, rollout, selection::Selection, services,
        status, usage,
    },
    jobs::{
        array_logs, attach, change, checkpoint, events, exec, explain, list, logs, run, show, slurm, submit, tunnels,
        wait,
    },
    offline::{estimate, forecast, import, plan, simulate},
    terminal::{self, Format},
    trials::{chaos, demo, dev, replay},
};

// To build the arguments of every subcommand would be much of a quick command's work.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Watch a day of a small cluster, with its leader killed midway. It needs no GPU
    Demo,
    /// Run a control plane with simulated GPUs on this machine
    Dev(dev::Args),

    /// Get a token: as your Unix user on a login node, or by single sign-on
    Login(login::Args),
    /// Show whom your token speaks for
    Whoami(Format),
    /// Queue a command or a Slurm batch script, and print its id
    Submit(Box<submit::SubmitArgs>),
    /// Queue a job, show its output, and exit with its code
    Run(Box<run::Args>),
    /// Come back to the terminal of a job that has one
    Attach { id: JobId },
    /// Run a command inside a running job, and exit with its code
    Exec(exec::Args),
    /// Reach a port of a running job, such as Jupyter's
    PortForward(tunnels::ForwardArgs),
    /// A ProxyCommand with which ssh, scp and editors land inside a running job
    SshProxy(tunnels::SshArgs),
    /// Send a signal to a running job
    Signal(exec::SignalArgs),
    /// From inside a job: say that it has saved a checkpoint
    Checkpoint(checkpoint::Args),
    /// Wait for jobs to end; succeed if they all did
    Wait(change::Ids),
    /// Stop jobs, or take them out of the queue
    Cancel(change::CancelArgs),
    /// Change a job's limit, contract, size or budget
    Update(Box<change::UpdateArgs>),
    /// Queue an ended job again, with those that waited for it, and print the id to wait for
    Retry(change::RetryArgs),
    /// Stop a running job, and queue it again
    Requeue(change::RequeueArgs),
    /// Keep waiting jobs from starting
    Hold(change::HoldArgs),
    /// Let held jobs start
    Release(change::Ids),
    /// Change jobs' priority
    #[command(alias = "reprioritize")]
    Prioritize(change::PrioritizeArgs),
    /// Say why a job waits or was stopped, when it should start, and what would start it sooner
    Explain(explain::Args),
    /// Follow what happens to jobs and nodes
    Events(events::Args),
    /// Print a job's output
    Logs(logs::Args),
    /// Describe a job, its attempts, and why it waits or ended
    Show(show::Args),
    /// List jobs that are pending or running
    Jobs(list::Args),
    /// Estimate how long jobs will run
    Estimate(Box<estimate::Args>),
    /// Use Slurm's commands
    #[command(subcommand)]
    Slurm(slurm::Command),
    /// Print a script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
    /// Write a manual page for each command
    Manual { folder: PathBuf },

    /// Set the policy, budgets and services from a file
    Apply(apply::Args),
    /// Remove a service, a budget or a node
    #[command(subcommand)]
    Delete(apply::Delete),
    /// List who changed what
    Audit(audit::Args),
    /// Print every ended attempt and audited change, as JSON lines
    Accounting(accounting::Args),
    /// List services, with their replicas and demand
    Services(Format),
    /// Follow, promote or undo the rollout of a service
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Serve every service at one address, with Traefik
    Gateway(gateway::Args),
    /// Tell a service its demand: now, in the past, or to come
    Demand(services::DemandArgs),
    /// Forecast the next day of demand from its history
    Forecast(forecast::Args),
    /// Show the tree of budgets, and how each stands
    Budgets(budgets::Args),
    /// Change a budget
    #[command(subcommand)]
    Budget(budgets::BudgetCommand),
    /// Report GPU time by budget, user, cluster and period
    Usage(usage::Args),
    /// Let one job be protected for longer than the policy allows
    Protect(change::ProtectArgs),

    /// Print a link that opens the dashboard, signed in
    Dashboard,
    /// Show the leader, the replicas and the totals
    Status(Format),
    /// Check the control plane, and say what to do about each problem
    Doctor(doctor::Args),
    /// List nodes
    Nodes(Format),
    /// Give nodes no new work, and empty them as contracts run out
    Drain(nodes::DrainArgs),
    /// Put drained nodes, and their quarantined GPUs, back in service
    Undrain(Selection),
    /// Start no more jobs in a cluster. Running jobs go on, and services go on scaling
    Pause(maintenance::PauseArgs),
    /// Let a paused cluster start jobs again
    Resume { cluster: ClusterName },
    /// Schedule windows in which nodes are empty
    #[command(subcommand)]
    Maintenance(maintenance::Command),
    /// Raise a fault on a simulated GPU
    Inject(nodes::InjectArgs),
    /// Let nodes join, mark login nodes, revoke or give up a node
    #[command(subcommand)]
    Node(nodes::NodeCommand),
    /// Manage tokens
    #[command(subcommand)]
    Token(token::Command),
    /// List users, or shut one out
    #[command(subcommand)]
    User(user::Command),
    /// Show or replace the certificate authority
    #[command(subcommand)]
    Authority(authority::Command),
    /// Choose the leader, or remove a replica
    #[command(subcommand)]
    Replica(replica::Command),
    /// Save the control plane's state to a file
    Backup(backup::BackupArgs),
    /// Begin again from a backup, when most replicas have lost their disks
    Restore(backup::RestoreArgs),
    /// Break a disposable control plane, or exercise a live one, and check the promises
    #[command(subcommand)]
    Chaos(chaos::Command),
    /// Found a control plane and its certificate authority, once
    Init(init::Args),
    /// Make this machine a node, with the join token on standard input
    Join(join::Args),
    /// Run a replica of the control plane
    Server(Box<server::Args>),
    /// Run a node's agent
    Agent(Box<agent::Args>),
    #[command(hide = true)]
    Shim,
    #[command(hide = true)]
    Runner { grace: Span },
    #[command(hide = true)]
    ContainerInit {
        #[arg(long)]
        folder: Option<PathBuf>,
        #[arg(last = true)]
        command: Vec<String>,
    },

    /// Lay a problem file's jobs and services over its horizon
    Plan(plan::Args),
    /// Replay a workload through the scheduler on a virtual clock
    Simulate(simulate::Args),
    /// Turn Slurm's accounting into a workload to simulate
    Import(import::Args),
    /// Submit a trace to a live control plane as sleeping processes
    Replay(replay::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Demo => demo::run(),
            Self::Dev(args) => dev::run(args),
            Self::Login(args) => login::run(args),
            Self::Whoami(format) => token::whoami(format),
            Self::Submit(args) => submit::run(*args),
            Self::Run(args) => run::run(*args),
            Self::Wait(args) => wait::run(args),
            Self::Attach { id } => attach::run(id),
            Self::Exec(args) => exec::run(args),
            Self::PortForward(args) => tunnels::forward(args),
            Self::SshProxy(args) => tunnels::ssh_proxy(args),
            Self::Update(args) => change::update(*args),
            Self::Retry(args) => change::retry(args),
            Self::Signal(args) => exec::signal(args),
            Self::Checkpoint(args) => checkpoint::run(args),
            Self::Requeue(args) => change::requeue(args),
            Self::Slurm(command) => slurm::run(command),
            Self::Cancel(args) => change::cancel(args),
            Self::Hold(args) => change::hold(args),
            Self::Release(args) => change::release(args),
            Self::Prioritize(args) => change::prioritize(args),
            Self::Explain(args) => explain::run(args),
            Self::Events(args) => events::run(args),
            Self::Completions { shell } => Ok(terminal::write(|out| {
                clap_complete::generate(shell, &mut Cli::command(), "slotwise", out);
                Ok(())
            })?),
            Self::Manual { folder } => Ok(clap_mangen::generate_to(Cli::command(), folder)?),
            Self::Logs(args) => array_logs::run(args),
            Self::Show(args) => show::run(args),
            Self::Jobs(args) => list::run(args),
            Self::Estimate(args) => estimate::run(*args),
            Self::Apply(args) => apply::run(args),
            Self::Delete(target) => apply::delete(target),
            Self::Audit(args) => audit::run(args),
            Self::Accounting(args) => accounting::run(args),
            Self::User(command) => user::run(command),
            Self::Authority(command) => authority::run(command),
            Self::Services(format) => services::run(format),
            Self::Rollout(command) => rollout::run(command),
            Self::Gateway(args) => gateway::run(args),
            Self::Demand(args) => services::demand(args),
            Self::Forecast(args) => forecast::run(args),
            Self::Budgets(args) => budgets::run(args),
            Self::Budget(command) => budgets::budget(command),
            Self::Usage(args) => usage::run(args),
            Self::Protect(args) => change::protect(args),
            Self::Dashboard => dashboard::run(),
            Self::Status(format) => status::run(format),
            Self::Nodes(format) => nodes::run(format),
            Self::Drain(args) => nodes::drain(args),
            Self::Undrain(nodes) => nodes::undrain(nodes),
            Self::Pause(args) => maintenance::pause(args),
            Self::Resume { cluster } => maintenance::resume(&cluster),
            Self::Maintenance(command) => maintenance::run(command),
            Self::Doctor(args) => doctor::run(args),
            Self::Replica(command) => replica::run(command),
            Self::Backup(args) => backup::backup(args),
            Self::Restore(args) => backup::restore(args),
            Self::Inject(args) => nodes::inject(args),
            Self::Node(command) => nodes::node(command),
            Self::Token(command) => token::run(command),
            Self::Chaos(command) => chaos::run(command),
            Self::Init(args) => init::run(args),
            Self::Join(args) => join::run(args),
            Self::Server(args) => server::run(*args),
            Self::Agent(args) => agent::run(*args),
            Self::Shim => Ok(slotwise_agent::run_shim()?),
            Self::Runner { grace } => Ok(slotwise_agent::run_runner(grace)?),
            Self::ContainerInit { folder, command } => {
                std::process::exit(slotwise_agent::run_init(folder.as_deref(), &command)?)
            }
            Self::Plan(args) => plan::run(args),
            Self::Simulate(args) => simulate::run(args),
            Self::Import(args) => import::run(args),
            Self::Replay(args) => replay::run(args),
        }
    }
}

/// A GPU scheduler and control plane whose failovers never stop a job.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[test]
fn the_manual_has_the_help_of_every_command() {
    fn describe(command: &mut clap::Command, depth: usize, page: &mut String) {
        for one in command.get_subcommands_mut().filter(|one| !one.is_hide_set() && one.get_name() != "help") {
            let (heading, name) = ("#".repeat(depth), one.get_bin_name().expect("it is built").to_owned());
            *page += &format!("\n{heading} {name}\n\n```text\n{}```\n", one.render_help());
            describe(one, depth + 1, page);
        }
    }
    let mut page =
        "# Commands\n\nThis page is generated from the program, and each command prints the same with `--help`.\n"
            .into();
    let mut command = Cli::command().term_width(110);
    command.build();
    describe(&mut command, 2, &mut page);
    expect_test::expect_file![concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/commands.md")].assert_eq(&page);
}
