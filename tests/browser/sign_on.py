"""Logs in through Glewlwyd in Chromium, from the command line and from the dashboard.

    sign_on.py SLOTWISE CHROMIUM GLEWLWYD_PACKAGE
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
import urllib.error
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from glewlwyd import PASSWORD, Glewlwyd, free_port, start
from playwright.sync_api import Page, expect, sync_playwright
from slotwise import Client, Refused

# Glewlwyd does not undo the URL encoding that OAuth asks of a secret, so this one needs none.
SECRET = "shared-with-the-provider"
USERS = {"ann": ["vision", "oncall"], "bob": ["speech"], "cat": ["vision"], "dan": []}
SETTINGS = """
budgets = [{{ name = "vision", share = 1, members = ["@vision"] }}, {{ name = "speech", share = 1, members = ["@speech"] }}]
[policy]
operators = ["@oncall"]
login_life = "{life}"
sign_on = {{ issuer = "{issuer}", user_claim = "preferred_username" }}
"""
slotwise_path, chromium, package = sys.argv[1:]


class Site:
    """A provider, a control plane that trusts it, and a browser."""

    def __init__(self, stack: ExitStack) -> None:
        self.folder = folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.provider = Glewlwyd(stack, Path(package), folder)
        port, rpc, self.login_port = free_port(), f"127.0.0.1:{free_port()}", free_port()
        self.api = f"127.0.0.1:{port}"
        self.provider.add_client(SECRET, [f"http://127.0.0.1:{self.login_port}/", f"http://{self.api}/"])
        for name, groups in USERS.items():
            self.provider.add_user(name, groups)
        (folder / "secret").write_text(f"{SECRET}\n")
        replica = [f"--dir={folder}/replica", f"--api={self.api}", f"--authority={folder}/authority.pem"]
        self.run("admin", "init", *replica, f"--config={self.config('admin')}")
        secret = f"--sign-on-secret-file={folder}/secret"
        start(stack, port, slotwise_path, "server", "--name=one", *replica, f"--rpc={rpc}", secret)
        # Jobs are taken only once there is a node.
        node = [f"--dir={folder}/node", f"--replica={rpc}", "--simulated-gpus=8", "--single-user", "--with-parent"]
        join = os.environ | {"SLOTWISE_JOIN": self.run("admin", "node token")}
        agent = stack.enter_context(subprocess.Popen([slotwise_path, "agent", "--name=node-1", *node], env=join))
        stack.callback(agent.terminate)
        while "ready" not in self.run("admin", "nodes"):
            assert agent.poll() is None, "the agent has stopped"
            time.sleep(0.1)
        self.browser = stack.enter_context(sync_playwright()).chromium.launch(executable_path=chromium)

    def config(self, user: str) -> Path:
        return self.folder / f"{user}.toml"

    def kept(self, user: str) -> dict[str, Any]:
        return tomllib.loads(self.config(user).read_text())

    def spawn(self, user: str, command: str, *more: str) -> subprocess.Popen[str]:
        environment = os.environ | {"SLOTWISE_CONFIG": str(self.config(user))}
        arguments = [slotwise_path, *command.split(), *more]
        return subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def run(self, user: str, command: str, *more: str) -> str:
        process = self.spawn(user, command, *more)
        output, complaint = process.communicate()
        assert process.returncode == 0, f"{user}: {command}: {complaint}"
        return output.strip()

    def refusal(self, user: str, command: str) -> str:
        process = self.spawn(user, command)
        complaint = process.communicate()[1].strip()
        assert process.returncode != 0, f"{user} could run {command}"
        return complaint

    def set_login_life(self, life: str) -> None:
        (self.folder / "settings.toml").write_text(SETTINGS.format(life=life, issuer=self.provider.issuer))
        self.run("admin", f"apply {self.folder}/settings.toml")

    def accepts(self, token: str) -> bool:
        request = urllib.request.Request(f"http://{self.api}/v1/me", headers={"Authorization": f"Bearer {token}"})
        try:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30).close()
        except urllib.error.HTTPError as error:
            assert error.code in (401, 403), error
            return False
        return True

    def await_expiry(self, *tokens: str) -> None:
        deadline = time.monotonic() + 60
        while any(map(self.accepts, tokens)):
            assert time.monotonic() < deadline, "a token has outlived policy.login_life"
            time.sleep(0.2)

    @contextmanager
    def page(self) -> Iterator[Page]:
        """In a browser that the provider has not seen before."""
        with self.browser.new_context() as context:
            yield context.new_page()

    @contextmanager
    def waiting_login(self, user: str) -> Iterator[tuple[subprocess.Popen[str], str]]:
        """`slotwise login`, and the link that it has printed."""
        with self.spawn(user, f"login {self.api} --port {self.login_port}") as login:
            try:
                assert login.stderr
                said = [login.stderr.readline() for _ in range(3)]
                assert said[2].startswith(self.provider.issuer), said
                yield login, said[2].strip()
            finally:
                login.kill()

    def log_in(self, user: str) -> str:
        with self.waiting_login(user) as (login, link), self.page() as page:
            page.goto(link)
            authenticate(page, user)
            expect(page.locator("body")).to_contain_text("go back to the terminal")
            return login.communicate(timeout=60)[1].strip()


def authenticate(page: Page, user: str) -> None:
    """On the provider's own pages. It asks for consent at a user's first login."""
    page.get_by_placeholder("Your username").fill(user)
    page.get_by_placeholder("Your password").fill(PASSWORD)
    page.get_by_role("button", name="OK").click()
    consent, done = page.get_by_role("button", name="Grant access"), page.get_by_text("What do you wish for?")
    expect(consent.or_(done)).to_be_visible()
    if consent.is_visible():
        page.get_by_role("checkbox", name="profile").check()
        page.get_by_role("checkbox", name="offline_access").check()
        consent.click()
        expect(done).to_be_visible()
    page.get_by_role("button", name="Continue").click()


def python_refusal(client: Client) -> Refused:
    try:
        client.get("me")
    except Refused as refusal:
        return refusal
    raise AssertionError("the Python client got in")


def the_button_shows_only_once_there_is_a_provider(site: Site) -> None:
    assert "there is no provider" in site.refusal("ann", f"login {site.api} --port {site.login_port}")
    with site.page() as page:
        with page.expect_response(re.compile("/v1/sign-on")):
            page.goto(f"http://{site.api}/")
        expect(page.get_by_role("button", name="Use single sign-on")).to_be_hidden()
        site.set_login_life("1h")
        page.reload()
        expect(page.get_by_role("button", name="Use single sign-on")).to_be_visible()


def groups_give_a_budget_and_the_operator_role(site: Site) -> None:
    for user, role, budget in [("ann", "operator", "vision"), ("bob", "user", "speech"), ("dan", "user", None)]:
        said = site.log_in(user)
        assert f"Logged in as {user}, with the role {role}" in said and "renews itself" in said, said
        assert site.config(user).stat().st_mode & 0o077 == 0
        job = site.run(user, "submit --gpus 1 -- true")
        assert Client(site.config(user)).job(int(job))["budget"] == budget
    assert "member" in site.refusal("bob", "submit --budget vision --gpus 1 -- true")
    assert "operator" in site.refusal("bob", "drain node-1 --reason test")
    site.run("ann", "drain node-1 --reason test")


def the_dashboard_signs_on_and_returns_to_its_page(site: Site) -> None:
    with site.page() as page:
        page.goto(f"http://{site.api}/#/nodes")
        page.get_by_role("button", name="Use single sign-on").click()
        authenticate(page, "ann")
        expect(page.get_by_role("banner")).to_contain_text("ann · operator")
        expect(page).to_have_url(f"http://{site.api}/#/nodes")
        page.get_by_role("button", name="Undrain").click()
        expect(page.get_by_role("button", name="Drain", exact=True)).to_be_visible()


def a_true_code_with_a_wrong_state_is_not_taken(site: Site) -> None:
    def falsified(link: str) -> str:
        return re.sub(r"([?&]state=)[^&]*", r"\1wrong", link)

    with site.waiting_login("cat") as (login, link), site.page() as page:
        page.goto(falsified(link))
        authenticate(page, "cat")
        expect(page.locator("body")).to_contain_text("not the login that the terminal is waiting for")
        assert "code=" in page.url and login.poll() is None and not site.config("cat").exists()
        page.goto(link)
        page.get_by_role("button", name="Continue").click()
        assert "Logged in as cat" in login.communicate(timeout=60)[1]
    with site.page() as page:
        page.goto(f"http://{site.api}/")
        with page.expect_request(f"{site.provider.issuer}/auth?*") as sent:
            page.get_by_role("button", name="Use single sign-on").click()
        page.wait_for_url("**/login.html?*")
        page.goto(falsified(sent.value.url))
        authenticate(page, "cat")
        expect(page.get_by_role("alert")).to_contain_text("the answer to another login")
        assert page.evaluate("sessionStorage.getItem('token')") is None


def a_user_who_is_disabled_here_has_no_way_in(site: Site) -> None:
    site.log_in("bob")
    # Each try uses up a refresh token, so the Python client has a login of its own.
    site.config("bob").rename(site.config("bob-python"))
    site.log_in("bob")
    tokens = [site.kept("bob")["token"], site.run("bob", "token create laptop")]
    assert all(map(site.accepts, tokens))
    site.run("admin", "user disable bob --reason left")
    assert not any(map(site.accepts, tokens))
    assert "disabled" in (said := site.refusal("bob", "jobs")), said
    assert "disabled" in (said := str(python_refusal(Client(site.config("bob-python"))))), said
    site.config("bob").unlink()
    assert "disabled" in (said := site.log_in("bob")) and not site.config("bob").exists(), said
    with site.page() as page:
        page.goto(f"http://{site.api}/")
        page.get_by_role("button", name="Use single sign-on").click()
        authenticate(page, "bob")
        expect(page.get_by_role("alert")).to_contain_text("disabled")
    site.run("admin", "user enable bob")
    assert "Logged in as bob" in site.log_in("bob") and not any(map(site.accepts, tokens))


def the_command_line_and_python_take_turns_to_renew(site: Site) -> None:
    site.set_login_life("3s")
    site.log_in("ann")
    client = Client(site.config("ann"))
    for uses_python in (False, True, False, True):
        old = site.kept("ann")
        site.await_expiry(old["token"], client.transport.config["token"])
        assert "ann" in (client.get("me")["user"] if uses_python else site.run("ann", "whoami"))
        assert site.kept("ann")["refresh_token"] != old["refresh_token"]
        assert site.config("ann").stat().st_mode & 0o077 == 0


def commands_that_renew_at_once_keep_the_login(site: Site) -> None:
    for _ in range(2):
        site.await_expiry(site.kept("ann")["token"])
        with ThreadPoolExecutor(6) as pool:
            commands = [pool.submit(site.run, "ann", "jobs") for _ in range(3)]
            for call in commands + [pool.submit(Client(site.config("ann")).get, "me") for _ in range(3)]:
                call.result()


def a_renewal_takes_the_providers_new_groups(site: Site) -> None:
    site.provider.set_groups("ann", ["speech"])
    site.await_expiry(site.kept("ann")["token"])
    me = Client(site.config("ann")).get("me")
    assert (me["role"], me["groups"]) == ("user", ["@speech"]), me


def a_user_who_is_disabled_or_deleted_at_the_provider_cannot_renew(site: Site) -> None:
    for user, shut_out in [("cat", site.provider.disable_user), ("dan", site.provider.delete_user)]:
        site.log_in(user)
        site.config(user).rename(site.config("python"))
        site.log_in(user)
        shut_out(user)
        site.await_expiry(site.kept(user)["token"])
        assert "the provider refused" in (said := site.refusal(user, "jobs")), said
        assert "the provider refused" in (said := str(python_refusal(Client(site.config("python"))))), said


def a_provider_that_does_not_answer_ends_no_login(site: Site) -> None:
    site.await_expiry(site.kept("ann")["token"])
    site.provider.process.send_signal(signal.SIGSTOP)
    try:
        assert "reach the provider" in (said := site.refusal("ann", "jobs")) and "slotwise login" not in said, said
    finally:
        site.provider.process.send_signal(signal.SIGCONT)
    site.run("ann", "jobs")


def a_wrong_secret_is_named_as_the_cause(site: Site) -> None:
    site.provider.change_secret("another")
    assert "--sign-on-secret-file" in (said := site.log_in("bob")), said


with ExitStack() as resources:
    expect.set_options(timeout=30_000)
    shared = Site(resources)
    for check in (
        the_button_shows_only_once_there_is_a_provider,
        groups_give_a_budget_and_the_operator_role,
        the_dashboard_signs_on_and_returns_to_its_page,
        a_true_code_with_a_wrong_state_is_not_taken,
        a_user_who_is_disabled_here_has_no_way_in,
        the_command_line_and_python_take_turns_to_renew,
        commands_that_renew_at_once_keep_the_login,
        a_renewal_takes_the_providers_new_groups,
        a_user_who_is_disabled_or_deleted_at_the_provider_cannot_renew,
        a_provider_that_does_not_answer_ends_no_login,
        a_wrong_secret_is_named_as_the_cause,
    ):
        check(shared)
        print(f"ok: {check.__name__.replace('_', ' ')}", flush=True)
