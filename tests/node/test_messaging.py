"""What `send` and `messages` promise, over real sockets."""

import os
import pickle
import subprocess
import sys
import threading
from collections import Counter, defaultdict
from types import SimpleNamespace

import msgpack
import pytest
import zmq

import peerfold
from peerfold.node.messaging.frames import FRAME_BYTES, VALUE_BYTES, Frame, Header, Kind, unpack_batch
from peerfold.node.messaging.keys import slot_of
from peerfold.node.messaging.outbox import Outbox

from support.bench import Bench, Tap, stage
from support.cluster import wait_until


def sending(values):
    def source(ctx):
        for index, value in list(enumerate(values))[ctx.position or 0 :]:
            ctx.send(value, position=index + 1)

    return source


def keeping(got, name="sink"):
    def sink(ctx):
        for value in ctx.messages():
            got[ctx.task, ctx.slot].append(value)

    sink.__name__ = name
    return sink


def test_each_task_downstream_gets_every_value_once_by_key_or_shared_evenly():
    got, values = defaultdict(list), [{"key": f"k{number % 20}", "n": number} for number in range(90)]
    source, shared, grouped = sending(values), keeping(got, "shared"), keeping(got, "grouped")
    with Bench(stage(source), stage(shared, 3, [source]), stage(grouped, 4, [source], group_by="key")) as bench:
        bench.wait_for_the_end()
    for task in "shared", "grouped":
        assert sorted(value["n"] for (name, _), each in got.items() if name == task for value in each) == list(
            range(90)
        )
    assert all(got["shared", slot] for slot in range(3)), "how many each gets depends on how soon it connects"
    for slot in range(4):
        assert got["grouped", slot] == [value for value in values if slot_of(value["key"], 4) == slot] != []


def test_a_colocated_set_keeps_its_traffic():
    def source(ctx):
        for _ in range(10):
            ctx.send(ctx.slot)

    got = defaultdict(list)
    with Bench(stage(source, 3), stage(keeping(got), 3, [source]), task_scheduler="colocated") as bench:
        bench.wait_for_the_end()
    assert got == {("sink", slot): [slot] * 10 for slot in range(3)}


def test_a_slow_receiver_is_passed_over_by_a_shared_task():
    got, go_on = Counter(), threading.Event()

    def sink(ctx):
        for _ in ctx.messages():
            got[ctx.slot] += 1
            assert ctx.slot or go_on.wait(60)

    source = sending([bytes(1000)] * 10_000)
    with Bench(stage(source), stage(sink, 2, [source])) as bench:
        wait_until(lambda: got[1] > 9000, "the other has had nearly all")
        go_on.set()
        bench.wait_for_the_end()
    assert got.total() == 10_000


def test_values_arrive_as_they_were_when_they_were_sent():
    def source(ctx):
        value = {"bytes": b"\xff", 1: [None, 2.5], (1, (2, 3)): "é"}
        ctx.send(value)
        value.clear()
        ctx.send(bytes(VALUE_BYTES - 5))

    got = defaultdict(list)
    with Bench(stage(source), stage(keeping(got), 1, [source])) as bench:
        bench.wait_for_the_end()
    assert got["sink", 0] == [{"bytes": b"\xff", 1: [None, 2.5], (1, (2, 3)): "é"}, bytes(VALUE_BYTES - 5)]


@pytest.mark.parametrize(
    ("value", "position", "problem"),
    [
        (object(), 1, "can not serialize 'object'"),
        ({"other": 1}, 1, "task sink is grouped by 'key', which {'other': 1} does not have"),
        ({"key": {}}, 1, "a key is text, bytes, a number, None or a list of those, and not dict"),
        ({"key": bytes(VALUE_BYTES)}, 1, "a value is at most 8,388,608 bytes"),
        ({"key": 1}, {0: 7}, "the keys in a position must be text"),
        ({"key": 1}, "x" * 5000, "a position in this job is at most 4,096 bytes"),
    ],
    ids=range(6),
)
def test_what_cannot_be_sent_is_refused_at_once(value, position, problem):
    def source(ctx):
        ctx.send(value, position=position)

    with Bench(stage(source), stage(keeping({}), 1, [source], group_by="key")) as bench:
        assert problem in str(wait_until(lambda: bench.errors, "it has raised")[0])


