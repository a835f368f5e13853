//! What goes into a running job, and what comes out of it.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    process::Stdio,
};

use crate::{
    plane::Plane,
    user::{HOLD, succeeded, until},
};

#[test]
fn run_passes_its_input_on_to_its_end() {
    let plane = Plane::lone(1, 1);
    let mut run = plane.command("run -- wc -c").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    run.stdin.take().unwrap().write_all(&vec![7; 3 << 20]).unwrap();
    assert_eq!(succeeded(run.wait_with_output().unwrap()), "3145728\n");

    let mut run = plane.command("run -- true").stdin(Stdio::piped()).spawn().unwrap();
    let _never_closed = run.stdin.take();
    assert!(run.wait().unwrap().success());
}

#[test]
fn a_forwarded_port_carries_both_ways_for_the_jobs_owner_alone() {
    let plane = Plane::lone(1, 1);
    let (job, server) = (plane.hold("").0, TcpListener::bind("127.0.0.1:0").unwrap());
    let arguments = format!("port-forward {job} 0:{}", server.local_addr().unwrap().port());
    plane.user("bob").assert_refuses(&arguments, "only");
    let (mut forward, mut address) = (plane.command(&arguments).stdout(Stdio::piped()).spawn().unwrap(), String::new());
    BufReader::new(forward.stdout.take().unwrap()).read_line(&mut address).unwrap();

    let mut client = TcpStream::connect(address.trim()).unwrap();
    client.write_all(b"question").and_then(|()| client.shutdown(std::net::Shutdown::Write)).unwrap();
    let (mut served, mut heard) = (server.accept().unwrap().0, String::new());
    served.read_to_string(&mut heard).and_then(|_| served.write_all(b", answer")).unwrap();
    drop(served);
    client.read_to_string(&mut heard).unwrap();
    forward.kill().and_then(|()| forward.wait()).unwrap();
    assert_eq!(heard, "question, answer");
}

#[test]
fn following_an_array_shows_a_later_task_while_an_earlier_one_runs() {
    let plane = Plane::lone(1, 2);
    let array = plane
        .submit("--array 1-3", &format!(r#"[ "$SLOTWISE_ARRAY_INDEX" = 1 ] || {{ printf crash; exit 1; }}; {HOLD}"#));
    let mut logs = plane.command(&format!("logs -f {array}")).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines: Vec<_> = BufReader::new(logs.stdout.as_mut().unwrap()).lines().take(2).map(Result::unwrap).collect();
    lines.sort();
    assert_eq!(lines, ["[2] crash", "[3] crash"]);
    plane.release(array + 1, 0);
    assert!(logs.wait().unwrap().success());
}

#[test]
fn yesterdays_job_is_easy_to_find_with_its_last_lines_and_what_it_used() {
    let plane = Plane::lone(1, 1);
    plane.submit("", "true");
    let job = plane.submit(
        "",
        &format!("seq 600000; printenv PYTHONUNBUFFERED; i=0; while [ $i -lt 200000 ]; do i=$((i + 1)); done; {HOLD}"),
    );
    plane.started(job, 1);
    until("its memory has been sampled", || plane.job(job)["used"]["peak_memory_mib"].is_u64());
    plane.release(job, 0);
    let used = plane.reaches(job, "succeeded")["used"].clone();
    assert!(
        used["cpu_seconds"].as_f64() > Some(0.05)
            && used["peak_memory_mib"].is_u64()
            && used["gpu_hours"].as_f64() > Some(0.0),
        "{used}"
    );
    assert_eq!(plane.run(&format!("logs {job} --tail 3")), "599999\n600000\n1\n");
    assert_eq!(plane.run("jobs --since 1d --limit 1 -q"), format!("{job}\n"));
}

#[test]
fn a_webhook_hears_once_of_an_array_and_only_where_the_operator_allows() {
    let (plane, server) = (Plane::lone(1, 2), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}/hook", server.local_addr().unwrap());
    let flags = format!("--array 1-3 --notify failure --notify-to {url}");
    plane.assert_refuses(&format!("submit {flags} -- true"), "policy.webhooks");
    plane.apply(&format!("policy.webhooks = [{url:?}]"));
    let failing = [(); 2].map(|()| {
        let array = plane.submit(&flags, "false");
        (1..=3).for_each(|task| drop(plane.reaches(array + task, "failed")));
        array
    });
    assert!(!plane.run("jobs --all --json").contains("/hook"));
    for array in failing {
        let (mut call, mut request) = (BufReader::new(server.accept().unwrap().0), Vec::new());
        call.read_until(b'}', &mut request).unwrap();
        call.get_mut().write_all(b"HTTP/1.1 204 OK\r\nConnection: close\r\n\r\n").unwrap();
        let request = String::from_utf8(request).unwrap();
        assert!(request.contains(&format!("Job {array} (sh) has ended as failed: 3 of its 3 tasks")), "{request}");
    }
}
