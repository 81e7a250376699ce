"""The index of history gives the answers that folding the log does, whatever has become of it."""

import json
import shutil
import sqlite3
from contextlib import closing
from unittest.mock import patch

import pytest
from hypothesis import given, settings

import peerfold
from peerfold.client import snapshots
from peerfold.client.doctor import check_store
from peerfold.client.history import audit, cache, indexed, moment, trim
from peerfold.client.history.index import sealing, storing
from peerfold.client.history.index.following import IndexingFollower
from peerfold.client.history.moment import Moment, Past
from peerfold.client.history.usage import Grouping, usage_in
from peerfold.log.address import open_log
from peerfold.log.protocol import Blob, Section
from peerfold.replica.event import is_routine
from peerfold.replica.language.entry import pack
from peerfold.replica.views.events import Filter, tell_step
from peerfold.strategies import command_sequences

from support import frozen
from support.cluster import wait_until
from support.histories import written
from support.in_process import typed
from support.indexing import check_round_trip
from support.scenario import task

INTERVAL, BLOCKS = 64, 6


@pytest.fixture
def short_blocks(monkeypatch):
    for module in "reactions.snapshots", "client.history.index.block":
        monkeypatch.setattr(f"peerfold.{module}.SNAPSHOT_INTERVAL", INTERVAL)
    monkeypatch.setattr("peerfold.client.history.moment._NEAR", 0)


def commands(blocks=BLOCKS, prefix="job"):
    """In each stretch a job comes and the one before goes. The rest is heartbeats."""
    yield {"command": "configure", "rules": 2}
    yield {"command": "join", "node": "n1", "process": "p", "peers": 3, "resources": {"cpu": 8}}
    for offset in range(2, blocks * INTERVAL + 10):
        number, place = divmod(offset, INTERVAL)
        if place == 20:
            job = {"id": f"{prefix}{number}", "tasks": [task(peers=2, resources={"cpu": 1})]}
            yield {"command": "submit", "user": f"user{number % 2}", "job": job}
        elif place == 40:
            yield {"command": "kill", "job": f"{prefix}{number - 1}"}
        else:
            yield {"command": "heartbeat", "node": "n1", "process": "p", "beat": offset, "offset": 2**40, "digest": "d"}


def grow(log, tables):
    """As a node would: with a block and a snapshot at each interval. On SQLite, an entry comes each minute."""
    log.create()
    with closing(log.store(Section.INDEX)) as store:
        store.create()
    entries = list(map(pack, tables))
    for start in range(0, len(entries), 16):
        with patch("peerfold.log.sqlite_file.time.time_ns", return_value=(log.bounds().stop + 1) * 60_000_000_000):
            log.append(entries[start : start + 16])
    follower = IndexingFollower(log)
    while follower.replica.offset < log.bounds().stop - 1:
        for step in follower.poll_surely():
            if step.entry.offset % INTERVAL == 0:
                storing.put_missing(log, follower.blocks_until(step.entry.offset))
                snapshots.save(log, step.replica, step.entry)


@pytest.fixture
def log(tmp_path, short_blocks):
    with closing(open_log(tmp_path / "log.db")) as log:
        grow(log, commands())
        yield log


def ask(source, archive=None):
    """The answers of fresh readers, and the most entries that any of them has folded."""
    questions = (
        lambda past: list(audit.events(past, Filter(), Moment(0))),
        lambda past: audit.why(past, "job1"),
        lambda past: usage_in(past, Grouping.JOB),
    )
    answers, most = [], 0
    for question in questions:
        folded = []
        with Past(source, archive, lambda steps, folded=folded: (folded.append(1) or step for step in steps)) as past:
            answers.append(question(past))
        most = max(most, len(folded))
    return answers, most


def truth(source, folder, archive=None):
    """From an export, which has no index."""
    (export := folder / "export.jsonl").unlink(missing_ok=True)
    typed("export", source, "-o", export, *(["--archive", archive] if archive else []))
    answers, _ = ask(export)
    assert answers[0] == list(filter(None, (tell_step(step, Filter()) for step in peerfold.replay(export))))
    return answers


