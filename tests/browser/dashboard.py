"""Uses the dashboard in Chromium, on a busy control plane whose leader is killed meanwhile.

    dashboard.py SLOTWISE CHROMIUM [FOLDER_FOR_SCREENSHOTS]
"""

import json
import math
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, Route, expect, sync_playwright

HOSTILE = "<script>window.hacked=1</script><img src=x onerror=window.hacked=1>"
SETTINGS = """
budgets = [
    { name = "research", share = 3 }, { name = "research/vision", share = 2 }, { name = "research/speech", share = 1 },
    { name = "product", share = 2 }, { name = "safety", share = 1 },
]
[[services]]
name = "chat"
command = ["sleep", "600"]
max_replicas = 12
day = "60s"
withdrawal = "0s"
demand = "demand.csv"
"""
# The timeline is a canvas, so this watches what is painted on it. A bar that lies ahead is an outline. A bar of no length
# is still a pixel wide, and may touch its neighbour by that much.
WATCH_BARS = """
window.overlaps = [];
const pen = CanvasRenderingContext2D.prototype;
for (const method of ["fillRect", "strokeRect"]) {
    const paint = pen[method];
    pen[method] = function (x, y, width, height) {
        paint.call(this, x, y, width, height);
        const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
        const is = (name) => this.fillStyle === colour(name).replace(/^#fff$/, "#ffffff");
        if (is("idle")) window.bars = [];
        if (["idle", "card", "ink"].some(is)) return;
        const bar = { x, y, width, height, isAhead: method === "strokeRect", isService: is("service") };
        const shared = (it, at, size) => Math.min(it[at] + it[size], bar[at] + bar[size]) - Math.max(it[at], bar[at]);
        const under = bars.find((it) => shared(it, "x", "width") > 1.01 && shared(it, "y", "height") > 0);
        if (under) overlaps.push([under, bar]);
        bars.push(bar);
    };
}
"""
slotwise_path, chromium, *screenshots = sys.argv[1:]


def slotwise(arguments: str, *more: str) -> str:
    return subprocess.run([slotwise_path, *arguments.split(), *more], check=True, capture_output=True, text=True).stdout.strip()


def ask(command: str) -> Any:
    return json.loads(slotwise(f"{command} --json"))


def demand(second: float) -> float:
    return 5 - 4 * math.cos(2 * math.pi * second / 60) + random.uniform(-0.6, 0.6)


def configure(folder: Path) -> None:
    random.seed(1)
    (folder / "demand.csv").write_text("time,gpus\n" + "".join(f"{n / 4},{demand(n / 4):.2f}\n" for n in range(-2400, 1)))
    (folder / "settings.toml").write_text(SETTINGS)
    slotwise(f"apply {folder}/settings.toml")


def keep_busy(done: threading.Event) -> None:
    began = time.monotonic()
    for number in range(600):
        budget, name = random.choice([("research/vision", "vit"), ("research/speech", "asr"), ("product", "rank"), ("safety", "eval")])
        length, shape = random.randint(8, 24), random.choice(["--gpus 1", "--gpus 2", "--gpus 2", "--gpus 4", "--gpus 4 --nodes 2"])
        contract = f"--min-runtime {random.choice([0, 4, 8, 12])}s --time-limit {length + 2}s --resumable --grace 0s"
        slotwise(f"submit --budget {budget} --name {name}-{number} {shape} {contract} -- sleep {length}")
        slotwise(f"demand chat {demand(time.monotonic() - began):.2f}")
        if done.wait(began + 1.3 * (number - 14) - time.monotonic()):
            return


def visit(page: Page, tab: str, text: str) -> None:
    page.get_by_role("navigation").get_by_role("link", name=tab).click()
    expect(page.get_by_role("main")).to_contain_text(text)


def photograph(page: Page, name: str) -> None:
    for folder in screenshots:
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            page.wait_for_timeout(2500)
            page.screenshot(path=f"{folder}/{name}-{scheme}.png", full_page=name == "plan")