def test_a_job_that_is_no_stream_says_so():
    names = {f"PEERFOLD_{name}": "1" for name in ("JOB", "TASK", "SLOT", "TOKEN", "NODE")}
    with pytest.raises(RuntimeError, match="job 1 is no stream: for that, every task is a function"):
        peerfold.Context(names).send(1)


def test_keys_hash_alike_in_every_process_and_equal_keys_alike():
    keys = ["a", "é", b"a", 7, -1.5, None, [1, "x"]]
    script = f"from peerfold.node.messaging.keys import slot_of; print([slot_of(key, 1000) for key in {keys!r}])"
    printed = subprocess.check_output([sys.executable, "-P", "-c", script], env=os.environ | {"PYTHONHASHSEED": "9"})
    assert printed.decode().strip() == str([slot_of(key, 1000) for key in keys])
    assert (
        len({slot_of(key, 1000) for key in (1, 1.0, True)}) == len({slot_of(key, 1000) for key in ((1,), [1.0])}) == 1
    )
    spread = Counter(slot_of(key, 8) for key in range(0, 64_000, 8))
    assert min(spread[slot] for slot in range(8)) > 850


def test_a_checkpoint_waits_for_every_flush_and_covers_what_the_hooks_send():
    flushing, may_flush, got = threading.Event(), threading.Event(), defaultdict(list)

    def source(ctx):
        ctx.send(5, position={"line": 1})
        ctx.stopping.wait()

    def adder(ctx):
        held = []

        @ctx.on_flush
        def flush():
            if held:
                flushing.set()
                may_flush.wait()
                ctx.send(held.pop() + 1)

        for value in ctx.messages():
            held.append(value)

    def positions():
        return [each.positions for each in bench.asked("checkpoint") if each.positions]

    with Bench(stage(source), stage(adder, 1, [source]), stage(keeping(got), 1, [adder])) as bench:
        assert flushing.wait(60)
        assert (positions(), got) == ([], {})
        may_flush.set()
        assert wait_until(positions, "a checkpoint is made") == [(("source", 0, '{"line":1}'),)]
        assert got["sink", 0] == [6]


def test_a_slow_receiver_has_little_on_its_way_so_barriers_and_other_receivers_do_not_wait():
    sent, got = [0], []

    def source(ctx):
        for sent[0] in range(1, 1_000_000):
            ctx.send(sent[0], position=sent[0])

    def sink(ctx):
        for value in ctx.messages():
            got.append(sent[0] - value)
            ctx.stopping.wait(0.01)

    with Bench(stage(source), stage(sink, 1, [source])) as bench:
        wait_until(lambda: len([each for each in bench.asked("checkpoint") if each.positions]) >= 2, "two checkpoints")
    assert max(got) < 200


def test_every_hook_runs_when_a_function_returns_early_and_its_share_goes_to_the_others():
    saved = defaultdict(list)

    def sink(ctx):
        held = []
        for store in "ab":
            ctx.on_flush(lambda store=store: saved[store, ctx.slot].extend(set(held) - set(saved[store, ctx.slot])))
        for value in ctx.messages():
            held.append(value)
            if ctx.slot == 0:
                break

    source = sending(range(20_000))
    with Bench(stage(source), stage(sink, 2, [source]), checkpoint_interval="1h") as bench:
        bench.wait_for_the_end()
    assert [len(saved[store, 0]) for store in "ab"] == [1, 1]
    assert len(saved["a", 1]) > 19_000


async def unawaited():
    pass


@pytest.mark.filterwarnings("ignore:coroutine")
@pytest.mark.parametrize(
    ("mistake", "problem"),
    [
        (lambda ctx: ctx.on_flush(unawaited), "a flush hook cannot be async"),
        (lambda ctx: ctx.send(1), "task sink sends, but no task is after it"),
    ],
)
def test_a_mistake_that_would_lose_values_in_silence_is_an_error(mistake, problem):
    def sink(ctx):
        mistake(ctx)

    with Bench(stage(source := sending([])), stage(sink, 1, [source])) as bench:
        assert problem in str(wait_until(lambda: bench.errors, "it has raised")[0])


