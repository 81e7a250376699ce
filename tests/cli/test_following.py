"""Commands that run for long: following events, and showing progress."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from itertools import islice

import peerfold
from peerfold.cli.show import progress

from support.cluster import PEERFOLD


def test_events_are_followed_and_name_the_node_that_the_worker_itself_records(cluster):
    cluster.join("n1", "n2")
    command = [*PEERFOLD, "events", "-f", "--since", "0", "--job", "crawl", "--json", "--log", cluster.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as following:
        try:
            cluster.submit("crawl", 1)
            [owner] = cluster.wait_for_owners("crawl", 1).values()
            first = [json.loads(line) for line in islice(following.stdout, 2)]
            cluster.client.kill("crawl")
            assert "kill" in (json.loads(line)["command"] for line in following.stdout)
        finally:
            following.kill()
    assert [(each["command"], each["node"]) for each in first] == [("submit", None), ("claim", owner.node)]
    who = json.loads(cluster.peerfold("who", "crawl/t/0", "--at", owner.token, "--json").stdout)
    assert (who["claim"]["node"], who["claim"]["token"]) == (owner.node, owner.token)


def test_progress_is_shown_only_on_a_terminal_and_is_cleared(monkeypatch):
    steps = list(peerfold.replay([{"command": "tick"}] * 3))
    assert progress.with_progress(steps) is steps
    screen, terminal = pty.openpty()
    monkeypatch.setattr(progress, "_EVERY_SECONDS", -1)
    with os.fdopen(terminal, "w") as stderr, monkeypatch.context() as patched:
        patched.setattr(sys, "stderr", stderr)
        assert list(progress.with_progress(steps)) == steps
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as reader, suppress(OSError):  # a terminal ends with an error
        while chunk := reader.read(4096):
            shown += chunk
    assert b"at offset 2, of 1970" in shown and shown.endswith(b"\r\x1b[K")
