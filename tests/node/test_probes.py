"""Single probes, and what a check makes of them."""

import socket
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest

from peerfold.node.checks import Check
from peerfold.node.probes import _ask, _run
from peerfold.node.warden_link import Ending
from peerfold.replica.language.check_spec import CheckSpec


def test_an_answer_that_trickles_counts_as_none():
    def trickle():
        with listener.accept()[0] as link, suppress(OSError):
            link.sendall(b"HTTP/1.1 200 OK\r\nServer: ")
            while not is_over.wait(0.02):
                link.sendall(b"x")

    is_over = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (server := threading.Thread(target=trickle)).start()
        failure = _ask(*listener.getsockname(), "/", 300)
        is_over.set()
        server.join()
    assert failure.what == "GET / got no answer in 300ms"


def heard_after(statuses):
    """What a worker hears of a check whose command ends in these ways, and that may fail twice."""

    def probe():
        if not left:
            check.stop()
        ending = Ending(left.pop(0) if left else None, refusal=None)
        return _run(SimpleNamespace(run=lambda launch, timeout: ending), launch=None, timeout=1000)

    left, heard = list(statuses), []
    worker = SimpleNamespace(
        passed=lambda: heard.append("passed"), is_late=lambda why: heard.append(f"late: {why}"), failed=heard.append
    )
    check = Check(CheckSpec(command=("true",), interval=100, failures=2), probe, 600_000, worker)
    check.run()
    return heard


@pytest.mark.parametrize(
    ("statuses", "heard"),
    [
        ([0, None, None, None, 1, 0], ["passed"]),
        ([1, 1, 1, 1, 0], ["late: its command exited with status 1", "passed"]),
        ([127, 127], ["failed its check 2 times in a row: its command exited with status 127"]),
    ],
    ids=["lost with the lease", "warming up", "not found"],
)
def test_only_what_a_worker_is_to_blame_for_counts(statuses, heard):
    assert heard_after(statuses) == heard
