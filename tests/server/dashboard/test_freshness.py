"""The dashboard follows a live cluster, and says so when it can't."""

import json
import re
import time
from contextlib import closing, contextmanager
from unittest.mock import patch

import psutil
import pytest
from playwright.sync_api import expect

import peerfold
from peerfold.client.history.trim import trim
from peerfold.log.address import open_log
from peerfold.replica.language.entry import pack

from support.broker import free_ports
from support.cluster import Cluster, wait_until
from support.services import python
from support.serving import fetch, serving
from support.shown import showing

pytestmark = pytest.mark.xdist_group("browser")
SINCE = r"since \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC"


@contextmanager
def frozen(log):
    """The server of this log."""
    [server] = (each for each in psutil.Process().children() if str(log) in each.cmdline())
    server.suspend()
    try:
        yield
    finally:
        server.resume()


def expect_warning(page, cause):
    expect(page.get_by_role("alert")).to_contain_text(re.compile(f"{cause}.*{SINCE}"))
    expect(page.locator("#freshness .badge").first).to_have_text("Stale")
    expect(page.locator("#freshness")).not_to_contain_text("agree")


def expect_live(page):
    expect(page.get_by_role("alert")).to_be_empty()
    expect(page.locator("#freshness .badge").first).to_have_text("Live")


@pytest.mark.slow
def test_a_slots_page_follows_it_from_a_node_that_dies_and_nothing_is_ready_once_all_have(page, cluster, keep):
    cluster.join("n1", "n2", peers=1)
    cluster.submit("kv", 1)
    [first] = cluster.wait_for_owners("kv", 1).values()
    with serving("serve", "--log", cluster.address, "--listen", "0") as url:
        page.goto(f"{url}?slot=kv/t/0")
        expect(page.locator("#freshness")).to_contain_text("LiveDigests agree")
        expect(page.locator("#slot")).to_contain_text(f"Held by{first.node}Token{first.token}")
        page.get_by_role("link", name="kv", exact=True).first.focus()
        cluster.nodes[first.node].kill()
        [second] = cluster.wait_for_owners("kv", 1, not_on=[first.node]).values()
        expect(page.locator("#slot")).to_contain_text(f"Held by{second.node}Token{second.token}Stateready")
        expect(page.locator("#events")).to_contain_text(f"is claimed by {second.node} with token {second.token}")
        expect(page.locator(":focus")).to_have_text("kv")

        page.get_by_role("link", name="Overview").click()
        expect(page.locator("#losses")).to_contain_text(
            re.compile(f"{first.node} crashed.*kv/t/0 went to {second.node}")
        )
        expect(ago := page.locator("#losses .dim")).not_to_have_text(ago.text_content(), timeout=20_000)
        expect(page.locator("#totals")).to_contain_text("1 of 1workers ready")
        cluster.client.hold(second.node, "1h")
        cluster.pull_the_plug(second.node)
        expect_warning(page, "No node has been heard ")
        expect(page.locator("#totals")).to_contain_text("0 of 1workers ready")
        expect(page.locator("#trouble")).to_contain_text(f"silent{second.node}its heartbeats have stopped")
        expect(page.locator("#jobs .badge")).to_have_text("unknown")
        keep("silent")

        # With no node left, no entry comes to count the hold down.
        cluster.append(
            {"command": "leave", "node": second.node, "process": cluster.client.replica().members[second.node].process}
        )
        expect(hold := page.locator("#trouble tr", has_text="its slots are held for")).to_be_visible()
        expect(hold).not_to_have_text(hold.text_content())


def test_a_jobs_page_has_its_endpoints_and_output_and_what_people_wrote_stays_text(page, cluster, keep):
    markup = "<img/src=x/onerror=alert(1)><b>bold</b>"
    cluster.join("n1")
    cluster.client.reason = markup
    program = f"import signal; print({markup!r}, flush=True); signal.pause()"
    web = {"name": "<b>", "command": python(program), "peers": 1, "ports": ["http"]}
    cluster.client.submit({"id": "a&job=<i>", "output": "shared", "tasks": [web]})
    with serving("serve", "--log", cluster.address, "--listen", "0") as url:
        page.goto(url)
        page.locator("#jobs").get_by_role("link").click()
        expect(page.locator("#output pre")).to_have_text(f"[<b>/0] {markup}")
        [endpoint] = cluster.client.endpoints("a&job=<i>")["endpoints"]
        expect(page.locator("#slots")).to_contain_text(f"http {endpoint['address']}:{endpoint['ports']['http']}")
        keep("output")
        cluster.client.kill("a&job=<i>")
        expect(page.locator("#job")).to_contain_text(f"killed on request: {markup}")
        expect(page.locator("#events")).to_contain_text("is now killed")
        expect(page.locator("img")).to_have_count(0)
        expect(page.locator("b, i", has_text=re.compile("."))).to_have_count(0)


@pytest.mark.slow
def test_a_frozen_server_a_network_cut_and_a_deleted_log_are_told_and_clear_by_themselves(page, tmp_path):
    (folder := tmp_path / "log").mkdir()
    peerfold.init(log := folder / "log.db")
    with serving("serve", "--log", log, "--listen", "0") as url:
        page.goto(url)
        expect(page.locator("#freshness")).to_contain_text("LiveDigests not compared")
        with frozen(log):
            expect_warning(page, "The server does not answer")
        expect_live(page)

        page.context.set_offline(True)
        page.get_by_role("link", name="Events").click()
        expect_warning(page, "Check your network|The server does not answer")
        page.context.set_offline(False)
        expect_live(page)
        expect(page.locator("#events")).to_contain_text("lease = 5s")

        folder.rename(tmp_path / "gone")
        expect_warning(page, "The log can't be followed")
        folder.mkdir()
        peerfold.init(log, lease="7s")
        expect_live(page)
        expect(page.locator("#events")).to_contain_text("lease = 7s")


