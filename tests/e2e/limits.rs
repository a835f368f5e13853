//! Callers that send too much, too little or nonsense are turned away, and harm no one.

use futures::future::{join, join_all};
use slotwise_certificates::NodeKey;
use slotwise_protocol::{Dialer, Purpose};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::{
    access::authority_of,
    plane::Plane,
    user::{PATIENCE, block_on, http, is_alive, until},
};

/// Sends `bytes` and then nothing, and returns what comes back before the replica hangs up.
async fn answer_to(mut stream: impl AsyncRead + AsyncWrite + Unpin, bytes: &[u8]) -> String {
    let mut answer = Vec::new();
    let _ = async { stream.write_all(bytes).await.and(stream.flush().await) }.await;
    let _ = timeout(PATIENCE, stream.read_to_end(&mut answer)).await.expect("the replica hangs up");
    String::from_utf8_lossy(&answer).into()
}

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..length).map(|_| random.u8(..)).collect()
}

#[test]
fn failures_that_quote_a_huge_command_do_not_silence_their_node() {
    let plane = Plane::lone(1, 0);
    let ([api, _], huge) = (plane.leaders_addresses(), "é".repeat(60_000));
    plane.signal("node-1", rustix::process::Signal::STOP);
    let body = serde_json::json!({ "command": [huge], "gpus": 0 }).to_string();
    (0..40).for_each(|_| assert_eq!(http(&api, "POST", "/v1/jobs", &plane.token(), &body).0, 200));
    plane.signal("node-1", rustix::process::Signal::CONT);
    for id in [1, 40] {
        assert!(plane.reaches(id, "failed")["reason"].as_str().unwrap().len() < 1200);
    }
}

#[test]
fn oversized_truncated_garbled_and_stalled_requests_and_frames_are_refused() {
    let plane = Plane::lone(1, 1);
    let (held, [api, rpc], token) = (plane.hold(""), plane.leaders_addresses(), plane.token());
    let head = |length: u64| {
        format!(
            "POST /v1/jobs HTTP/1.1\r\nauthorization: Bearer {token}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n"
        )
    };
    let plain: [(&str, Vec<u8>, &str); 10] = [
        (&api, Vec::new(), ""),
        (&api, b"GET /v1/jobs HTT".into(), ""),
        (&api, noise(1, 100), "HTTP/1.1 400"),
        (&api, format!("GET /v1/jobs HTTP/1.1\r\nx: {}", "x".repeat(32 << 10)).into(), ""),
        (&api, head(1 << 40).into(), "HTTP/1.1 413"),
        (&api, (head(100) + r#"{"command""#).into(), "HTTP/1.1 400"),
        (&rpc, Vec::new(), ""),
        (&rpc, noise(2, 10), ""),
        (&rpc, b"slotwise\x01\x01".into(), "slotwise"),
        (&rpc, [b"slotwise\x01\x02", &*noise(3, 100)].concat(), "slotwise"),
    ];
    let plain = plain.iter().map(async |(address, bytes, begins)| {
        let answer = answer_to(TcpStream::connect(address).await.unwrap(), bytes).await;
        assert!(answer.starts_with(begins), "{answer}");
    });

    let (authority, key) = (authority_of(&plane), NodeKey::generate().unwrap());
    let frame = |length: u32, body: &[u8]| [&length.to_be_bytes(), body].concat();
    let mut frames =
        vec![Vec::new(), frame(u32::MAX, b""), frame(5 << 20, b"x"), frame(100, b"short"), frame(9, &[0xfd; 9])];
    frames.extend((0..20).map(|seed| frame(64, &noise(seed, 64))));
    let secured = frames.iter().enumerate().flat_map(|(n, frame)| {
        let own = authority.certify_node(&format!("rogue-{n}").parse().unwrap(), key.public(), 10 * PATIENCE).unwrap();
        let (node, anonymous) = (
            Dialer::node(&authority.trusted(), key.with(&own, &[]).unwrap()),
            Dialer::anonymous(authority.certificate()),
        );
        [(node.unwrap(), Purpose::Control, frame), (anonymous.unwrap(), Purpose::Enrolment, frame)]
    });
    let secured = secured.map(async |(dialer, purpose, frame)| {
        {
            // A busy machine may be too slow for so many handshakes at once.
            let dial = async {
                loop {
                    if let Ok(connection) = dialer.dial(&rpc, purpose).await {
                        return connection;
                    }
                }
            };
            answer_to(timeout(PATIENCE, dial).await.unwrap().stream, frame).await
        }
    });
    block_on(join(join_all(plain), join_all(secured)));

    for body in ["[".repeat(100_000), "{".into(), r#"[["true"]]"#.into(), r#"{"command": 1e999}"#.into()] {
        assert!([400, 422].contains(&http(&api, "POST", "/v1/jobs", &token, &body).0));
    }
    assert!(!plane.read("replica-1.log").contains("panicked") && plane.list("jobs --all").len() == 1);
    plane.assert_undisturbed(held);
}

#[test]
fn a_caller_past_the_rate_or_the_connections_is_told_so_and_jobs_go_on() {
    let mut plane = Plane::found();
    plane.replica_flags += "--max-rate 10 --max-connections 16";
    plane.spawn("replica-1");
    plane.add_nodes(1, "--simulated-gpus 1");
    let ((job, pid), bob, [api, _]) = (plane.hold(""), plane.user("bob"), plane.leaders_addresses());
    let call = |last| format!("GET /v1/me HTTP/1.1\r\nauthorization: Bearer {}\r\n{last}\r\n", bob.token());
    let answer =
        |calls: &str| block_on(async { answer_to(TcpStream::connect(&api).await.unwrap(), calls.as_bytes()).await });

    let flood = call("").repeat(100) + &call("connection: close\r\n");
    until("a flood is refused", || answer(&flood).contains("bob is over the limit of 10 calls a second"));
    assert_eq!(bob.json("whoami")["user"], "bob", "the command line waits for its turn");

    plane.release(job, 3);
    until("a crowd is refused", || {
        let _crowd: Vec<_> = (0..16).map(|_| std::net::TcpStream::connect(&api).unwrap()).collect();
        let said = answer(&call("connection: close\r\n"));
        !is_alive(pid)
            && ["HTTP/1.1 429", "retry-after: 1", "has 16 connections"].iter().all(|part| said.contains(part))
    });
    assert_eq!(plane.reaches(job, "failed")["exit_code"], 3);
    assert!(plane.metric(r#"refused_for_load_total{limit="rate"}"#) > 0.0);
}
