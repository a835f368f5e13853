//! A control plane's certificate authority, and what its certificates say.
//!
//! Every replica has the authority's key, and certifies itself. A node's certificate is good only for dialling, so no
//! node can pose as a replica or as the API.

use std::{
    fmt, io,
    str::FromStr,
    time::{Duration, SystemTime},
};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SanType, SignatureAlgorithm,
};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use serde::{Deserialize, Serialize};
use slotwise_model::{AgentId, Digest, NodeName};

use crate::{Secret, Secrets};

/// The name that a replica's certificate is checked against, whichever address it was reached at.
pub const REPLICA_HOST: &str = "replica.slotwise.internal";
/// A certificate is good from this long before it was made, so that a clock that is behind does not refuse it.
const BACKDATED: Duration = Duration::from_secs(24 * 3600);
/// A client that has missed more replacements than this needs the new certificate.
const CHAIN_MAX: usize = 3;
/// The further blocks of an authority's file.
const PREVIOUS: &str = "SLOTWISE PREVIOUS AUTHORITY";
const LINK: &str = "SLOTWISE CHAIN";
const SECRET: &str = "SLOTWISE OLD SECRET";

/// Whom a certificate was given to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Holder {
    Replica,
    Node(Identity),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    pub node: NodeName,
    pub agent: AgentId,
}

/// A P-256 point.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKey(#[serde(with = "serde_bytes")] Vec<u8>);

/// A node's private key, which never leaves it.
#[derive(Clone, Serialize, Deserialize)]
pub struct NodeKey {
    #[serde(with = "serde_bytes")]
    pkcs8: Vec<u8>,
    public: PublicKey,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate(#[serde(with = "serde_bytes")] pub Vec<u8>);

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: Certificate,
    /// The one that it is replacing, which is trusted too until every replica and node has this one.
    previous: Option<Certificate>,
    /// Each authority's key as certified by the one before it, newest first. By these, whoever knows only an earlier
    /// authority can still tell a replica, and learn of this one from it.
    chain: Vec<Certificate>,
    secrets: Secrets,
}

/// Tells one list of trusted authorities from another.
pub fn fingerprint(trusted: &[Certificate]) -> u128 {
    Digest::of(trusted.iter().map(|certificate| &certificate.0)).half()
}

impl Authority {
    pub fn generate() -> io::Result<Self> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(io::Error::other)?;
        let certificate = Certificate(own_params(&key).self_signed(&key).map_err(io::Error::other)?.der().to_vec());
        Ok(Self::new(key, certificate))
    }

    fn new(key: KeyPair, certificate: Certificate) -> Self {
        let secrets = Secrets(vec![Secret::new(Digest::of([key.serialized_der(), b"secret"]).as_bytes())]);
        Self { issuer: Issuer::new(own_params(&key), key), certificate, previous: None, chain: Vec::new(), secrets }
    }

    /// A new one, which trusts this one too. This one's key is not kept.
    pub fn replaced(self) -> io::Result<Self> {
        let mut new = Self::generate()?;
        let mut params = own_params(new.issuer.key());
        params.use_authority_key_identifier_extension = true;
        let link = params.signed_by(new.issuer.key(), &self.issuer).map_err(io::Error::other)?;
        new.chain = [Certificate(link.der().to_vec())].into_iter().chain(self.chain).take(CHAIN_MAX).collect();
        new.previous = Some(self.certificate);
        new.secrets.0.extend(self.secrets.0);
        Ok(new)
    }

    pub fn without_previous(self) -> Self {
        Self { previous: None, ..self }
    }

    /// Nothing unless `text` has a certificate and its key.
    pub fn from_pem(text: &[u8]) -> Option<Self> {
        let (key, certificate) =
            (PrivateKeyDer::from_pem_slice(text).ok()?, CertificateDer::from_pem_slice(text).ok()?);
        let key = KeyPair::try_from(&key).ok()?;
        webpki::anchor_from_trusted_cert(&certificate)
            .ok()?
            .subject_public_key_info
            .ends_with(key.public_key_raw())
            .then_some(())?;
        let mut authority = Self::new(key, Certificate(certificate.to_vec()));
        for block in pem::parse_many(text).ok()? {
            match block.tag() {
                PREVIOUS => authority.previous = Some(Certificate(block.into_contents())),
                LINK => authority.chain.push(Certificate(block.into_contents())),
                SECRET => authority.secrets.0.push(Secret::new(block.contents())),
                _ => {}
            }
        }
        Some(authority)
    }

    /// With the key and the secrets.
    pub fn to_pem(&self) -> String {
        let previous = self.previous.iter().map(|certificate| to_pem(PREVIOUS, &certificate.0));
        let chain = self.chain.iter().map(|link| to_pem(LINK, &link.0));
        let secrets = self.secrets.0[1..].iter().map(|secret| to_pem(SECRET, &secret.bytes));
        [self.certificate.to_pem(), self.issuer.key().serialize_pem()]
            .into_iter()
            .chain(previous)
            .chain(chain)
            .chain(secrets)
            .collect()
    }

    pub fn certificate(&self) -> &Certificate {
        &self.certificate
    }

