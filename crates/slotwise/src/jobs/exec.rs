//! `slotwise exec` and `signal`: reaching into a job that runs.

use std::io::IsTerminal;

use anyhow::{anyhow, ensure};
use rustix::process::Signal;
use slotwise_client::{Client, Config, block_on, own_job};
use slotwise_model::{JobId, Span};
use slotwise_steps::{
    Allocation, Console, Event, Recipient, Signals, Step, TaskEnd, TaskInput, TaskSpec, Tasks, signal_named,
    terminal_size,
};

use crate::terminal::safe;

#[derive(clap::Args)]
pub struct Args {
    pub id: JobId,
    /// The node of a gang, from 0
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub rank: u32,
    /// Run it once on every node, with each line after its rank
    #[arg(long, conflicts_with_all = ["rank", "pty"])]
    pub all: bool,
    /// Give it a terminal. With no command, it is your shell
    #[arg(long, short = 't')]
    pub pty: bool,
    #[arg(required_unless_present = "pty", trailing_var_arg = true)]
    pub command: Vec<String>,
}

/// A job reaches itself with no replica.
pub async fn allocation(id: JobId) -> anyhow::Result<Allocation> {
    Ok(Allocation::new(match own_job().filter(|own| own.job == id && !own.nodes.is_empty()) {
        Some(own) => own,
        None => Client::new(Config::find()?)?.access(id).await?,
    })?)
}

pub fn run(Args { id, rank, all, pty, mut command }: Args) -> anyhow::Result<()> {
    if command.is_empty() {
        command = ["sh", "-c", r#"exec "$(command -v "$SHELL" || echo sh)""#].map(Into::into).into();
    }
    let code = block_on(async {
        let allocation = allocation(id).await?;
        let nodes = allocation.access.nodes.len() as u32;
        ensure!(rank < nodes, "--rank: job {id} has ranks 0 to {}", nodes - 1);
        let on = |(id, rank)| {
            let tasks = vec![TaskSpec { id, input: TaskInput::Caller, ..TaskSpec::default() }];
            let variables =
                std::env::var("TERM").ok().filter(|_| pty).map(|term| ("TERM".into(), term)).into_iter().collect();
            (
                rank,
                Tasks {
                    command: command.clone(),
                    inherit: true,
                    variables,
                    tasks,
                    terminal: pty.then(terminal_size),
                    ..Tasks::default()
                },
            )
        };
        let nodes = (0..).zip(if all { 0..nodes } else { rank..rank + 1 }).map(on).collect();
        let step = Step {
            number: None,
            container: None,
            nodes,
            time_limit: Span::FOREVER,
            kill_on_failure: false,
            wait_for_rest: Span::FOREVER,
        };
        let (mut console, end_of_line) = (Console::standard(), if std::io::stderr().is_terminal() { "\r" } else { "" });
        console.label_width = all.then_some(0);
        let tell = |event: Event| match event {
            Event::Lost { node, why } => eprintln!("error: on {node}: {}{end_of_line}", safe(why)),
            Event::Ended { node, end: TaskEnd::NotStarted { reason, .. }, .. } => {
                eprintln!("error: on {node}: {}{end_of_line}", safe(reason))
            }
            Event::Ended { .. } | Event::TimeLimit => {}
        };
        let outcome = step.run(&allocation, console, &mut Signals::listen()?, tell).await?;
        if outcome.job_may_be_stopping {
            eprintln!("job {id} is ending: see `slotwise show {id}`");
        }
        Ok(outcome.ends.iter().map(TaskEnd::code).chain(outcome.is_incomplete.then_some(1)).max().unwrap_or(0))
    })?;
    std::process::exit(code)
}

#[derive(clap::Args)]
pub struct SignalArgs {
    id: JobId,
    /// Like USR1
    #[arg(value_parser = signal_named)]
    signal: Signal,
    /// Signal its steps, in place of its command
    #[arg(long)]
    steps: bool,
}

pub fn signal(SignalArgs { id, signal, steps }: SignalArgs) -> anyhow::Result<()> {
    let (to, what) = if steps { (Recipient::Steps, "step") } else { (Recipient::Command, "command") };
    block_on(async {
        let was_sent = allocation(id).await?.signal(signal.as_raw(), to).await?;
        was_sent.then_some(()).ok_or_else(|| anyhow!("job {id} has no {what} to signal: see --steps"))
    })
}
