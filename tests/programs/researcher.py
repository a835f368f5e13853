"""Reaches into a job with Jupyter, ssh and scp, and hears from one by mail and webhook."""

import email
import http.client
import http.server
import json
import os
import signal
import subprocess
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import websocket
from aiosmtpd.controller import Controller
from harness import SLOTWISE, ask, free_port, slotwise, start, start_cluster, until


def running(*arguments):
    job = slotwise("submit", *arguments).strip()
    until(f"job {job} runs", lambda: ask("show", job)["state"] == "running")
    return job


def jupyter(stack):
    remote, local = free_port(), free_port()
    flags = [f"--port={remote}", "--ip=127.0.0.1", "--allow-root", "--IdentityProvider.token=secret"]
    job = running("--gpus=2", "--", "jupyter", "server", *flags)
    start(stack, SLOTWISE, "port-forward", job, f"{local}:{remote}")
    kernel = {}

    def has_kernel():
        with suppress(OSError, http.client.HTTPException):
            connection = http.client.HTTPConnection("127.0.0.1", local)
            connection.request("POST", "/api/kernels?token=secret", "{}")
            kernel.update(json.load(connection.getresponse()))
        return bool(kernel)

    until("Jupyter has started a kernel", has_kernel)
    url = f"ws://127.0.0.1:{local}/api/kernels/{kernel['id']}/channels?token=secret"
    channels = websocket.create_connection(url, timeout=60, http_no_proxy=["127.0.0.1"])
    header = {"msg_id": "1", "msg_type": "execute_request", "session": "check", "username": "", "version": "5.3"}
    content = {"code": "import os; int(os.environ['SLOTWISE_JOB_ID']) + 1000", "silent": False}
    channels.send(json.dumps({"header": header, "parent_header": {}, "metadata": {}, "content": content}))
    while (message := json.loads(channels.recv()))["msg_type"] != "execute_result":
        pass
    assert message["content"]["data"]["text/plain"] == str(int(job) + 1000)
    print("the kernel has answered from inside the job")
    return job


def ssh(job):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key"], check=True)
    Path("config").write_text(f"""
        Host job-*
            ProxyCommand {SLOTWISE} ssh-proxy --key key.pub %h
            IdentityFile key
            StrictHostKeyChecking no
            UserKnownHostsFile /dev/null
            LogLevel ERROR
    """)
    seen = subprocess.check_output(["ssh", "-F", "config", f"job-{job}", "echo $SLOTWISE_JOB_ID $CUDA_VISIBLE_DEVICES"])
    gpus = ask("show", job)["attempts"][0]["ranks"][0]["gpus"]
    assert seen.decode() == f"{job} {gpus[0]},{gpus[1]}\n", seen
    Path("sent").write_bytes(os.urandom(5 << 20))
    there = f"job-{job}:{os.getcwd()}/copied"
    subprocess.run(["scp", "-F", "config", "sent", there], check=True)
    subprocess.run(["scp", "-F", "config", there, "back"], check=True)
    assert Path("back").read_bytes() == Path("sent").read_bytes()
    print("ssh has landed in the job, and scp has copied 5 MiB there and back")


def notices(stack, folder):
    mails, posts, smtp_port, http_port = [], [], free_port(), free_port()

    class Mailbox:
        async def handle_DATA(self, server, session, envelope):
            mails.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content)["Subject"]))
            return "250 OK"

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    hook = f"http://127.0.0.1:{http_port}/hooks"
    policy = f'webhooks = ["{hook}"]\nmail_domains = ["lab.test"]\nmail_relay = "smtp://127.0.0.1:{smtp_port}"'
    Path("policy.toml").write_text(f"[policy]\n{policy}")
    slotwise("apply", "policy.toml")
    Path("mail.sbatch").write_text("#!/bin/sh\n#SBATCH --mail-type=BEGIN,FAIL --mail-user=ann\nexit 3\n")
    mailing = slotwise("submit", "mail.sbatch").strip()
    array = slotwise("submit", "--array=1-5", "--notify=start,end", f"--notify-to={hook}/1", "true").strip()
    until("they have ended", lambda: not {job["name"] for job in ask("jobs")} & {"true", "mail.sbatch"})

    # Nobody listens until the leader under which they arose is dead.
    os.kill(int((folder / ask("status")["leader"] / "pid").read_text()), signal.SIGKILL)
    relay = Controller(Mailbox(), "127.0.0.1", smtp_port)
    relay.start()
    server = http.server.HTTPServer(("127.0.0.1", http_port), Hook)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stack.callback(relay.stop)
    until("the mails and the posts have come", lambda: len(mails) >= 2 and len(posts) >= 2)
    subjects = [f"Job {mailing} (mail.sbatch) has {what}" for what in ("started", "ended as failed")]
    assert mails == [(["ann@lab.test"], subject) for subject in subjects], mails
    assert [(post["job"], post["event"]) for post in posts] == [(int(array), "start"), (int(array), "end")], posts


with ExitStack() as resources:
    home = start_cluster(resources, 2, 4)
    os.chdir(home)
    ssh(jupyter(resources))
    notices(resources, home)
