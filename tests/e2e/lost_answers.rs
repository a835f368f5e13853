//! A client whose call took effect, though it never heard so.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use slotwise_client::{Client, Config};
use slotwise_model::Token;

use crate::user::block_on;

/// It says that it leads, and answers deletions with `statuses` in turn.
fn leader(statuses: &'static [u16]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, mut left) = (format!("http://{}", listener.local_addr().unwrap()), statuses);
    thread::spawn(move || {
        while let [next, rest @ ..] = left {
            let mut caller = listener.accept().unwrap().0;
            let lines = BufReader::new(&caller).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let deletes = Vec::from_iter(lines).first().is_some_and(|line| line.starts_with("DELETE"));
            let status;
            (status, left) = if deletes { (*next, rest) } else { (200, left) };
            let _ = write!(caller, "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
        }
    });
    address
}

fn deletes_at(replicas: Vec<String>) -> bool {
    slotwise_certificates::install_provider();
    let client = Client::new(Config::new(Token("t".into()), replicas, None)).unwrap();
    block_on(client.delete("services/chat")).is_ok()
}

#[test]
fn what_is_gone_after_a_try_that_may_have_arrived_counts_as_deleted() {
    assert!(!deletes_at(vec![leader(&[404])]));
    assert!(deletes_at(vec![leader(&[503, 404])]));
    let paused = TcpListener::bind("127.0.0.1:0").unwrap();
    assert!(deletes_at(vec![format!("http://{}", paused.local_addr().unwrap()), leader(&[404])]));
}
