use std::{net::TcpListener, thread};

use crate::folder::Folder;

#[test]
fn a_reader_that_leaves_early_does_not_turn_a_failed_check_into_a_success() {
    let hangs_up = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = format!("token = 't'\nreplicas = ['{}']\n", hangs_up.local_addr().unwrap());
    thread::spawn(move || hangs_up.incoming().for_each(drop));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let folder = Folder::with(&[("client.toml", &config)]);
    let output = folder.command("doctor").env("SLOTWISE_CONFIG", "client.toml").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(1), Vec::new()));
}
