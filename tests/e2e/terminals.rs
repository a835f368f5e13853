//! Interactive sessions.

use std::{
    fs::File,
    io::Write,
    process::{Child, Stdio},
};

use crate::{
    plane::Plane,
    user::{User, until},
};

/// A client whose screen is a file.
struct Window {
    client: Child,
    screen: std::path::PathBuf,
}

impl Window {
    fn open(user: &User, arguments: &str) -> Self {
        let screen = user.folder.join(format!("screen of {arguments}"));
        let file = File::create(&screen).unwrap();
        let mut command = user.command(arguments);
        command.env("SHELL", "sh").stdin(Stdio::piped()).stdout(file.try_clone().unwrap()).stderr(file);
        Self { client: command.spawn().unwrap(), screen }
    }

    fn press(&mut self, keys: &str) {
        self.client.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    fn shows(&self, text: &str) {
        until(&format!("the screen shows {text:?}"), || std::fs::read_to_string(&self.screen).unwrap().contains(text));
    }

    fn exit_code(&mut self) -> Option<i32> {
        until("the client has gone", || self.client.try_wait().unwrap().is_some());
        self.client.wait().unwrap().code()
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let _ = (self.client.kill(), self.client.wait());
    }
}

#[test]
fn a_session_outlives_its_client_its_agent_and_the_leader() {
    let mut plane = Plane::start(1, 1);
    let mut first = Window::open(&plane, "run --pty");
    first.press("kept=4; [ -t 0 ] && echo on-$((kept + 1)); sleep 600\n");
    first.shows("on-5");
    drop(first);
    plane.restart("node-1");

    let mut second = Window::open(&plane, "attach 1");
    second.shows("on-5");
    second.press("\x03");
    second.shows("^C");
    plane.kill_leader();
    second.press("kept=$((kept * 2)); echo now-$kept\n");
    second.shows("now-8");
    second.press("\x1d");
    assert_eq!((second.exit_code(), &plane.job(1)["state"]), (Some(0), &"running".into()));

    let mut third = Window::open(&plane, "attach 1");
    third.press("exit $kept\n");
    assert_eq!(third.exit_code(), Some(8));
}

#[test]
fn a_session_is_warned_before_it_is_preempted_and_has_its_grace() {
    let plane = Plane::lone(1, 1);
    plane.apply("policy.max_free_grace = '10m'");
    let mut window = Window::open(&plane, "run --pty --min-runtime 0 --grace 10m");
    window.shows("this session is not protected");
    window.press("echo up-$((1 + 1))\n");
    window.shows("up-2");
    let urgent = plane.submit("", "test -e saved");
    window.shows("this session ends within 10m: preempted for job 2");
    window.press("touch saved; exit\n");
    assert_eq!(window.exit_code(), Some(1));
    plane.run(&format!("wait {urgent}"));
    plane.assert_refuses("attach 1", "ended as preempted");
    plane.assert_refuses("attach 2", "has no terminal");
}
