"""Metrics, health and the guards, from real processes."""

import re
from base64 import b64encode

import pytest
from prometheus_client.parser import text_string_to_metric_families

from peerfold.log.address import open_log
from peerfold.replica.language.entry import pack
from peerfold.server import web
from peerfold.server.access import Endpoint

from support import unrest
from support.cluster import cli, wait_until
from support.serving import fetch, serving

TOKEN = "a-token-of-some-length"


def metrics(url):
    families = text_string_to_metric_families(fetch(f"{url}metrics")[1])
    return {sample.name.removeprefix("peerfold_"): sample.value for family in families for sample in family.samples}


def test_a_node_and_the_dashboard_report_what_happens(cluster):
    cluster.start("n1", "--metrics", "0")
    cluster.wait_to_say("n1", "joined at")
    node = re.search(r"http://127\.0\.0\.1:\d+/", cluster.said("n1"))[0]
    with serving("serve", "--log", cluster.address, "--listen", "0") as dashboard:
        wait_until(lambda: fetch(f"{node}healthz") == fetch(f"{dashboard}healthz") == (200, "ok\n"), "both are healthy")
        assert 0 < metrics(node)["lease_left_seconds"] <= cluster.lease
        failing = {"name": "t", "command": ["false"], "peers": 2, "node": "n1"}  # or they would be tried on `odd`
        cluster.client.submit({"id": "bad", "restart_delay": "1h", "tasks": [failing]})
        log = open_log(cluster.address)
        offset = log.append([b"garbage", pack({"command": "join", "node": "odd", "peers": 1, "process": "p"})])
        log.append(
            [pack({"command": "heartbeat", "node": "odd", "process": "p", "beat": 1, "offset": offset, "digest": "x"})]
        )
        log.close()
        expected = {
            "restarts_total": 2,
            "rejections_total": 1,
            "digest_mismatches_total": 1,
            "unclaimed_slots": 2,
            "log_up": 1,
        }
        for url in node, dashboard:
            wait_until(lambda url=url: expected.items() <= metrics(url).items(), f"{url} has counted it all")
            assert metrics(url)["apply_seconds_sum"] > 0 and "log_lag_entries" in metrics(url)
            assert fetch(f"{url}healthz") == (503, "its digest differs from that of odd\n")


def test_a_metric_says_when_the_cluster_is_not_at_rest(cluster):
    cluster.append(*unrest.JOINS, unrest.SUBMIT)
    with serving("serve", "--log", cluster.address, "--listen", "0") as url:
        assert (metrics(url)["at_rest"], fetch(f"{url}healthz")) == (0, (200, "ok\n"))
        cluster.append(*[{"command": "tick"}] * 8)
        wait_until(lambda: metrics(url)["at_rest"] == 1, "the ticks have done the work")


def test_the_dashboard_only_reads_and_answers_only_its_own_names_and_its_token(tmp_path):
    (log := tmp_path / "log.jsonl").write_text('{"command": "tick"}\n')
    (token := tmp_path / "token").write_text(f"{TOKEN}\r\n")
    bearer, basic = f"Bearer {TOKEN}", f"Basic {b64encode(f'anyone:{TOKEN}'.encode()).decode()}"
    with serving("serve", "--log", log, "--listen", "0", "--token-file", token, "--allow-host", "Board.test") as url:
        assert [fetch(url, Authorization=given)[0] for given in (bearer, basic)] == [200, 200]
        assert {fetch(url, Authorization=given)[0] for given in ("", "Bearer no", "Basic é", "Basic /w==")} == {401}
        hosts = "localhost:1", "board.test", "[::1]:80", "foreign.test", "localhost.foreign.test", "[", ""
        assert [fetch(url, Authorization=bearer, Host=host)[0] for host in hosts] == [200] * 3 + [421] * 4
        assert fetch(url, "POST", Authorization=bearer)[0] == 405
        assert {
            fetch(f"{url}api/totals?offset={bad}", Authorization=bearer)[0] for bad in ("x", -1, 5, "9" * 5000)
        } == {400}
        assert fetch(f"{url}api/slot?slot=job/t/{'9' * 5000}", Authorization=bearer)[0] == 400


def test_a_server_goes_by_its_machines_full_name(monkeypatch):
    monkeypatch.setattr("socket.getfqdn", lambda: "N1.Example.test")
    endpoint = web.serve(lambda _, respond: web.answer(respond, "200 OK", "ok"), Endpoint("127.0.0.1", 0), None)
    assert [fetch(f"http://{endpoint}/", Host=host)[0] for host in ("n1.example.test:1", "n1.other.test")] == [200, 421]


@pytest.mark.parametrize(
    "arguments",
    [["serve", "--listen", "0.0.0.0:0"], ["node", "--metrics", "[::]:0"], ["grpc", "--listen", "tcp://0.0.0.0:0"]],
)
def test_no_server_leaves_loopback_without_a_token(tmp_path, arguments):
    assert "needs a token" in cli(*arguments, "--log", tmp_path / "no.db", status=2).stderr


def test_a_metric_shows_nodes_that_have_died_with_nobody_left_to_evict_them(cluster):
    cluster.join("n1")
    with serving("serve", "--log", cluster.address, "--listen", "0") as url:
        wait_until(lambda: metrics(url)["nodes_silent"] == 0, "n1 is heard")
        cluster.pull_the_plug("n1")
        wait_until(lambda: metrics(url)["nodes_silent"] == 1, "a lease has passed")
