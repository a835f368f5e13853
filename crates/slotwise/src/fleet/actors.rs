//! `slotwise doctor --actors`: each replica's supervision tree.

use std::collections::BTreeMap;

use futures::future::join_all;
use slotwise_api::Actor;
use slotwise_client::Client;

use crate::terminal::{Format, Table, safe};

pub async fn print(client: &Client, format: Format) -> anyhow::Result<()> {
    let addresses = &client.replicas();
    let answers =
        join_all(addresses.iter().map(|address| client.ask_replica::<Vec<Actor>>(address, "v1/actors"))).await;
    let mut trees = BTreeMap::new();
    for (address, answer) in addresses.iter().zip(answers) {
        match answer {
            Ok(actors) => drop(trees.insert(address, actors)),
            Err(error) => eprintln!("warning: {address} does not answer: {}", safe(&error.root_cause().to_string())),
        }
    }
    anyhow::ensure!(!trees.is_empty(), "no replica answers: see `slotwise doctor`");
    format.print(&trees, || {
        let mut table = Table::new(&["ACTOR", "RESTARTS"]);
        for (address, actors) in &trees {
            table.row(&[address, &""]);
            for Actor { path, restarts } in actors {
                table.row(&[&("  ".repeat(path.len()) + path.last().map_or("", String::as_str)), restarts]);
            }
        }
        table
    })
}
