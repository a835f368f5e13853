//! Moving accounting records from the state to every replica's files.
//!
//! Each replica writes its own. The leader takes records out of the state once most replicas have them, and a replica
//! that has missed some copies them from another.

use std::{convert::Infallible, io, sync::atomic::Ordering, time::Duration};

use futures::future::join_all;
use slotwise_protocol::within;
use slotwise_state::{Author, Command};
use tokio::task::spawn_blocking;

use crate::{
    Consensus, Failure, Member,
    archive::{self, Archive},
    peer::PeerClient,
    records::RaftId,
};

const INTERVAL: Duration = Duration::from_millis(500);
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// Fewer are not worth a command.
const RECORDS_TO_FORGET_MIN: usize = 128;

impl Consensus {
    /// A page of the records after this one, as JSON lines. It is empty only if this replica's state has no later one.
    /// Nothing, while this replica is still copying older ones.
    pub async fn accounting_after(&self, number: u64) -> io::Result<Option<Vec<u8>>> {
        let is_complete = self.write_own_records().await?;
        Ok(Some(self.archived_after(number).await?).filter(|page| is_complete || !page.is_empty()))
    }

    pub(crate) async fn archived_after(&self, number: u64) -> io::Result<Vec<u8>> {
        let folder = self.0.settings.folder.join(archive::FOLDER);
        spawn_blocking(move || archive::read_after(&folder, number)).await?
    }

    pub(crate) fn archived_up_to(&self) -> u64 {
        self.0.archived_up_to.load(Ordering::Relaxed)
    }

    /// 0 if it does not answer.
    pub(crate) async fn archived_by(&self, id: RaftId, member: &Member) -> u64 {
        if id == *self.0.raft.node_id() {
            return self.archived_up_to();
        }
        let ask = |peer: PeerClient| async move { peer.archived_up_to(within(CALL_TIMEOUT), id).await };
        self.0.routes.to(member).call(false, ask).await.unwrap_or(0)
    }

    pub(crate) async fn keep_archive(self) -> Result<Infallible, slotwise_actors::Failure> {
        loop {
            if !self.write_own_records().await? && self.copy_missed_records().await? {
                continue;
            }
            self.forget_what_most_have().await;
            tokio::time::sleep(INTERVAL).await;
        }
    }

    /// False if some have left the state that this replica lacks.
    async fn write_own_records(&self) -> io::Result<bool> {
        let backlog = self.state().accounting().clone();
        self.with_archive(move |archive| archive.catch_up(&backlog)).await
    }

    /// Returns whether it got any further.
    async fn copy_missed_records(&self) -> io::Result<bool> {
        let (after, forgotten, mut all_lack_them) =
            (self.archived_up_to(), self.state().accounting().forgotten(), true);
        for (id, member) in self.voters().into_iter().filter(|(_, member)| member.name != self.me().name) {
            let ask = |peer: PeerClient| async move { peer.archived_after(within(5 * CALL_TIMEOUT), id, after).await };
            match self.0.routes.to(&member).call(false, ask).await {
                Ok(records) if records.is_empty() => {}
                Ok(records) => return self.with_archive(move |archive| archive.append(&records)).await.map(|()| true),
                Err(_) => all_lack_them = false,
            }
        }
        if all_lack_them {
            tracing::warn!(after, up_to = forgotten, "no replica has these accounting records, as after a restore");
            self.with_archive(move |archive| {
                archive.complete_up_to = archive.complete_up_to.max(forgotten);
                Ok(())
            })
            .await?;
        }
        Ok(all_lack_them)
    }

    async fn forget_what_most_have(&self) {
        let state = self.state();
        let is_worth_it =
            |up_to| state.accounting().after(0).len() - state.accounting().after(up_to).len() >= RECORDS_TO_FORGET_MIN;
        let Some(term) = self.leader_term().filter(|_| is_worth_it(self.archived_up_to())) else { return };
        let mut archived = join_all(self.voters().iter().map(|(id, member)| self.archived_by(*id, member))).await;
        archived.sort();
        let up_to = archived[(archived.len() - 1) / 2];
        if is_worth_it(up_to) {
            let _ = self.propose(term, Author::Scheduler, Command::Archived { up_to }).await;
        }
    }

    fn voters(&self) -> Vec<(RaftId, Member)> {
        let membership = self.metrics().membership_config;
        membership.voter_ids().filter_map(|id| Some((id, membership.get_node(&id)?.clone()))).collect()
    }

    /// A replica that cannot write them stops, as for its log.
    async fn with_archive<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Archive) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let inner = self.0.clone();
        let locked = move || {
            let mut archive = inner.archive.lock().unwrap();
            let done =
                work(&mut archive).inspect(|_| inner.archived_up_to.store(archive.complete_up_to, Ordering::Relaxed));
            done.map_err(|cause| {
                inner.first_failure.raise(Failure::unwritable(&inner.settings.folder.join(archive::FOLDER), cause))
            })
        };
        spawn_blocking(locked).await?
    }
}
