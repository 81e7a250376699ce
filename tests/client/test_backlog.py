"""The last lines of output, for `logs --tail`."""

import pytest

from peerfold.client.output.backlog import Backlog
from peerfold.log.protocol import Unavailable

from support.in_process import typed


def test_each_slot_keeps_its_last_lines_and_what_comes_later_is_whole():
    backlog = Backlog(2)
    first = [("a", b"1\n2\n3"), ("b", b"x\n"), ("a", b"3\r3\n4")]
    assert list(backlog.shorten(first)) == [("a", b"33\r3\n"), ("a", b"4"), ("b", b"x\n")]
    assert list(backlog.shorten([("a", b"\n5\n6\n7\n")])) == [("a", b"\n5\n6\n7\n")]
    assert list(Backlog(0).shorten(first)) == []


def test_a_reading_that_fails_loses_no_line():
    def failing():
        yield "a", b"1\n2\n"
        raise Unavailable("no answer")

    backlog = Backlog(2)
    with pytest.raises(Unavailable):
        list(backlog.shorten(failing()))
    assert list(backlog.shorten([("a", b"3\n")])) == [("a", b"2\n"), ("a", b"3\n")]


@pytest.mark.parametrize("output", ["local", "shared"])
def test_logs_begins_with_the_last_lines(cluster, output):
    cluster.join("n1", peers=2)
    counting = {"name": "t", "command": ["seq", "5"], "peers": 2}
    cluster.client.submit({"id": "job", "output": output, "tasks": [counting]})
    cluster.client.wait("job", 60)
    asking = "--log", cluster.address, "--tail"
    assert typed("logs", "job/t/1", *asking, 2, "--follow").stdout == "4\n5\n"
    assert sorted(typed("logs", "job", *asking, 1).stdout.splitlines()) == ["[t/0] 5", "[t/1] 5"]
