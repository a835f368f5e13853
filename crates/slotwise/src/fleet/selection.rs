//! Choosing nodes for a command: by name, by range, by rack or by GPU type.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use futures::{StreamExt, stream};
use slotwise_api::Node;
use slotwise_client::{Client, with_client};
use slotwise_model::{GpuType, NodeName, RackName, node_list};

use crate::terminal::{joined, safe};

const CALLS_AT_ONCE: usize = 16;

#[derive(clap::Args)]
#[group(required = true)]
pub struct Selection {
    /// Names, or ranges like gpu[001-128]
    nodes: Vec<String>,
    /// Those of this rack
    #[arg(long, value_name = "NAME")]
    rack: Option<RackName>,
    /// Those with this type of GPU
    #[arg(long, value_name = "NAME")]
    gpu_type: Option<GpuType>,
}

/// The nodes that fit all that is given. A name that no node has stops the whole.
pub async fn select(
    client: &Client,
    lists: &[String],
    rack: Option<RackName>,
    gpu_type: Option<GpuType>,
) -> anyhow::Result<BTreeSet<NodeName>> {
    let mut named = BTreeSet::new();
    for list in lists {
        for name in node_list::expand(list)? {
            named.insert(name.parse::<NodeName>()?);
        }
    }
    if named.len() <= 1 && rack.is_none() && gpu_type.is_none() {
        return Ok(named);
    }
    let nodes: Vec<Node> = client.get("nodes").await?;
    let unknown = &named - &nodes.iter().map(|node| node.name.clone()).collect();
    ensure!(unknown.is_empty(), "nothing was done, as `slotwise nodes` lists none of these: {}", joined(unknown));
    let fits = |node: &Node| {
        (named.is_empty() || named.contains(&node.name))
            && (rack.is_none() || node.rack == rack)
            && (gpu_type.is_none() || node.gpu_type == gpu_type)
    };
    let chosen = BTreeSet::from_iter(nodes.into_iter().filter(fits).map(|node| node.name));
    ensure!(!chosen.is_empty(), "no node fits: `slotwise nodes --json` has each one's rack and GPU type");
    Ok(chosen)
}

impl Selection {
    /// A node that is refused does not keep the others from their turns.
    pub fn for_each(self, act: impl AsyncFn(&Client, &NodeName) -> anyhow::Result<()>) -> anyhow::Result<()> {
        with_client(async |client| {
            let nodes = select(&client, &self.nodes, self.rack, self.gpu_type).await?;
            if nodes.len() <= 1 {
                return act(&client, nodes.first().context("name a node")?).await;
            }
            let outcomes = stream::iter(&nodes).map(async |node| act(&client, node).await).buffered(CALLS_AT_ONCE);
            let refusals = Vec::from_iter(outcomes.collect::<Vec<_>>().await.into_iter().filter_map(Result::err));
            refusals.iter().for_each(|refusal| eprintln!("error: {}", safe(&format!("{refusal:#}"))));
            ensure!(
                refusals.is_empty(),
                "{} of {} nodes were refused, and the rest are done",
                refusals.len(),
                nodes.len()
            );
            eprintln!("Done for {} nodes.", nodes.len());
            Ok(())
        })
    }
}