def draw_no_bar_over_another(page: Page) -> None:
    """A gang is planned on the GPUs of replicas that have no known end, and a guess runs into a reservation."""

    def stage(route: Route) -> None:
        plan = route.fetch().json()
        now = datetime.fromisoformat(plan["now"])

        def bar(job: int, phase: str, node: int, gpus: int, start: int, end: int | None) -> dict[str, object]:
            times = [(now + timedelta(seconds=at)).isoformat() if at else "never" for at in (start, end)]
            owner = {"job": job, "name": "staged", "user": "staged", "budget": None, "service": None if end else "chat"}
            block = {"node": f"node-{node}", "first_gpu": 0, "gpus": gpus}
            return owner | block | {"phase": phase, "start": times[0], "protected_until": times[1], "end": times[1]}

        replicas = [bar(node, "running", node, 1, -20, None) for node in (1, 2)]
        gang = [bar(3, "planned", node, 4, 10, 20) for node in (1, 2)]
        bars = [*replicas, *gang, bar(4, "planned", 3, 2, 5, 15), bar(5, "reserved", 3, 8, 10, 20)]
        route.fulfill(json=plan | {"bars": bars}, headers={"access-control-allow-origin": "*"})

    page.route("**/v1/timeline?*", stage)
    visit(page, "plan", "staged")
    bars, overlaps = page.evaluate("[bars, overlaps]")
    page.unroute_all(behavior="wait")
    assert not overlaps, overlaps[0]
    assert sum(bar["isAhead"] for bar in bars) == 3 and any(bar["isService"] for bar in bars), bars


def look_around(page: Page, job: str) -> None:
    main = page.get_by_role("main")
    visit(page, "plan", "research")
    photograph(page, "plan")
    visit(page, "services", "replicas ready")
    expect(main.locator("path.actual")).to_have_count(1)
    photograph(page, "services")
    visit(page, "queue", HOSTILE)
    photograph(page, "queue")
    main.get_by_role("link", name=job, exact=True).click()
    expect(main.locator(".output")).to_contain_text(HOSTILE)
    expect(main.locator(".output")).to_contain_text("step 3")
    photograph(page, "job")
    visit(page, "budgets", "GPU-hours over time")
    photograph(page, "budgets")
    slotwise("inject node-4 --gpu 5 --xid 48")
    visit(page, "nodes", "XID 48")
    photograph(page, "nodes")
    draw_no_bar_over_another(page)
    visit(page, "replicas", "3 of 3")
    photograph(page, "replicas")


def outlive_the_leader(page: Page, folder: Path) -> None:
    """The page came from the leader, which stays dead."""
    old = ask("status")["leader"]
    os.kill(int((folder / old / "pid").read_text()), signal.SIGKILL)
    expect(page.get_by_role("row", name=old)).to_contain_text("unreachable")
    slotwise("submit --name afterwards --gpus 0 -- sleep 600")
    visit(page, "queue", "afterwards")
    page.get_by_role("link", name="afterwards").click()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("cancelled")


def keep_to_roles(page: Page, job: str) -> None:
    page.get_by_role("button", name="Sign out").click()
    for token, seen in [("sw1_guess", "unknown or revoked"), (slotwise("token create wall --user wall --role viewer"), "wall · viewer")]:
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("body")).to_contain_text(seen)
    page.evaluate(f"location.hash = '#/job/{job}'")
    expect(page.get_by_role("main")).to_contain_text("and the admins can read it")
    expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
    visit(page, "nodes", "node-1")
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
    slotwise("token revoke wall --user wall")
    expect(page.get_by_label("Token")).to_be_visible()


def main(stack: ExitStack) -> None:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    os.environ["SLOTWISE_CONFIG"] = str(folder / "client.toml")
    dev = stack.enter_context(subprocess.Popen([slotwise_path, "dev", f"--dir={folder}", "--nodes=4", "--restart-delay=1h"]))
    stack.callback(dev.terminate)
    while not (folder / "client.toml").exists():
        assert dev.poll() is None
        time.sleep(0.1)
    configure(folder)
    script = 'echo "$0"; for step in $(seq 600); do echo "step $step"; sleep 1; done'
    job = slotwise("submit --budget safety --gpus 0 --time-limit 20m --name", HOSTILE, "--", "sh", "-c", script, HOSTILE)
    done = threading.Event()
    users = threading.Thread(target=keep_busy, args=[done])
    users.start()
    stack.callback(users.join)
    stack.callback(done.set)
    time.sleep(30 if screenshots else 0)

    page = stack.enter_context(sync_playwright()).chromium.launch(executable_path=chromium).new_page(viewport={"width": 1280, "height": 800})
    errors: list[str] = []
    requests: list[str] = []
    page.on("pageerror", lambda error: errors.append(str(error)))
    # A call that fails is logged too, and that is expected of a failover.
    page.on("console", lambda line: None if line.text.startswith("Failed to load") else errors.append(line.text))
    page.on("request", lambda request: requests.append(request.url))
    expect.set_options(timeout=60_000)
    page.add_init_script(WATCH_BARS)
    page.goto(slotwise("dashboard"))
    look_around(page, job)
    outlive_the_leader(page, folder)
    keep_to_roles(page, job)
    assert not errors and page.evaluate("window.hacked") is None, errors
    assert all(url.startswith("http://127.0.0.1:") and "sw1_" not in url for url in requests)
    print(f"The dashboard made {len(requests)} requests, all to the replicas, and raised no error.")


with ExitStack() as resources:
    main(resources)
