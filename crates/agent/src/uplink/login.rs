//! The socket at which this machine's users log in.
//!
//! The kernel says who has connected, so a caller sends nothing, and nothing of theirs is parsed. The answer is one
//! JSON value: `{"Ok": SESSION}` or `{"Err": "why not"}`.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    fs::{self, Permissions},
    io,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::Path,
    sync::Arc,
    time::Duration,
};

use nix::unistd::{Group, Uid, User};
use slotwise_actors::Failure;
use slotwise_model::{Principal, Session, UserName};
use slotwise_protocol::{Account, Accounts, ControlClient, Declined, within};
use tokio::{
    io::AsyncWriteExt,
    net::{UnixListener, UnixStream},
    sync::{Semaphore, watch},
    task::spawn_blocking,
    time::timeout,
};

use crate::unix_user::groups_of;

const LOGINS_AT_ONCE_MAX: usize = 16;
const ACCOUNTS_AT_ONCE: usize = 100;
/// Long enough for an election, or for a slow directory server.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) fn listen(path: &Path) -> io::Result<UnixListener> {
    if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty() && !folder.exists()) {
        fs::create_dir_all(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    if fs::symlink_metadata(path).is_ok_and(|left| left.file_type().is_socket()) {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener)
}

type Leaders = watch::Receiver<Option<ControlClient>>;

pub(crate) async fn serve((listener, leaders): (Arc<UnixListener>, Leaders)) -> Result<Infallible, Failure> {
    let room = Arc::new(Semaphore::new(LOGINS_AT_ONCE_MAX));
    loop {
        let place = room.clone().acquire_owned().await?;
        let Ok((mut stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        let leaders = leaders.clone();
        tokio::spawn(async move {
            let too_slow = "no working leader, or no directory of users, answered the agent in time: try again";
            let answer = timeout(PATIENCE, log_in(leaders, &stream)).await.unwrap_or(Err(too_slow.into()));
            let answer = serde_json::to_vec(&answer).expect("it has only text keys");
            let _ = timeout(PATIENCE, stream.write_all(&answer)).await;
            drop(place);
        });
    }
}

async fn log_in(mut leaders: Leaders, caller: &UnixStream) -> Result<Session, String> {
    let uid = caller.peer_cred().map_err(|error| error.to_string())?.uid();
    let (user, groups) =
        spawn_blocking(move || look_up(Uid::from_raw(uid))).await.map_err(|error| error.to_string())??;
    loop {
        let leader = leaders.borrow_and_update().clone();
        if let Some(leader) = leader {
            tokio::select! {
                answer = leader.log_in(within(PATIENCE), user.clone(), groups.clone()) => match answer {
                    Ok(Err(Declined::NotLeader)) | Err(_) => {}
                    Ok(answer) => return answer.map_err(|why| why.to_string()),
                },
                _ = leaders.changed() => continue,
            }
        }
        let _ = leaders.changed().await;
    }
}

/// Tells the leader of the users that it knows from here who have since changed groups, or lost their accounts.
pub(crate) async fn report_accounts(mut leaders: Leaders) -> Result<Infallible, Failure> {
    loop {
        let leader = leaders.wait_for(Option::is_some).await?.clone().expect("waited for");
        let mut pause = PATIENCE;
        if let Ok(Ok(Accounts { known, ask_again_in })) = leader.accounts(within(PATIENCE), Vec::new()).await {
            let changed = spawn_blocking(|| Vec::from_iter(known.into_iter().filter_map(if_changed))).await?;
            for some in changed.chunks(ACCOUNTS_AT_ONCE) {
                // What is lost is found again.
                let _ = leader.accounts(within(PATIENCE), some.into()).await;
            }
            pause = ask_again_in;
        }
        tokio::time::sleep(pause).await;
    }
}

/// A directory that does not answer has taken nobody's account away.
fn if_changed((name, known): Account) -> Option<Account> {
    let groups = User::from_name(name.as_str()).ok()?.as_ref().map(principals).transpose().ok()?;
    (groups != known).then_some((name, groups))
}

fn look_up(uid: Uid) -> Result<(UserName, BTreeSet<Principal>), String> {
    let unknown = format!("this machine knows no user with id {uid}");
    let user = User::from_uid(uid).map_err(|cause| format!("{unknown}: {cause}"))?.ok_or(unknown)?;
    let name: UserName = user.name.parse().map_err(|error| format!("{error}"))?;
    let groups = principals(&user).map_err(|cause| format!("cannot list the groups of {name}: {cause}"))?;
    Ok((name, groups))
}

/// Through NSS. A group whose name could not be written in a budget is left out.
fn principals(user: &User) -> io::Result<BTreeSet<Principal>> {
    let name = |gid| format!("@{}", Group::from_gid(gid).ok()??.name).parse().ok();
    Ok(groups_of(user)?.into_iter().filter_map(name).collect())
}
