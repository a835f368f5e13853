//! What each end of a TLS connection shows, and whom it trusts.

use std::{
    fmt, io,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, SignatureScheme,
    client::{ResolvesClientCert, Resumption, WantsClientCert},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS13,
};
use slotwise_certificates::{Authority, Certificate, provider};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// A certificate is replaced when this part of its life has passed, which leaves the rest for outages.
pub const RENEWALS_PER_LIFE: u32 = 3;
const REREAD_FILES_AFTER: Duration = Duration::from_secs(60);

/// A replica's certificate, made again at the first handshake after it has grown old.
pub struct RenewingCertificate {
    make: Box<dyn Fn() -> io::Result<CertifiedKey> + Send + Sync>,
    every: Duration,
    current: Mutex<(SystemTime, Arc<CertifiedKey>)>,
}

impl RenewingCertificate {
    pub fn from_authority(authority: Arc<Authority>, hosts: Vec<String>, life: Duration) -> io::Result<Arc<Self>> {
        Self::new(life / RENEWALS_PER_LIFE, move || authority.certify_replica(&hosts, life))
    }

    /// The operator's own, which something else renews.
    pub fn from_files(chain: PathBuf, key: PathBuf) -> io::Result<Arc<Self>> {
        Self::new(REREAD_FILES_AFTER, move || {
            let of = |path: &PathBuf, what, cause: &dyn fmt::Display| {
                io::Error::other(format!("{} is not {what} in PEM: {cause}", path.display()))
            };
            let certificates = CertificateDer::pem_file_iter(&chain).and_then(Iterator::collect);
            let certificates = certificates.map_err(|cause| of(&chain, "a certificate", &cause))?;
            let secret = PrivateKeyDer::from_pem_file(&key).map_err(|cause| of(&key, "a private key", &cause))?;
            CertifiedKey::from_der(certificates, secret, &provider())
                .map_err(|cause| of(&chain, "that key's certificate", &cause))
        })
    }

    fn new(
        every: Duration,
        make: impl Fn() -> io::Result<CertifiedKey> + Send + Sync + 'static,
    ) -> io::Result<Arc<Self>> {
        let current = Mutex::new((SystemTime::now(), Arc::new(make()?)));
        Ok(Arc::new(Self { make: Box::new(make), every, current }))
    }

    fn current(&self) -> Arc<CertifiedKey> {
        let (made, certificate) = &mut *self.current.lock().unwrap();
        if !made.elapsed().is_ok_and(|age| age < self.every) {
            *made = SystemTime::now();
            match (self.make)() {
                Ok(renewed) => *certificate = Arc::new(renewed),
                Err(error) => tracing::warn!(%error, "a certificate was not renewed, so the old one stays in use"),
            }
        }
        certificate.clone()
    }

    /// For HTTPS, where a token and not a certificate says who calls.
    pub fn api_acceptor(self: Arc<Self>) -> io::Result<TlsAcceptor> {
        let config = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        Ok(Arc::new(config.map_err(io::Error::other)?.with_no_client_auth().with_cert_resolver(self)).into())
    }

    /// Whoever shows no certificate gets through this too, since a node that joins has none yet.
    pub(crate) fn rpc_acceptor(self: Arc<Self>, trusted: &[Certificate]) -> io::Result<TlsAcceptor> {
        let verifier = WebPkiClientVerifier::builder_with_provider(roots(trusted)?, provider()).allow_unauthenticated();
        let config = ServerConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13]);
        let config =
            config.map_err(io::Error::other)?.with_client_cert_verifier(verifier.build().map_err(io::Error::other)?);
        let mut config = config.with_cert_resolver(self);
        // A resumed session would skip the check of a certificate's dates.
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }
}

impl fmt::Debug for RenewingCertificate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Renewing")
    }
}

impl ResolvesServerCert for RenewingCertificate {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.current())
    }
}

impl ResolvesClientCert for RenewingCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.current())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// Who is dialling, and which replicas they believe.
#[derive(Clone)]
pub struct Dialer(pub(crate) TlsConnector);

impl Dialer {
    pub fn replica(trusted: &[Certificate], own: Arc<RenewingCertificate>) -> io::Result<Self> {
        Ok(Self::new(trusting(trusted)?.with_client_cert_resolver(own)))
    }

    pub fn node(trusted: &[Certificate], own: CertifiedKey) -> io::Result<Self> {
        Ok(Self::new(trusting(trusted)?.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own)))))
    }

    pub fn anonymous(authority: &Certificate) -> io::Result<Self> {
        Ok(Self::new(trusting(std::slice::from_ref(authority))?.with_no_client_auth()))
    }

    fn new(mut config: ClientConfig) -> Self {
        config.resumption = Resumption::disabled();
        Self(Arc::new(config).into())
    }
}

fn trusting(trusted: &[Certificate]) -> io::Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let config = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13]);
    Ok(config.map_err(io::Error::other)?.with_root_certificates(roots(trusted)?))
}

fn roots(trusted: &[Certificate]) -> io::Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    trusted.iter().try_for_each(|authority| roots.add(authority.0.clone().into())).map_err(io::Error::other)?;
    Ok(Arc::new(roots))
}