def test_a_file_that_is_deleted_is_stale_and_one_that_changes_is_read_again(page, tmp_path):
    with showing(tmp_path, [{"command": "join", "node": "n1", "peers": 1}]) as url:
        page.goto(url)
        expect(page.locator("#nodes strong")).to_have_text("n1")
        (tmp_path / "pool.jsonl").unlink()
        expect_warning(page, "The file can no longer be read: No such file")
        (tmp_path / "pool.jsonl").write_text('{"command": "join", "node": "n2", "peers": 1}\n')
        expect(page.locator("#nodes strong")).to_have_text("n2")
        expect(page.get_by_role("alert")).to_be_empty()


@pytest.mark.slow
def test_a_changed_token_and_a_trimmed_log_are_told_in_the_pages_own_terms(page, tmp_path):
    peerfold.init(log := tmp_path / "log.db")
    with peerfold.connect(log) as client, closing(open_log(log)) as opened:
        client.configure({"half_life": "1h"})
        trim(opened, tmp_path / "archive")
    [port], old, new = free_ports(1), "the-first-of-two-tokens", "the-second-of-two-tokens"

    def server(token, *options):
        (tmp_path / "token").write_text(token)
        return serving("serve", "--log", log, "--listen", port, "--token-file", tmp_path / "token", *options)

    with server(old):
        page.goto(f"http://anyone:{old}@127.0.0.1:{port}/?page=queues")
        expect(page.locator("#usage")).to_contain_text("has been trimmed, and this server knows nothing before")
        page.get_by_role("link", name="Events").click()
        expect(page.locator("#events")).to_contain_text("this server has no events before offset 2")
        page.get_by_label("Moment").fill("0")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(
            "has been trimmed, and no longer has this moment. Choose a later"
        )
        expect(page.locator("body")).not_to_contain_text("--")
    with server(old, "--archive", tmp_path / "archive"):
        expect(page.locator("#events")).to_contain_text("sets rules = 2")
        expect(page.get_by_role("alert")).to_be_empty()

        # The log is live, and only what needs the archive can't be had.
        page.get_by_role("button", name="Latest").click()
        expect(page.locator("#events")).to_contain_text("sets half_life = 1h")
        (tmp_path / "archive").rename(tmp_path / "away")
        with peerfold.connect(log) as client:
            client.configure({"half_life": "2h"})
        expect(page.locator("#events .error")).to_contain_text(
            re.compile(f"There is no archive.*not been updated {SINCE}")
        )
        (tmp_path / "away").rename(tmp_path / "archive")
        expect(page.locator("#events")).to_contain_text("sets half_life = 2h")
        expect(page.locator("#events .error")).to_be_hidden()
    with server(new):
        expect(page.get_by_role("alert")).to_contain_text(
            re.compile("does not accept this browser's access token.*Reload the page")
        )
        page.goto(f"http://anyone:{new}@127.0.0.1:{port}/")
        expect_live(page)


@pytest.mark.slow
def test_a_frozen_broker_makes_the_page_stale_until_it_is_back(page, broker, tmp_path):
    with Cluster(tmp_path, broker.new_address(), lease=60) as cluster:
        cluster.join("n1")
        cluster.submit("kv", 1)
        with serving("serve", "--log", cluster.address, "--listen", "0") as url:
            page.goto(f"{url}?job=kv")
            expect(page.locator("#events")).to_contain_text("is claimed by n1")
            with broker.frozen(broker.leader(cluster.address)):
                expect_warning(page, "The log does not answer")
                page.get_by_role("link", name="Events").click()
                expect(page.locator("#events")).to_contain_text("The log can't be read just now")
            expect_live(page)
            cluster.submit("later", 1)
            expect(page.locator("#events")).to_contain_text("job later enters root.default")


def test_a_backlog_does_not_bring_a_dead_node_back(tmp_path):
    """The server has been frozen for a while, and then reads a heartbeat that is an hour old."""
    peerfold.init(log := tmp_path / "log.db")
    beats = [
        {"command": "join", "node": "n1", "peers": 1, "process": "p", "lease": "10m", "rules": 2},
        {"command": "heartbeat", "node": "n1", "process": "p", "beat": 1, "offset": 2**40, "digest": "d"},
    ]
    with serving("serve", "--log", log, "--listen", "0") as url, closing(open_log(log)) as opened:
        with frozen(log):
            with pytest.raises(TimeoutError):
                fetch(f"{url}api/pulse", timeout=2)
            with patch("time.time_ns", return_value=time.time_ns() - 3600 * 10**9):
                last = opened.append(list(map(pack, beats)))

        def caught_up():
            pulse = json.loads(fetch(f"{url}api/pulse")[1])
            return pulse["offset"] == last and not pulse["stale"] and pulse

        pulse = wait_until(caught_up, "it has read the backlog")
        assert pulse["all_silent_since"] == pulse["time"]
