use std::sync::Arc;

use tokio::net::TcpListener;

use super::*;
use slotwise_certificates::NodeKey;

const LIFE: Duration = Duration::from_secs(600);

/// What `dial` comes to at a listener whose first connection `answer` takes.
async fn meet<T>(dial: impl AsyncFnOnce(&str) -> io::Result<T>, answer: impl AsyncFnOnce(TcpStream)) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (dialed, ()) = tokio::join!(dial(&address), async { answer(listener.accept().await.unwrap().0).await });
    dialed.map_or_else(|error| error.to_string(), |_| "connected".into())
}

#[tokio::test]
async fn no_call_is_made_to_another_version_or_another_program() {
    let cases = [
        ([MAGIC, &[VERSION, 0][..]].concat(), "connected"),
        ([MAGIC, &[VERSION + 1, 0][..]].concat(), "upgrade this one"),
        ([MAGIC, &[VERSION - 1, 0][..]].concat(), "upgrade the other"),
        (b"HTTP/1.1 400".into(), "not Slotwise's"),
    ];
    for (greeting, outcome) in cases {
        let answer = async |mut stream: TcpStream| {
            stream.write_all(&greeting).await.unwrap();
            stream.read_exact(&mut [0; 10]).await.unwrap();
        };
        assert!(meet(async |to| open(to, Purpose::Control).await, answer).await.contains(outcome));
    }
}

#[tokio::test]
async fn an_agent_believes_neither_another_control_plane_nor_a_node_that_poses_as_a_replica() {
    let [ours, other] = [(); 2].map(|()| Arc::new(Authority::generate().unwrap()));
    let (key, dialer) = (NodeKey::generate().unwrap(), Dialer::anonymous(ours.certificate()).unwrap());
    let of_a_node =
        key.with(&ours.certify_node(&REPLICA_HOST.parse().unwrap(), key.public(), LIFE).unwrap(), &[]).unwrap();
    let of_a_replica = |authority: &Authority| authority.certify_replica(&[], LIFE).unwrap();
    for (shown, outcome) in [
        (of_a_replica(&ours), "connected"),
        (of_a_replica(&other), "another control plane"),
        (of_a_node, "invalid peer certificate"),
    ] {
        let config = rustls::ServerConfig::builder_with_provider(slotwise_certificates::provider())
            .with_safe_default_protocol_versions();
        let config = config
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(rustls::sign::SingleCertAndKey::from(shown)));
        let acceptor = Acceptor { tls: Arc::new(config).into(), authority: ours.certificate().clone() };
        let answer = async |mut stream| {
            let greeting = acceptor.greet(&mut stream).await.unwrap();
            drop(acceptor.admit(stream, greeting, true).await);
        };
        let said = meet(async |to| dialer.dial(to, Purpose::Enrolment).await, answer).await;
        assert!(said.contains(outcome), "{said}");
    }
}

#[tokio::test]
async fn a_replica_speaks_the_previous_version_with_an_agent_and_never_with_another_replica() {
    let ours = Arc::new(Authority::generate().unwrap());
    let own = RenewingCertificate::from_authority(ours.clone(), Vec::new(), LIFE).unwrap();
    let acceptor = Acceptor::new(&ours, own).unwrap();
    for (version, purpose, spoken) in [
        (VERSION - 1, Purpose::Control, VERSION - 1),
        (VERSION - 1, Purpose::Peer, VERSION),
        (VERSION + 1, Purpose::Control, VERSION),
    ] {
        let dial = async |address: &str| {
            let mut stream = TcpStream::connect(address).await?;
            write_greeting(&mut stream, version, purpose as u8).await?;
            assert_eq!(read_greeting(&mut stream).await?.0, spoken);
            Ok(())
        };
        let answer = async |mut stream| assert_eq!(acceptor.greet(&mut stream).await.is_ok(), spoken == version);
        assert_eq!(meet(dial, answer).await, "connected");
    }
}

#[tokio::test]
async fn a_replica_with_no_room_says_why() {
    let ours = Arc::new(Authority::generate().unwrap());
    let acceptor =
        Acceptor::new(&ours, RenewingCertificate::from_authority(ours.clone(), Vec::new(), LIFE).unwrap()).unwrap();
    let answer = async |mut stream| {
        let greeting = acceptor.greet(&mut stream).await.unwrap();
        assert!(acceptor.admit(stream, greeting, false).await.is_err());
    };
    let dialer = Dialer::anonymous(ours.certificate()).unwrap();
    assert_eq!(meet(async |to| dialer.dial(to, Purpose::Enrolment).await, answer).await, NO_ROOM);
}

#[tokio::test]
async fn a_join_token_trusts_only_the_authority_that_it_pins() {
    let [ours, other] =
        [(); 2].map(|()| Arc::new(Authority::from_pem(Authority::generate().unwrap().to_pem().as_bytes()).unwrap()));
    for (there, outcome) in [(&ours, "connected"), (&other, "another control plane")] {
        let acceptor =
            Acceptor::new(there, RenewingCertificate::from_authority(there.clone(), Vec::new(), LIFE).unwrap())
                .unwrap();
        let answer = async |mut stream| {
            acceptor.greet(&mut stream).await.unwrap();
            acceptor.show_authority(stream).await.unwrap();
        };
        assert!(meet(async |to| fetch_authority(to, ours.certificate().pin()).await, answer).await.contains(outcome));
    }
}
