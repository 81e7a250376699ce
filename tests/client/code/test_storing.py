"""Sending code to the store, and collecting it."""

import time
from contextlib import closing

import pytest

import peerfold
from peerfold.client.code import storing
from peerfold.client.code.storing import NoCode, fetch
from peerfold.log.address import open_log
from peerfold.log.memory import MemoryLog
from peerfold.log.protocol import Blob, Section
from peerfold.replica import limits

from support.in_process import shown, typed
from support.projects import code_hash, write
from support.scenario import task

HOUR = 3600


class Site:
    def __init__(self, folder, monkeypatch):
        self.folder, self.log, self.seconds = folder, MemoryLog(), 0
        now = time.time_ns
        monkeypatch.setattr(time, "time_ns", lambda: now() + self.seconds * 10**9)
        peerfold.init(self.log)
        self.client = peerfold.connect(self.log)

    def submit(self, name, text, **fields):
        code = str(write(self.folder, {"main.py": text}))
        self.client.submit({"id": name, "code": code, "tasks": [task()], **fields})
        return self.client.inspect(name)["code"]

    def stored(self):
        return [each.name for each in self.log.store(Section.CODE).newest_first()][::-1]


@pytest.fixture
def site(tmp_path, monkeypatch):
    return Site(tmp_path, monkeypatch)


def test_the_same_folder_is_no_update_and_is_not_sent_again(site):
    first, revision = site.submit("job", "one"), site.client.status()["jobs"]["job"]["revision"]
    assert site.submit("job", "one") == site.submit("other", "one") == first
    assert site.client.status()["jobs"]["job"]["revision"] == revision
    assert site.stored() == [first]
    assert fetch(site.log, site.submit("job", "two")).files[0].data == b"two"


def test_a_dry_run_sends_nothing(site):
    site.client.submit({"id": "job", "code": str(write(site.folder, {"a": ""})), "tasks": [task()]}, dry_run=True)
    assert site.stored() == []


def test_a_hash_must_be_in_the_store_and_a_damaged_copy_is_passed_over(site):
    with pytest.raises(NoCode, match=r"sha256:111111111111 .* not in the store; submit its folder again"):
        site.client.submit({"id": "job", "code": code_hash(1), "tasks": [task()]})
    code = site.submit("job", "one")
    site.log.store(Section.CODE).put([Blob(code, b"junk"), Blob(code_hash(1), b"junk")])
    assert fetch(site.log, code).hash == code
    with pytest.raises(NoCode, match="damaged"):
        fetch(site.log, code_hash(1))


def test_a_full_store_drops_only_what_no_job_schedule_or_revision_names(site, monkeypatch):
    revisions = [site.submit("service", f"version {number}") for number in range(limits.EARLIER_REVISIONS + 3)]
    nightly = site.submit("nightly", "by the clock", schedule="0 3 * * *")
    site.submit("ended", "killed")
    site.client.kill("ended")
    site.seconds += 2 * HOUR
    just_sent = site.submit("brief", "sent, and perhaps about to be submitted")
    site.client.kill("brief")
    monkeypatch.setattr(storing, "STORE_BYTES", len(site.stored()) * storing._SMALLEST)

    newest = site.submit("new", "one too many")
    assert sorted(site.stored()) == sorted([*revisions[2:], nightly, just_sent, newest])
    for each in site.client.history("service")["revisions"]:
        code = site.client.inspect("service", each["revision"])["code"]
        assert fetch(site.log, code).hash == code
    with pytest.raises(NoCode):
        site.client.submit(site.client.inspect("ended"))


def test_code_that_is_submitted_again_is_safe_for_another_hour(site, monkeypatch):
    code = site.submit("job", "one")
    site.client.kill("job")
    site.seconds += 2 * HOUR
    storing.put(site.client._connection, code, None)  # and its submit is still on its way
    monkeypatch.setattr(storing, "STORE_BYTES", 2 * storing._SMALLEST)
    assert [code, site.submit("other", "two")] == site.stored()


def test_a_store_that_is_full_of_what_is_needed_refuses_and_loses_nothing(site, monkeypatch):
    codes = [site.submit(name, name) for name in "ab"]
    site.seconds += 2 * HOUR
    monkeypatch.setattr(storing, "STORE_BYTES", 2 * storing._SMALLEST)
    with pytest.raises(peerfold.LogError, match="full at 256 KiB: jobs and their revisions need 256 KiB"):
        site.submit("c", "c")
    assert site.stored() == codes and "c" not in site.client.status()["jobs"]


def test_a_log_of_an_earlier_release_says_what_it_lacks_and_init_adds_it(tmp_path):
    log, project = tmp_path / "log.db", write(tmp_path / "project", {"a.py": ""})
    peerfold.init(log, rules=1)
    for path in tmp_path.glob("log.db.*"):
        path.unlink()
    log.chmod(0o660)
    write(tmp_path, {"shared.toml": 'output = "shared"'})
    run = "run", "--log", log, "--detach"
    typed("upgrade", "--log", log)
    for command, section in [
        ((*run, "--code", project, "--output", "local", "true"), "code"),
        ((*run, "--output", "shared", "true"), "output"),
        (("configure", "--log", log, tmp_path / "shared.toml"), "output"),
    ]:
        assert (
            f"no store for {section} at {log}.{section}; `peerfold init` makes it" in typed(*command, status=1).stderr
        )
    checks = {check["subject"]: check["verdict"] for check in shown("doctor", "--log", log)["checks"]}
    assert checks["code"] == checks["output"] == "warning"

    typed("init", "--log", log)
    assert f"sending {project} (1 file" in typed(*run, "--id", "job", "--code", project, "true").stderr
    assert (tmp_path / "log.db.code").stat().st_mode == log.stat().st_mode
    with closing(open_log(log)) as opened:
        job = shown("inspect", "--log", log, "job")
        assert job["output"] == "shared" and fetch(opened, job["code"]).files[0].path == "a.py"
