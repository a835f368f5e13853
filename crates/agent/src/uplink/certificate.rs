//! How an agent proves which node it is: its key, and the certificate that it gets by joining and then renews.

use std::{
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};
use slotwise_certificates::{Certificate, JoinToken, NodeKey, PublicKey, fingerprint};
use slotwise_codec::Record;
use slotwise_model::{ControlPlaneId, NodeName, Span, Timestamp};
use slotwise_protocol::{Dialer, IssuedCertificate, RENEWALS_PER_LIFE};
use tokio::sync::watch;

use crate::AgentError;

const FILE: &str = "registration";

pub(crate) static REGISTRATION: Record<Registration> = Record::new("Registration", &[]);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Registration {
    node: NodeName,
    key: NodeKey,
    /// With when it came, by this machine's clock.
    issued: Option<(IssuedCertificate, Timestamp)>,
    /// The latest that it has heard from.
    epoch: u32,
}

pub(crate) struct NodeCertificate {
    path: PathBuf,
    pub token: Option<JoinToken>,
    pub registration: watch::Sender<Registration>,
}

/// Whether the agent of this folder has been given a certificate.
pub fn has_joined(folder: &Path) -> bool {
    matches!(REGISTRATION.load(&folder.join(FILE)), Ok(Some(Registration { issued: Some(_), .. })))
}

impl NodeCertificate {
    pub fn open(folder: &Path, node: &NodeName, token: Option<JoinToken>) -> Result<Self, AgentError> {
        let path = folder.join(FILE);
        let unusable = |cause| AgentError::Folder { path: path.clone(), cause };
        let mut registration = match REGISTRATION.load(&path).map_err(|cause| unusable(io::Error::other(cause)))? {
            Some(known) => known,
            None if token.is_none() => return Err(AgentError::NotJoined),
            None => {
                // Saved before it is used, so that a join whose answer is lost can be repeated as the same agent.
                let new = Registration {
                    node: node.clone(),
                    key: NodeKey::generate().map_err(unusable)?,
                    issued: None,
                    epoch: 0,
                };
                REGISTRATION.save(&path, &new).map_err(unusable)?;
                new
            }
        };
        match (&registration.issued, &token) {
            (Some(_), _) if registration.node != *node => {
                Err(AgentError::OtherNode { path: folder.into(), owner: registration.node })
            }
            (None, None) => Err(AgentError::NotJoined),
            _ => {
                registration.node = node.clone();
                Ok(Self { path, token, registration: watch::Sender::new(registration) })
            }
        }
    }

    pub fn public_key(&self) -> PublicKey {
        self.registration.borrow().key.public().clone()
    }

    pub fn control_plane(&self) -> Option<ControlPlaneId> {
        self.registration.borrow().issued.as_ref().map(|(issued, _)| issued.control_plane)
    }

    /// Nothing until it has joined.
    pub fn dialer(&self) -> io::Result<Option<Dialer>> {
        let Registration { key, issued, .. } = &*self.registration.borrow();
        issued.as_ref().map(|(issued, _)| issued.dialer(key)).transpose()
    }

    fn trusted(&self) -> Vec<Certificate> {
        self.registration.borrow().issued.as_ref().map(|(issued, _)| issued.trusted()).unwrap_or_default()
    }

    pub fn trust(&self) -> u128 {
        fingerprint(&self.trusted())
    }

    /// As for a node that was away for all of an authority's replacement.
    pub fn has_token_of_other_authority(&self) -> bool {
        self.token.as_ref().is_some_and(|token| self.trusted().iter().all(|authority| authority.pin() != token.pin))
    }

    /// A clock that has been set back makes it due too.
    pub fn is_due(&self) -> bool {
        self.registration.borrow().issued.as_ref().is_some_and(|(issued, received)| {
            !(*received..*received + Span::from(issued.life / RENEWALS_PER_LIFE)).contains(&SystemTime::now().into())
        })
    }

    /// Replicas from before a restore would have it stop every job that has started since, so it never goes back.
    pub fn enter_epoch(&self, epoch: u32) -> io::Result<()> {
        let mut result = Ok(());
        self.registration.send_if_modified(|registration| {
            if epoch < registration.epoch {
                result = Err(io::Error::other("it is from before a restore, and is not obeyed: stop it"));
            } else if epoch > std::mem::replace(&mut registration.epoch, epoch) {
                result = REGISTRATION.save(&self.path, registration);
            }
            false
        });
        result
    }

    /// An agent serves the first control plane that it joins, and no other.
    pub fn keep(&self, issued: IssuedCertificate) -> Result<(), AgentError> {
        if self.control_plane().is_some_and(|served| served != issued.control_plane) {
            return Err(AgentError::OtherControlPlane(self.path.with_file_name("")));
        }
        let mut saved = Ok(());
        self.registration.send_modify(|registration| {
            registration.issued = Some((issued, SystemTime::now().into()));
            saved = REGISTRATION.save(&self.path, registration);
        });
        saved.map_err(|cause| AgentError::Folder { path: self.path.clone(), cause })
    }
}