def test_functions_that_would_never_notice_a_new_epoch_are_called_again():
    calls = Counter()

    def quiet(ctx):
        calls["quiet"] += 1
        ctx.stopping.wait()

    def grouped(ctx):
        calls["grouped"] += 1
        try:
            while True:
                ctx.send(bytes(1000))
        except peerfold.Interrupted as interrupted:
            raise BaseExceptionGroup("as from a TaskGroup", [interrupted]) from None

    def endless(ctx):
        calls["endless"] += 1
        for value in ctx.messages():
            while True:
                ctx.send(value)

    def sink(ctx):
        for _ in ctx.messages():
            calls["sink"] = 2

    with Bench(stage(quiet), stage(grouped), stage(endless, 1, [quiet, grouped]), stage(sink, 1, [endless])) as bench:
        wait_until(lambda: len(calls) == 4, "values flow")
        bench.rewind()
        wait_until(lambda: set(calls.values()) == {2}, "each is called again")
        assert not bench.errors


def test_an_input_with_a_hook_flushes_in_its_own_thread():
    threads = []

    def source(ctx):
        ctx.on_flush(lambda: threads.append(threading.current_thread() is me))
        me = threading.current_thread()
        while len(threads) < 3:
            ctx.send(0, position=len(threads))

    with Bench(stage(source), stage(keeping(defaultdict(list)), 1, [source])) as bench:
        bench.wait_for_the_end()
    assert threads == [True] * 4


def test_inputs_that_end_at_different_times_and_a_task_that_stops_reading_hold_up_nothing():
    calls = []

    def short(ctx):
        calls.append(ctx.position)
        if ctx.position is None:
            ctx.send("short", position="all")

    def long(ctx):
        while len(calls) < 2 and not ctx.stopping:
            ctx.send(bytes(10_000))

    def head(ctx):
        next(ctx.messages(), None)

    stages = stage(short), stage(long), stage(keeping(defaultdict(list)), 1, [short]), stage(head, 1, [long])
    with Bench(*stages) as bench:
        wait_until(lambda: bench.job.flow.positions, "the short input's end is checkpointed")
        bench.rewind()
        bench.wait_for_the_end()
    assert calls == [None, "all"]


def test_no_value_of_an_earlier_epoch_is_delivered_even_from_a_batch_that_was_begun():
    got, calls, inside = [], [], threading.Event()

    def source(ctx):
        calls.append(None)
        for _ in range(1000):
            ctx.send(len(calls))

    def sink(ctx):
        for value in ctx.messages():
            got.append(value)
            if len(got) == 2:
                inside.set()
                wait_until(lambda: len(calls) == 2 and not ctx._session.alive, "the next epoch has begun")

    with Bench(stage(source), stage(sink, 1, [source])) as bench:
        assert inside.wait(60)
        bench.rewind()
        bench.wait_for_the_end()
    assert got == [1, 1] + [2] * 1000


@pytest.mark.parametrize("address", [None, "127.0.0.1"], ids=["plain", "curve"])
def test_a_broken_connection_sends_the_input_back_and_only_curve_hides_the_values(address):
    taps, got, calls, broken = {}, defaultdict(list), [], threading.Event()

    def source(ctx):
        calls.append(ctx.position)
        if ctx.position is None:
            ctx.send("first secret", position=1)
            wait_until(lambda: taps["sink"].losing, "the connection is failing")
        ctx.send("second secret" * 1000, position=2)
        broken.wait()

    def reroute(listen):
        return taps.setdefault(listen.task, Tap(listen.port)).port

    with Bench(stage(source), stage(keeping(got), 1, [source]), address=address, reroute=reroute) as bench:
        wait_until(lambda: bench.job.flow.positions, "the first value is checkpointed")
        taps["sink"].losing = True
        wait_until(lambda: taps["sink"].lost > 13_000, "the second is lost")
        taps["sink"].hang_up()
        broken.set()
        bench.wait_for_the_end()
    assert (calls, got["sink", 0]) == ([None, 1], ["first secret", "second secret" * 1000])
    assert [each.why for each in bench.asked("rewind")] == ["frames from source/0 were lost with their connection"]
    assert (b"secret" in taps["sink"].seen) == (address is None)


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("something was unpickled",)