    /// Its own certificate first.
    pub fn trusted(&self) -> Vec<Certificate> {
        [&self.certificate].into_iter().chain(&self.previous).cloned().collect()
    }

    pub fn trusted_pem(&self) -> String {
        self.trusted().iter().map(Certificate::to_pem).collect()
    }

    pub fn chain(&self) -> &[Certificate] {
        &self.chain
    }

    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// The one that the state names or, failing that, the newest that every replica is sure to have.
    pub fn secret(&self, named: Option<u64>) -> &Secret {
        let shared = self.secrets.0.get(usize::from(self.previous.is_some())).unwrap_or(&self.secrets.0[0]);
        named.and_then(|id| self.secrets.get(id)).unwrap_or(shared)
    }

    /// The secret that the state should name, unless it names that or a newer one.
    pub fn secret_to_adopt(&self, named: Option<u64>) -> Option<u64> {
        let shared = self.secret(None).id;
        (named != Some(shared) && named != Some(self.secrets.0[0].id)).then_some(shared)
    }

    pub fn certify_node(&self, node: &NodeName, key: &PublicKey, life: Duration) -> io::Result<Certificate> {
        let holder = Holder::Node(Identity { node: node.clone(), agent: key.agent() });
        self.certify(&holder, Vec::new(), key, life)
    }

    /// With a new key. `hosts` are the names and addresses at which clients reach its API.
    pub fn certify_replica(&self, hosts: &[String], life: Duration) -> io::Result<CertifiedKey> {
        let (key, hosts) = (NodeKey::generate()?, [hosts, &[REPLICA_HOST.into()]].concat());
        key.with(&self.certify(&Holder::Replica, hosts, &key.public, life)?, &self.chain)
    }

    fn certify(&self, holder: &Holder, hosts: Vec<String>, key: &PublicKey, life: Duration) -> io::Result<Certificate> {
        let sign = || {
            let (mut params, now) = (CertificateParams::new(hosts)?, SystemTime::now());
            params.subject_alt_names.push(SanType::URI(holder.to_string().try_into()?));
            params.distinguished_name =
                named(if *holder == Holder::Replica { "Slotwise replica" } else { "Slotwise node" });
            (params.not_before, params.not_after) = ((now - BACKDATED).into(), (now + life).into());
            params.use_authority_key_identifier_extension = true;
            params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
            params
                .extended_key_usages
                .extend((*holder == Holder::Replica).then_some(ExtendedKeyUsagePurpose::ServerAuth));
            params.signed_by(key, &self.issuer)
        };
        sign().map(|signed| Certificate(signed.der().to_vec())).map_err(io::Error::other)
    }
}

/// These follow from the key alone, so that the issuer can be rebuilt without parsing its certificate.
fn own_params(key: &KeyPair) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name =
        named(&format!("Slotwise authority {:032x}", Digest::of([key.public_key_raw()]).half()));
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn named(name: &str) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, name);
    subject
}

fn to_pem(tag: &str, bytes: &[u8]) -> String {
    pem::encode_config(&pem::Pem::new(tag, bytes), pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

impl Certificate {
    pub fn to_pem(&self) -> String {
        to_pem("CERTIFICATE", &self.0)
    }

    /// What a join token knows the authority by.
    pub fn pin(&self) -> u128 {
        Digest::of([&self.0]).half()
    }
}

impl NodeKey {
    pub fn generate() -> io::Result<Self> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(io::Error::other)?;
        Ok(Self { pkcs8: key.serialize_der(), public: PublicKey(key.public_key_raw().into()) })
    }

    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    pub fn with(&self, certificate: &Certificate, chain: &[Certificate]) -> io::Result<CertifiedKey> {
        let key = PrivateKeyDer::Pkcs8(self.pkcs8.clone().into());
        let shown = [certificate].into_iter().chain(chain).map(|certificate| certificate.0.clone().into()).collect();
        CertifiedKey::from_der(shown, key, &crate::provider()).map_err(io::Error::other)
    }
}

impl PublicKey {
    pub fn agent(&self) -> AgentId {
        AgentId(Digest::of([&self.0]).half())
    }
}

impl PublicKeyData for PublicKey {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

impl Holder {
    /// Of a certificate that has been verified.
    pub fn of(certificate: &CertificateDer) -> Option<Self> {
        webpki::EndEntityCert::try_from(certificate).ok()?.valid_uri_names().find_map(|uri| uri.parse().ok())
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Replica => f.write_str("slotwise:replica"),
            Self::Node(Identity { node, agent }) => write!(f, "slotwise:node/{node}/{:032x}", agent.0),
        }
    }
}

impl FromStr for Holder {
    type Err = ();

    fn from_str(uri: &str) -> Result<Self, ()> {
        if uri == "slotwise:replica" {
            return Ok(Self::Replica);
        }
        let (node, agent) = uri.strip_prefix("slotwise:node/").and_then(|rest| rest.split_once('/')).ok_or(())?;
        let agent = AgentId(u128::from_str_radix(agent, 16).map_err(drop)?);
        Ok(Self::Node(Identity { node: node.parse().map_err(drop)?, agent }))
    }
}
