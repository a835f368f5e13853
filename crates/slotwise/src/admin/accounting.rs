//! `slotwise accounting`: the record of every ended attempt and audited change.

use serde::Deserialize;
use slotwise_client::with_client;

use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// The `number` of the last record that you have
    #[arg(long, default_value_t = 0, value_name = "NUMBER")]
    after: u64,
}

#[derive(Deserialize)]
struct Numbered {
    number: u64,
}

pub fn run(Args { mut after }: Args) -> anyhow::Result<()> {
    with_client(async |client| {
        loop {
            let page = String::from_utf8(client.accounting(after).await?)?;
            let Some(last) = page.lines().last() else { return Ok(()) };
            after = serde_json::from_str::<Numbered>(last)?.number;
            terminal::print(&page)?;
        }
    })
}