@pytest.fixture
def stranger():
    with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
        dealer.linger = 0
        yield dealer


def waiting_stream(got, proceed, **options):
    def source(ctx):
        ctx.send("before")
        proceed.wait()
        ctx.send("after")

    return Bench(stage(source), stage(keeping(got), 1, [source]), **options)


def test_foreign_stale_malformed_and_oversized_frames_are_dropped_and_counted(stranger):
    got, proceed = defaultdict(list), threading.Event()
    with waiting_stream(got, proceed) as bench:
        wait_until(lambda: got, "values flow")
        sink, job = bench.contexts["sink", 0], bench.job
        before, frame = sink.dropped, Frame(1, Kind.DATA, 0, msgpack.packb("forged"))
        [listen] = [each for each in bench.asked("listen") if each.task == "sink"]
        stranger.connect(f"tcp://127.0.0.1:{listen.port}")
        genuine = Header("job", job.version, job.epoch)
        for data in [
            pickle.dumps(Bomb()),
            Header("other", job.version, job.epoch).write(frame),
            genuine.write(frame),
            genuine.write(frame._replace(channel=99)),
            genuine.write(frame._replace(kind=Kind.REPORT)),
            Header("job", job.version - 1, job.epoch).write(frame),
            Header("job", job.version, job.epoch + 1).write(frame),
            genuine.write(frame._replace(kind=200)),
            b"job\0short",
        ]:
            stranger.send(data)
        counts = {"foreign": 5, "stale": 2, "malformed": 2}
        wait_until(lambda: sink.dropped - before == counts, "all are counted")
        with stranger.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            stranger.send(genuine.write(frame._replace(body=bytes(FRAME_BYTES))))
            assert monitor.poll(60_000), "it hangs up on a frame that is too large"
            stranger.disable_monitor()
        proceed.set()
        bench.wait_for_the_end()
    assert (got["sink", 0], bench.asked("rewind")) == (["before", "after"], [])


def test_with_curve_a_key_that_is_not_in_the_log_cannot_connect(stranger):
    got, proceed = defaultdict(list), threading.Event()
    with waiting_stream(got, proceed, address="127.0.0.1") as bench:
        wait_until(lambda: got, "values flow")
        sink, listens = bench.contexts["sink", 0], {each.task: each for each in bench.asked("listen")}
        before = sink.dropped["refused"]
        stranger.curve_publickey, stranger.curve_secretkey = zmq.curve_keypair()
        stranger.curve_serverkey, stranger.routing_id = listens["sink"].key.encode(), listens["source"].key.encode()
        stranger.connect(f"tcp://127.0.0.1:{listens['sink'].port}")
        wait_until(lambda: sink.dropped["refused"] > before, "it is refused")
        proceed.set()
        bench.wait_for_the_end()
    assert got["sink", 0] == ["before", "after"]


@pytest.mark.parametrize(
    "body", [b"\xc1", b"\x92\x01", b"\xdd\xff\xff\xff\xff", b"\x91" * 5000, b"\xa1\xff", b"\x81\x80\x01"]
)
def test_a_malformed_batch_gives_no_value(body):
    assert unpack_batch(msgpack.packb("fine") + body) is None


def test_a_worker_of_a_stream_loads_neither_numpy_nor_kafka():
    script = (
        "import sys, peerfold.node.worker, peerfold.node.messaging.context; print({'numpy', 'kafka'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True) == "set()\n"


def test_receivers_that_keep_up_are_dealt_equal_parts():
    outbox = Outbox([(None, [SimpleNamespace(channel=number) for number in range(3)])])
    for link in outbox.links:
        link.credit = 1 << 30
    dealt = [0, 0, 0]
    for size in 1, 7, 2, 50, 30:
        outbox.undealt += [b"x"] * size
        outbox.cut()
        dealt = [
            count + sum(len(frame.body) for frame in link.sendable())
            for count, link in zip(dealt, outbox.links, strict=True)
        ]
    assert dealt == [30, 30, 30]