def rewrite(log, change):
    """`change` is given each block's number, name and data, and returns the name and data to store, or None."""
    with closing(log.store(Section.INDEX)) as store:
        stored = list(store.newest_first())[::-1]
        changed = [change(number, each.name, each.read()) for number, each in enumerate(stored)]
        store.drop_before(stored[-1].position + 1)
        store.put([Blob(*each) for each in changed if each])


@settings(max_examples=10)
@given(command_sequences())
def test_each_event_comes_back_from_its_row(tables):
    check_round_trip(list(peerfold.replay(tables)))


def test_a_promise_comes_back_from_its_row():
    hour = {"time_limit": "1h"}
    steps = list(
        peerfold.replay(
            [
                {"command": "configure", "rules": 2},
                {"command": "configure", "hold_after": "0s"},
                {"command": "join", "node": "n1", "peers": 2},
                {"command": "submit", "job": {"id": "first", "tasks": [task(peers=1)], **hour}},
                {"command": "claim", "node": "n1", "slots": [{"job": "first", "task": "t", "slot": 0}]},
                {"command": "submit", "job": {"id": "wide", "tasks": [task(peers=2)], **hour}},
                {"command": "tick", "time": 600_000},
                {"command": "kill", "job": "wide"},
            ]
        )
    )
    assert "is promised a start" in json.dumps([step.to_dict() for step in steps])
    check_round_trip(steps)


def test_only_what_follows_the_last_snapshot_is_folded(address, tmp_path, short_blocks):
    with closing(open_log(address)) as log:
        grow(log, commands())
    answers, folded = ask(address)
    assert answers == truth(address, tmp_path) and folded < INTERVAL / 2


def test_any_stretch_has_its_own_events_and_no_other(log):
    events = [each for step in peerfold.replay(log.address) if (each := tell_step(step, Filter()))]
    rewrite(log, lambda number, *blob: None if number == 3 else blob)
    with Past(log.address) as remembering:
        for first, last in (0, 0), (20, 20), (21, 83), (64, 128), (65, 300), (148, 276), (300, 393), (5, 4), (1, 393):
            expected = [each for each in events if first <= each["offset"] <= last]
            with Past(log.address) as fresh:
                for past in fresh, remembering:
                    assert list(audit.events(past, Filter(), Moment(first), Moment(last))) == expected


def forged(name, data):
    """With a checksum that is right, but without its first event that has changes."""
    block = sealing.unseal_block(sealing.listed_as(name.partition(" ")[2], lambda: data))
    return name, sealing.seal_block(block._replace(rows=block.rows[1:]))


