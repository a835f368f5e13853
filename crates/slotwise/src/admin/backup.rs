//! `slotwise backup` and `restore`.

use std::path::PathBuf;

use anyhow::ensure;
use slotwise_client::{with_client, write_private};
use slotwise_consensus::backup;
use slotwise_model::ReplicaName;

#[derive(clap::Args)]
pub struct BackupArgs {
    /// Only you will be able to read it
    file: PathBuf,
    /// Read the folder of a replica that is stopped, where there is no leader to ask
    #[arg(long)]
    dir: Option<PathBuf>,
}

pub fn backup(BackupArgs { file, dir }: BackupArgs) -> anyhow::Result<()> {
    ensure!(
        !file.exists() || backup::read(&file).is_ok(),
        "{} exists, and is no backup: name another file",
        file.display()
    );
    let bytes = match dir {
        Some(folder) => backup::to_bytes(&backup::salvage(&folder)?),
        None => with_client(async |client| Ok(client.backup().await?))?,
    };
    write_private(&file, &bytes)?;
    let state = backup::read(&file)?;
    eprintln!("Wrote {}, as of {}. A restore needs the authority's file too.", file.display(), state.now());
    Ok(())
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// From `slotwise backup`
    file: PathBuf,
    /// The first replica's name
    #[arg(long)]
    name: ReplicaName,
    /// Its new folder. The others start with empty folders, and join it
    #[arg(long)]
    dir: PathBuf,
    /// Let the backup's tokens and logins work at once, even those that have been revoked since
    #[arg(long)]
    keep_access: bool,
    /// The `accounting` folder of one of the lost replicas, whose records are then kept
    #[arg(long, value_name = "FOLDER")]
    accounting: Option<PathBuf>,
}

pub fn restore(RestoreArgs { file, name, dir, keep_access, accounting }: RestoreArgs) -> anyhow::Result<()> {
    let old = backup::read(&file)?;
    let as_of = old.now();
    let state = backup::restore(old, &dir, name.clone(), !keep_access, accounting.as_deref())?;
    eprintln!("Restored the control plane as of {as_of}, in epoch {}.", state.epoch());
    eprintln!("With every old replica stopped, start `slotwise server --name {name} --dir {} …`,", dir.display());
    eprintln!("and then the others with empty folders. Running jobs are adopted as their nodes are heard.");
    eprintln!("Jobs that may have run since the backup are held: see `slotwise jobs --held`.");
    if accounting.is_none() {
        eprintln!("Older accounting records are left out. If an old replica's folder still has them, remove the new");
        eprintln!("folder and restore again with --accounting.");
    }
    if !keep_access {
        eprintln!("No token or login works yet, since some may have been revoked after the backup. Get a token with");
        eprintln!("`slotwise token recover`, revoke and disable again, and run `slotwise token resume`.");
    }
    Ok(())
}
