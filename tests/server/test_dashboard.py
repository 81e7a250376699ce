"""The dashboard in a real browser. With PEERFOLD_SCREENSHOTS set to a folder, each test leaves a picture there."""

import json
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from peerfold.client.files.jsonl import to_line

from support import unrest
from support.fleet import catch_up
from support.scenario import Scenario, task
from support.serving import serving

pytestmark = pytest.mark.xdist_group("browser")
expect.set_options(timeout=60_000)
HOUR, NOON = 3_600_000, 1_900_065_600_000
FIRST_PEER = {"x": 4, "y": 20}


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("the dashboard's tests need chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser, request):
    page, errors, hosts = browser.new_page(viewport={"width": 1360, "height": 800}), [], set()
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
    page.on("request", lambda sent: hosts.add(sent.url.split("/")[2].partition(":")[0]))
    yield page
    page.close()
    assert (errors, hosts) == ([], {"127.0.0.1"})


def keep(page, name):
    if folder := os.environ.get("PEERFOLD_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


def showing(folder, commands):
    (folder / "pool.jsonl").write_text("".join(json.dumps(each) + "\n" for each in commands))
    return serving("serve", "--log", folder / "pool.jsonl", "--listen", "0")


def submit(name, *tasks, **fields):
    return {"command": "submit", "user": "ci", "job": {"id": name, "tasks": tasks, **fields}}


def three_teams():
    queues = [{"name": "root.search", "guaranteed": {"cpu": 48}}, {"name": "root.speech", "guaranteed": {"gpu": 12}}]
    queues.append({"name": "root.vision", "guaranteed": {"gpu": 16}, "max": {"gpu": 24}})
    yield {"command": "configure", "queues": queues, "time": NOON}
    for number in range(1, 13):
        resources = {"cpu": 16, "memory": "64Gi", "gpu": 4 * (number > 4)}
        yield {"command": "join", "node": f"n{number:02}", "peers": 12, "resources": resources}
    small, gpu = {"cpu": 1, "memory": "2Gi"}, {"cpu": 2, "memory": "8Gi", "gpu": 1}
    yield submit("crawl", task("fetch", peers=40, resources=small), queue="root.search")
    stages = task("read", peers=4), task("parse", peers=16, after=["read"]), task("store", peers=6, after=["parse"])
    yield submit("index", *stages, queue="root.search")
    yield submit("segment", task("train", peers=20, resources=gpu), queue="root.vision", placement="tightly-pack")
    yield submit("dictate", task("tune", peers=8, resources=gpu), queue="root.speech", placement="tightly-pack")
    yield submit("depth", task("train", peers=8, resources=gpu), queue="root.vision")
    for name, count, start, hours in ("nightly", 12, 4, 5), ("release", 8, 7, 4):
        stage = {"resources": {"gpu": 1}, "count": count, "duration": f"{hours}h"}
        window = {"arrival": NOON + start * HOUR, "deadline": NOON + (start + hours) * HOUR}
        yield {"command": "reserve", "reservation": {"id": name, **window, "stages": [stage]}}
    yield {"command": "drain", "node": "n01", "user": "ops", "reason": "new kernel", "time": NOON + HOUR}


def with_workers_up(commands):
    scenario = Scenario()
    for command in commands:
        scenario.time = command.get("time", scenario.time)
        scenario.do(**{key: value for key, value in command.items() if key != "time"})
        yield command
        yield from (json.loads(to_line(step.entry)) for step in catch_up(scenario))


def test_it_shows_a_shared_pool_and_any_moment_of_it_and_a_slots_history(page, tmp_path):
    with showing(tmp_path, with_workers_up(three_teams())) as url:
        page.goto(url)
        expect(page.locator("#totals")).to_have_text("12, with 144 peers, 50 idle")
        expect(page.locator("#jobs tr", has_text="depth")).to_contain_text("root.vision")
        expect(page.locator("#jobs tr", has_text="index").locator("line")).to_have_count(2)
        expect(page.locator("#queues")).to_contain_text("20 used, 16 guaranteed, 24 at most")
        expect(page.locator("#plan")).to_contain_text("at most 20")
        expect(page.locator("#packing")).to_contain_text("gpu88%")
        page.get_by_label("Slot", exact=True).fill("crawl/fetch/0")
        page.keyboard.press("Enter")
        expect(page.locator("#history")).to_contain_text("its node is being drained")
        keep(page, "dashboard")

        page.get_by_label("Offset").fill("13")
        expect(page.locator("#job-totals")).to_have_text("1 running, 0 waiting")
        page.locator("#map").click(position={"x": 26, "y": 20})
        expect(page.locator("#history p").first).to_contain_text("at offset 13: allocated to n01/1, claimed by no node")
        page.get_by_role("button", name="Live").click()
        expect(page.locator("#job-totals")).to_have_text("4 running, 1 waiting")


def test_it_follows_a_live_cluster_and_what_people_wrote_stays_text(page, cluster):
    markup = "<img src=x onerror=alert(1)><b>bold</b>"
    cluster.join("n1")
    with serving("serve", "--log", cluster.address, "--listen", "0") as url:
        page.goto(url)
        expect(page.locator("#agreement")).to_have_text("digests agree")
        cluster.client.reason = markup
        cluster.submit("crawl", 1)
        [owner] = cluster.wait_for_owners("crawl", 1).values()
        cluster.submit("gone", 1)
        cluster.client.kill("gone")
        expect(page.locator("#jobs")).to_contain_text(f"killed on request: {markup}")
        page.locator("#map").click(position=FIRST_PEER)
        expect(page.locator("#history")).to_contain_text(f"claimed by n1 with token {owner.token}")
        expect(page.locator("#history")).to_contain_text(markup)
        expect(page.locator("img, #jobs b, #history b")).to_have_count(0)


@pytest.mark.slow
def test_ten_thousand_peers_make_a_small_page_whose_every_peer_and_job_can_be_reached(page, tmp_path):
    joins = [{"command": "join", "node": f"n{number:04}", "peers": 10} for number in range(1000)]
    with showing(tmp_path, joins + [submit(f"job{number}", task(peers=25)) for number in range(400)]) as url:
        page.goto(url)
        expect(page.locator("#totals")).to_have_text("1,000, with 10,000 peers, 0 idle")
        assert page.locator("*").count() < 2500
        page.locator("#map").click(position={"x": 3, "y": 3})
        expect(page.locator("#history")).to_contain_text("allocated to n0000/0")
        keep(page, "ten-thousand")
        page.get_by_label("Filter jobs").fill("job399")
        expect(page.locator("#jobs tr")).to_have_count(2)


def test_a_badge_shows_while_the_cluster_is_not_at_rest(page, tmp_path):
    with showing(tmp_path, [unrest.FIRST, *unrest.JOINS[:2], unrest.SUBMIT]) as url:
        page.goto(url)
        expect(page.get_by_text("not at rest")).to_be_visible()
        page.get_by_label("One entry back").click()
        expect(page.get_by_text("not at rest")).to_be_hidden()


def test_it_shows_an_arrays_progress_a_schedules_next_run_and_an_estimated_start(page, tmp_path):
    commands = [
        {"command": "configure", "rules": 2, "time": NOON},
        {"command": "join", "node": "n1", "peers": 2},
        submit("sweep", task(items=5000), time_limit="1h"),
        submit("wide", task(peers=2)),
        submit("nightly", task(), schedule="@daily"),
    ]
    with showing(tmp_path, commands) as url:
        page.goto(url)
        expect(page.locator("#jobs tr", has_text="sweep")).to_contain_text("0 of 5,000 items succeeded")
        expect(page.locator("#jobs tr", has_text="wide")).to_contain_text("estimated start 2030-03-18")
        expect(page.locator("#jobs tr").last).to_contain_text("@daily in UTC; next run due at 2030-03-19")