DAMAGE = {
    "missing": (lambda name, data: None, ""),
    "cut short": (lambda name, data: (name, data[:-1]), "its checksum is wrong"),
    "forged": (forged, "do not lead to the log's digest"),
    "renamed": (lambda name, data: (name.replace("/64,", "/70,"), data), "its checksum is wrong"),
    "of another format": (lambda name, data: (name.replace(" 1/", " 2/"), b"later"), ""),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_bad_block_costs_only_the_fold_of_its_stretch_and_index_mends_it(log, tmp_path, caplog, kind):
    damage, warning = DAMAGE[kind]
    rewrite(log, lambda number, *blob: damage(*blob) if number == 2 else blob)
    answers, folded = ask(log.address)
    assert answers == truth(log.address, tmp_path) and INTERVAL / 2 < folded < 2 * INTERVAL
    assert warning in caplog.text and bool(caplog.text) == bool(warning)
    # One is for the entries after the last snapshot.
    assert "2 blocks had to be written" in typed("index", "--log", log.address).stdout
    assert ask(log.address) == (answers, 1)
    assert "it was right already" in typed("index", "--log", log.address, "--since", 200).stdout


def test_an_old_log_answers_without_an_index_and_can_be_given_one(log, tmp_path):
    (tmp_path / "log.db.index").unlink()
    with closing(log.store(Section.SNAPSHOTS)) as store:
        store.drop_before(10**6)
    answers, folded = ask(log.address)
    assert answers == truth(log.address, tmp_path) and folded >= BLOCKS * INTERVAL
    assert "the index has offsets 0 to 393" in typed("index", "--log", log.address).stdout
    assert ask(log.address) == (answers, 1)
    assert "no place for an index" in typed("index", "--log", tmp_path / "export.jsonl", status=1).stderr


def test_a_store_that_is_no_database_is_done_without(log, tmp_path, caplog):
    (tmp_path / "log.db.index").write_text("junk" * 1000)
    assert ask(log.address)[0] == truth(log.address, tmp_path)
    assert "doing without the index" in caplog.text
    assert "delete it and run this again" in typed("index", "--log", log.address, status=1).stderr
    assert check_store(log, Section.INDEX).verdict == "warning"


def test_the_blocks_of_another_history_are_not_believed(log, tmp_path):
    """As after a restored backup: they have the log's identity, and follow on from blocks that are true."""
    with closing(open_log(tmp_path / "lost.db")) as lost:
        grow(lost, [*list(commands())[:100], *list(commands(prefix="lost"))[100:]])
        with closing(lost.store(Section.INDEX)) as source, closing(log.store(Section.INDEX)) as store:
            rewrite(log, lambda number, *blob: blob if number < 2 else None)
            storing.put(log, store, [sealing.unseal_block(each) for each in storing.newest_first(lost, source)])
    assert ask(log.address)[0] == truth(log.address, tmp_path)


def test_a_trim_carries_the_index_into_short_segments_of_the_archive(log, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(trim, "_INTERVALS_A_SEGMENT", 2)
    trim.trim(log, archive := tmp_path / "archive")
    with closing(log.store(Section.INDEX)) as store:
        assert list(store.newest_first()) == []
    answers = truth(archive, tmp_path)
    assert ask(archive) == ask(log.address, archive) == (answers, 1)

    steps, folded = list(peerfold.replay(archive)), []
    past = Past(archive, meter=lambda steps: (folded.append(step.entry.offset) or step for step in steps))
    assert past.at(Moment(time=steps[260].entry.time)).offset == 271 and folded == list(range(257, 272))

    first, second, *_ = sorted(archive.glob("*.index"))
    first.unlink()
    second.write_bytes(second.read_bytes()[:-9])
    assert ask(archive)[0] == answers and f"passing over {second}" in caplog.text
    typed("index", "--log", archive)
    assert ask(archive) == (answers, 1)

    grow(log, list(commands(BLOCKS + 3))[BLOCKS * INTERVAL + 10 :])
    answers, folded = ask(log.address, archive)
    assert answers == truth(log.address, tmp_path, archive) and folded < INTERVAL / 2


def test_a_trim_that_is_found_wrong_at_its_end_leaves_no_segment(log, tmp_path, monkeypatch):
    monkeypatch.setattr(trim, "_INTERVALS_A_SEGMENT", 2)
    log.append(
        [pack({"command": "heartbeat", "node": "n1", "process": "p", "beat": 999, "offset": 5, "digest": "other"})]
    )
    with pytest.raises(peerfold.LogError, match="n1 reached another digest"):
        trim.trim(log, archive := tmp_path / "archive")
    assert list(archive.iterdir()) == []


def test_a_released_archive_can_be_given_an_index(tmp_path):
    [released, *_] = (each for path in frozen.LOGS if (each := path.with_suffix(".archive")).exists())
    archive = shutil.copytree(released, tmp_path / "archive")
    events = typed("events", "--log", archive).stdout
    typed("index", "--log", archive)
    with patch("peerfold.client.history.replay.apply", side_effect=AssertionError("it folds")):
        assert typed("events", "--log", archive).stdout == events != ""


def test_an_old_snapshot_is_found_without_reading_all_that_are_later(address, short_blocks):
    with closing(open_log(address)) as log:
        log.create()
        log.append([pack({"command": "tick"})] * 40)
        for step in list(peerfold.replay(address))[2::3]:
            snapshots.save(log, step.replica, step.entry)
        assert [offset for offset, _ in snapshots.stored(log, until=10)] == [38, 8, 5, 2]
        assert [snapshots.load_newest(log, until).offset for until in (2, 4, 20, 37, 39)] == [2, 2, 20, 35, 38]
        assert snapshots.load_newest(log, 1) is None


def test_a_trimmed_log_finds_its_snapshot_though_that_was_saved_after_later_ones(tmp_path):
    with closing(open_log(tmp_path / "log.db")) as log:
        log.create()
        log.append([pack({"command": "tick"})] * 9)
        steps = list(peerfold.replay(log.address))
        for offset in 5, 6, 7, 2, 8:
            snapshots.save(log, steps[offset].replica, steps[offset].entry)
        log.trim(2)
        assert snapshots.load_newest(log, 3).offset == 2


def test_a_reader_of_a_file_steps_back_from_checkpoints_of_which_it_keeps_few(tmp_path, monkeypatch):
    monkeypatch.setattr(moment, "_CHECKPOINTS_OF_A_FILE", 6)
    tables = [table | ({"time": offset} if offset % 7 == 0 else {}) for offset, table in enumerate(commands(40))]
    path, folded = written(tmp_path, tables), []
    past = Past(path, meter=lambda steps: (folded.append(1) or step for step in steps))
    past.at()
    assert len(past.cache.checkpoints()) == 6
    steps = list(peerfold.replay(tables))
    for asked, offset in (Moment(2568), 2568), (Moment(1025), 1025), (Moment(time=1400), 1406):
        folded.clear()
        found, expected = past.at(asked), steps[offset].replica
        assert (found.offset, found.time, found.digest) == (offset, expected.time, expected.digest)
        assert len(folded) <= 768


def test_a_reader_that_has_had_to_forget_blocks_gives_the_same_events(tmp_path, monkeypatch, short_blocks):
    monkeypatch.setattr(cache, "_MOST_BYTES", 4000)
    past = Past(written(tmp_path, tables := list(commands())))
    expected = [step.entry.offset for step in peerfold.replay(tables) if not is_routine(step)]
    assert [event.offset for event, _ in indexed.read(past, range(len(tables)))] == expected
    assert past.cache.block_with(1) is None


def test_nodes_write_the_index_and_one_makes_up_for_the_turn_of_a_dead_one(cluster):
    """The member `a` is only described, so its turns go by unused."""
    cluster.append({"command": "join", "node": "a", "process": "p", "peers": 1})
    cluster.join("n1")
    cluster.append(
        *(
            {"command": "heartbeat", "node": "a", "process": "p", "beat": n, "offset": 2**40, "digest": "d"}
            for n in range(1, 12_300)
        )
    )
    with closing(open_log(cluster.address)) as log, closing(log.store(Section.INDEX)) as store:
        wait_until(lambda: len(list(store.newest_first())) == 4, "the blocks are stored")
        ends = [(each.before.offset, each.after.offset) for each in storing.newest_first(log, store)]
    assert ends == [(8192, 12288), (4096, 8192), (0, 4096), (-1, 0)]


def test_reading_backwards_without_an_index_folds_no_further_back_than_it_must(log, tmp_path):
    (tmp_path / "log.db.index").unlink()
    folded = []
    with Past(log.address, meter=lambda steps: (folded.append(step.entry.offset) or step for step in steps)) as past:
        backwards = indexed.read_back(past, range(394))
        assert (next(backwards).event.offset, min(folded)) == (360, 321)
        assert [event.offset for event, _ in backwards][::-1] == [
            each.event.offset for each in indexed.read(past, range(360))
        ]


def test_a_log_that_has_gone_back_behind_its_snapshots_still_tells_what_it_has(log, tmp_path):
    with closing(sqlite3.connect(log.address)) as database, database:
        database.execute("DELETE FROM entries WHERE position > 200")
    assert "submit job2" in typed("events", "--log", log.address).stdout
    assert "user1" in typed("usage", "--log", log.address).stdout


def test_events_are_told_up_to_where_the_log_moves_to_unknown_rules(tmp_path):
    with closing(open_log(tmp_path / "log.db")) as log:
        log.create()
        log.append([pack({"command": "configure", "rules": 2}), pack({"command": "upgrade", "rules": 9})])
    done = typed("events", "--log", log.address, status=1)
    assert "sets rules = 2" in done.stdout and "rules version 9" in done.stderr


def test_a_time_in_a_file_is_the_same_moment_whatever_has_been_read_before(tmp_path):
    tables = [{"command": "tick", "time": 10**6 if offset == 10 else offset} for offset in range(600)]
    past = Past(written(tmp_path, tables))
    fresh = past.offset_of(Moment(time=550))
    past.at()
    assert past.offset_of(Moment(time=550)) == fresh == 9
