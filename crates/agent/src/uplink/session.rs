//! The actor that talks to one replica.
//!
//! An agent has an uplink to every replica, and each waits until its own leads. So no time is spent on finding out that
//! an old leader has gone, or is only paused. Whichever uplink hears the latest assignments, those count.

use std::{
    convert::Infallible,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use slotwise_actors::{Failure, Mailbox, Tree};
use slotwise_model::{Lease, NodeSpec};
use slotwise_protocol::{
    ControlClient, Declined, Dialer, EnrolmentClient, HEARTBEAT_INTERVAL, Heartbeat, LONG_POLL, NodeOutput, NodeUpdate,
    Purpose, fetch_authority, long_poll, redial_pause, within,
};
use tarpc::client::RpcError;
use tokio::sync::{mpsc, watch};

use crate::{
    AgentError,
    attempts::output::OutputFiles,
    disk,
    lease::{
        keeper::{Answer, ToKeeper},
        witness::Touch,
    },
    node::{message::ToNode, status::NodeStatus},
    uplink::{certificate::NodeCertificate, orphans, replicas::Replicas},
    uptime::uptime,
};

/// Enrolling waits for a leader, and a report for a commit.
const CALL_TIMEOUT: Duration = LONG_POLL.saturating_add(Duration::from_secs(5));

#[derive(Clone)]
pub(crate) struct Uplink {
    pub address: String,
    pub spec: NodeSpec,
    pub certificate: Arc<NodeCertificate>,
    pub replicas: Arc<Replicas>,
    pub outputs: OutputFiles,
    pub node: Mailbox<ToNode>,
    pub status: watch::Receiver<Option<NodeStatus>>,
    /// The replica that last took the node in, and the heartbeat that it asked for. All uplinks share these.
    pub leader: watch::Sender<Option<ControlClient>>,
    pub heartbeat: watch::Sender<Duration>,
    pub keeper: Mailbox<ToKeeper>,
    pub leases: watch::Receiver<Vec<Lease>>,
    pub touch: Touch,
    pub tree: Tree,
    pub fatal: mpsc::Sender<AgentError>,
}

/// From the latest receipt: the leader's authorities, and its membership.
type Standing = Option<(u128, u64)>;

#[derive(Debug, thiserror::Error)]
enum Interruption {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Rpc(#[from] RpcError),
    #[error(transparent)]
    Declined(#[from] Declined),
    #[error(transparent)]
    Fatal(#[from] AgentError),
}

impl Uplink {
    pub async fn run(self) -> Result<Infallible, Failure> {
        // The last is kept so that a replica that stays down is logged once.
        let (mut failures_in_a_row, mut last_failure) = (0u32, String::new());
        loop {
            let (began, stop) = (Instant::now(), |error| drop(self.fatal.try_send(error)));
            match self.converse().await {
                Ok(()) => continue,
                Err(Interruption::Fatal(error)) => stop(error),
                Err(Interruption::Declined(Declined::Revoked(why))) => stop(AgentError::Revoked(why)),
                Err(Interruption::Declined(Declined::Refused(why) | Declined::NotEnrolled(why))) => {
                    stop(AgentError::Refused(why))
                }
                Err(other) if last_failure != other.to_string() => {
                    last_failure = other.to_string();
                    tracing::warn!(replica = self.address, "no connection, and jobs go on: {last_failure}");
                }
                Err(_) => {}
            }
            failures_in_a_row =
                if began.elapsed() < HEARTBEAT_INTERVAL { failures_in_a_row.saturating_add(1) } else { 1 };
            tokio::time::sleep(redial_pause(failures_in_a_row, self.heartbeat())).await;
        }
    }

    fn heartbeat(&self) -> Duration {
        *self.heartbeat.borrow()
    }

    async fn converse(&self) -> Result<(), Interruption> {
        let Some(dialer) = self.certificate.dialer()? else { return self.enrol().await };
        let Err(interruption) = self.serve_leader(&dialer).await;
        let needs_certificate = match &interruption {
            Interruption::Declined(declined) => matches!(declined, Declined::NotEnrolled(_) | Declined::Revoked(_)),
            Interruption::Io(error) if error.kind() == io::ErrorKind::Other => {
                self.certificate.has_token_of_other_authority()
            }
            Interruption::Io(error) => error.kind() == io::ErrorKind::PermissionDenied,
            Interruption::Rpc(_) | Interruption::Fatal(_) => false,
        };
        if !needs_certificate {
            return Err(interruption);
        }
        // The token that it first joined with has usually expired long ago. What counts then is why it needed one.
        match self.enrol().await {
            Err(Interruption::Declined(Declined::Refused(_)) | Interruption::Fatal(AgentError::NotJoined)) => {
                Err(interruption)
            }
            Err(Interruption::Io(_)) if self.certificate.has_token_of_other_authority() => Err(interruption),
            enrolled => enrolled,
        }
    }

    /// Returns once the agent has a new certificate, from whichever replica.
    async fn enrol(&self) -> Result<(), Interruption> {
        let Self { certificate, spec, .. } = self;
        let (token, mut changes) =
            (certificate.token.as_ref().ok_or(AgentError::NotJoined)?, certificate.registration.subscribe());
        let ask = async {
            let dialer = Dialer::anonymous(&fetch_authority(&self.address, token.pin).await?)?;
            let replica: EnrolmentClient = dialer.dial(&self.address, Purpose::Enrolment).await?.client();
            let issued = replica.enrol(
                within(CALL_TIMEOUT),
                token.secret.clone(),
                self.outputs.node.clone(),
                certificate.public_key(),
                spec.clone(),
            );
            Ok(certificate.keep(issued.await??)?)
        };
        tokio::select! {
            enrolled = ask => enrolled,
            _ = changes.changed() => Ok(()),
        }
    }

    async fn serve_leader(&self, dialer: &Dialer) -> Result<Infallible, Interruption> {
        let control: ControlClient = dialer.dial(&self.address, Purpose::Control).await?.client();
        self.look_around(&control).await?;
        loop {
            match control.join(long_poll(self.heartbeat()), self.spec.clone()).await? {
                Err(Declined::NotLeader) => {
                    if self.has_no_leader() {
                        self.look_around(&control).await?;
                    }
                    continue;
                }
                Err(Declined::Restored) => {
                    control.adopt(within(CALL_TIMEOUT), orphans::gather(&self.outputs.folder)?).await??;
                    continue;
                }
                joined => joined?,
            }
            tracing::info!(replica = self.address, "joined the leader");
            self.leader.send_replace(Some(control.clone()));
            let (receipts, standing) = watch::channel(None);
            let Err(interruption) = tokio::try_join!(
                self.report(&control, receipts),
                self.listen(&control),
                self.keep_up(&control, standing)
            );
            if !matches!(interruption, Interruption::Declined(Declined::NotLeader)) {
                return Err(interruption);
            }
        }
    }

    fn has_no_leader(&self) -> bool {
        self.touch.unbroken_for().is_zero()
    }

    /// The leader may be a replica that was added while this agent heard none.
    async fn look_around(&self, control: &ControlClient) -> Result<(), Interruption> {
        let directory = control.directory(within(CALL_TIMEOUT)).await??;
        self.replicas.note_listing(&self.address, directory.own);
        if self.has_no_leader() {
            self.replicas.add(directory.rpc);
        }
        Ok(())
    }

    /// With the certificate's age, a new authority, and new replicas.
    async fn keep_up(
        &self,
        control: &ControlClient,
        mut standing: watch::Receiver<Standing>,
    ) -> Result<Infallible, Interruption> {
        let (certificate, mut followed) = (&self.certificate, None);
        loop {
            let latest = *standing.borrow_and_update();
            if latest != followed {
                self.replicas.follow(control.directory(within(CALL_TIMEOUT)).await??);
                followed = latest;
            }
            if certificate.is_due() || latest.is_some_and(|(trust, _)| trust != certificate.trust()) {
                match certificate.keep(control.renew(within(CALL_TIMEOUT), certificate.public_key()).await??) {
                    Ok(()) => tracing::info!("renewed this node's certificate"),
                    Err(error) => tracing::warn!(%error, "the renewed certificate is in use, and is not saved"),
                }
            }
            standing.changed().await.map_err(io::Error::other)?;
        }
    }

    /// Everything that is on the node, at once after a change and otherwise as a heartbeat.
    async fn report(
        &self,
        control: &ControlClient,
        standing: watch::Sender<Standing>,
    ) -> Result<Infallible, Interruption> {
        let (mut status, mut leases) = (self.status.clone(), self.leases.clone());
        loop {
            let latest = status.wait_for(Option::is_some).await.map_err(io::Error::other)?.clone().expect("waited for");
            let (asked_at, reported) = (uptime(), leases.borrow_and_update().clone());
            let heartbeat = Heartbeat {
                in_touch_for: self.touch.unbroken_for().into(),
                trust: self.certificate.trust(),
                full_disk: disk::why_full(&self.outputs.folder.outputs()),
                ..latest.into_heartbeat(reported.clone(), self.tree.restarts())
            };
            let serves = !heartbeat.loads.is_empty();
            let receipt = control.report(within(CALL_TIMEOUT), heartbeat).await??;
            // A service scales by its replicas' loads, which cannot wait however large the fleet is.
            let pause = if serves { HEARTBEAT_INTERVAL } else { receipt.interval };
            self.heartbeat.send_replace(receipt.interval);
            standing.send_replace(Some((receipt.trust, receipt.membership)));
            self.touch.note_answer(receipt.interval);
            self.keeper.send(ToKeeper::Answered(Answer { asked_at, reported, receipt }));
            tokio::select! {
                _ = status.changed() => {}
                _ = leases.changed() => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    async fn listen(&self, control: &ControlClient) -> Result<Infallible, Interruption> {
        let mut after = None;
        loop {
            match control.assignments(long_poll(self.heartbeat()), after).await?? {
                NodeUpdate::NothingYet => {}
                NodeUpdate::OpenOutput => drop(tokio::spawn(self.clone().serve_output())),
                NodeUpdate::Assigned(heard) => {
                    after = Some(heard.revision);
                    self.certificate.enter_epoch(heard.epoch)?;
                    self.node.send(ToNode::Assigned { address: self.address.clone(), assignments: heard });
                }
            }
        }
    }

    /// Until the leader hangs up. If this fails, the leader asks again.
    async fn serve_output(self) -> Result<(), Interruption> {
        let dialer = self.certificate.dialer()?.ok_or(AgentError::NotJoined)?;
        dialer.dial(&self.address, Purpose::Output).await?.serve(self.outputs.serve()).await;
        Ok(())
    }
}
