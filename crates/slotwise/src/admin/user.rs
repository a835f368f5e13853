//! `slotwise user`: who is known, and who is shut out.

use slotwise_api::{Difference, Disabling, Done, User};
use slotwise_client::with_client;
use slotwise_model::{Memory, UserName};

use crate::{
    fleet::apply::print_differences,
    terminal::{Format, Table, joined, or_dash},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List users, with their groups and their part of the state
    List(Format),
    /// Shut a user out: end their tokens, logins, jobs and services, and print what became of each
    Disable {
        name: UserName,
        /// Why, for the audit trail
        #[arg(long)]
        reason: String,
        /// Give their services to this user [default: delete them]
        #[arg(long, value_name = "USER")]
        services_to: Option<UserName>,
        #[command(flatten)]
        format: Format,
    },
    /// Let a disabled user log in again
    Enable { name: UserName },
}

pub fn run(command: Command) -> anyhow::Result<()> {
    with_client(async |client| match command {
        Command::List(format) => list(&client.get("users").await?, format),
        Command::Disable { name, reason, services_to, format } => {
            let path = format!("users/{name}/disable");
            print_differences(&client.post::<Vec<Difference>>(&path, &Disabling { reason, services_to }).await?, format)
        }
        Command::Enable { name } => client.order(&format!("users/{name}/enable"), &Done {}).await,
    })
}

fn list(users: &Vec<User>, format: Format) -> anyhow::Result<()> {
    format.print(users, || {
        let mut table = Table::new(&["USER", "LOGGED IN", "WAITING", "ENDED", "STATE", "GROUPS", "DISABLED"]);
        for User { name, groups, logged_in_at, disabled, jobs_waiting, jobs_ended, bytes } in users {
            let size = Memory(bytes.div_ceil(1 << 20) as u64);
            table.row(&[
                name,
                &or_dash(logged_in_at),
                jobs_waiting,
                jobs_ended,
                &size,
                &joined(groups),
                &or_dash(disabled),
            ]);
        }
        table
    })
}
