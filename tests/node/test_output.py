"""Workers' output, secrets, and one-off jobs."""

import json
import os
import subprocess
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from peerfold.client.data_dir import DataDir
from peerfold.client.output.files import SlotFiles, Tail, read
from peerfold.client.output.request import Request
from peerfold.client.output.shared import Run
from peerfold.log.memory import MemoryLog
from peerfold.node.output import Output
from peerfold.node.redaction import BLANK, Redactor
from peerfold.node.shipper import Shipper
from peerfold.replica.slot import Slot
from peerfold.replica.snapshot.encoding import encode_snapshot

from support.cluster import PEERFOLD, wait_until

pytestmark = pytest.mark.slow

MARKER = "hunter2-7f3a"


def python(script, **fields):
    return {"name": "t", "command": [sys.executable, "-u", "-c", script], "peers": 1, **fields}


def test_a_secret_reaches_its_worker_and_nothing_else(cluster):
    (secrets := cluster.folder / "secrets").mkdir()
    (secrets / "FROM_FILE").write_text(f"file-{MARKER}\n")
    cluster.env |= {"PEERFOLD_SECRET_FROM_ENV": f"env-{MARKER}", "PEERFOLD_KAFKA_SASL_PASSWORD": f"kafka-{MARKER}"}
    cluster.start("n1", "--secrets-dir", secrets, "--data-dir", "data", "--echo", "--log-format", "json")
    script = (
        "import os; got = os.environ['FROM_FILE'], os.environ['FROM_ENV']; print(*map(len, got)); raise OSError(got)"
    )
    job = {"id": "leaky", "max_restarts": 0, "tasks": [python(script, secrets=["FROM_FILE", "FROM_ENV"])]}
    (cluster.folder / "job.json").write_text(json.dumps(job))
    shown = [
        cluster.peerfold("plan", "job.json").stdout,
        cluster.peerfold("submit", "job.json", "--wait", status=1).stdout,
    ]
    output = cluster.peerfold("logs", "leaky/t/0").stdout
    assert output.startswith("17 16\n") and output.endswith("OSError: ('[secret]', '[secret]')\n")

    everything = cluster.peerfold("run", "--env", "A=b", "--cwd", "/", "--", "sh", "-c", "env; pwd").stdout
    assert "\nA=b\n" in f"\n{everything}" and everything.endswith("\n/\n")
    missing = cluster.peerfold("run", "--secret", "OTHER", "--", "true", status=127)
    assert f"this node has no secret OTHER, neither in {secrets}" in missing.stdout
    shown += [everything, cluster.said("n1"), cluster.peerfold("status", "--json").stdout]
    cluster.pull_the_plug("n1")  # a live node renames and deletes files while they are listed
    stored = [path.read_bytes() for path in cluster.folder.rglob("*") if path.is_file() and path.parent != secrets]
    for data in *map(str.encode, shown), *stored, encode_snapshot(cluster.client.replica()):
        assert MARKER.encode() not in data
    first = json.loads(cluster.said("n1").splitlines()[0])
    assert first == {"time": first["time"], "level": "info", "node": "n1", "message": "joined at offset 1"}


@given(st.lists(st.binary(max_size=6).map(lambda data: bytes(byte % 3 + 97 for byte in data))))
def test_a_secret_is_blanked_out_wherever_the_reads_split_it(chunks):
    redactor = Redactor([b"abcab"])
    assert b"".join(map(redactor.feed, chunks)) + redactor.rest() == b"".join(chunks).replace(b"abcab", BLANK)


def test_output_is_capped_and_the_previous_run_is_kept(cluster):
    cluster.start("n1", "--data-dir", "data", "--output-size", "1Mi")
    script = "import os; [print(f'{os.environ[\"PEERFOLD_TOKEN\"]} {n:0999}') for n in range(3500)]; exit(1)"
    cluster.client.submit({"id": "loud", "max_restarts": 2, "restart_delay": "1ms", "tasks": [python(script)]})
    cluster.client.wait("loud", 60)
    files = list((cluster.folder / "data/workers/loud/t").iterdir())
    assert len(files) == 4 and max(file.stat().st_size for file in files) == 1 << 20
    previous, latest = (
        cluster.peerfold("logs", "loud/t/0", *more).stdout.splitlines() for more in (["--previous"], [])
    )
    assert [int(line.split()[1]) for line in latest[1:]] == list(range(3501 - len(latest), 3500))
    assert len(latest) > 1000 and int(previous[-1].split()[0]) < int(latest[-1].split()[0])

    cluster.freeze("n1")  # or its next bookmark would make the folder anew
    (cluster.folder / "data").rename(cluster.folder / "on another machine")
    assert "the output of loud/t/0 is on node n1 at " in cluster.peerfold("logs", "loud/t/0", status=1).stderr


def test_following_goes_through_rotations_and_restarts(tmp_path):
    files = SlotFiles(tmp_path / "job/t/0.log")
    steps = [files.begin_run, lambda: files.append(b"one two", 4), files.begin_run, lambda: files.append(b"!", 4)]
    steps.insert(1, lambda: files.append(b"", 4))

    def is_over():
        return not steps or bool(steps.pop(0)())

    assert b"".join(Request("job", follow=True).polled(Tail(files.current).read, is_over)) == b"one two!"
    assert (b"".join(read(files.previous)), b"".join(read(files.current))) == (b"one two", b"!")


def test_logs_follows_until_the_job_ends(cluster):
    cluster.join("n1")
    script = "import pathlib, time\nprint('one')\nwhile not pathlib.Path('go').exists(): time.sleep(0.01)\nprint('two')"
    cluster.client.submit({"id": "job", "tasks": [python(script)]})
    wait_until(lambda: cluster.client.replica().claims, "it runs")
    with subprocess.Popen(
        [*PEERFOLD, "logs", "-f", "job/t/0", "--log", cluster.address], stdout=subprocess.PIPE
    ) as logs:
        assert logs.stdout.readline() == b"one\n"
        (cluster.folder / "go").touch()
        assert (logs.stdout.read(), logs.wait(60)) == (b"two\n", 0)


@pytest.mark.parametrize(("script", "status"), [("echo hi", 0), ("echo hi; exit 42", 42), ("echo hi; kill -9 $$", 137)])
def test_run_prints_the_output_and_exits_with_the_commands_status(cluster, script, status):
    cluster.join("n1")
    assert cluster.peerfold("run", "--", "sh", "-c", script, status=status).stdout == "hi\n"


def test_a_run_that_times_out_is_killed(cluster):
    assert (
        "has been killed"
        in cluster.peerfold("run", "--id", "late", "--timeout", "1ms", "--", "true", status=124).stderr
    )
    assert cluster.client.status()["jobs"]["late"]["state"] == "killed"


def test_a_function_runs_under_the_python_that_its_task_names(cluster):
    (cluster.folder / "v2").mkdir()
    (cluster.folder / "v2/app.py").write_text("import os\ndef run(ctx): print(os.environ['VIA'])")
    (wrapper := cluster.folder / "python").write_text(f'#!/bin/sh\nVIA=wrapper exec {sys.executable} "$@"')
    wrapper.chmod(0o700)
    cluster.join("n1")
    task = {"name": "t", "function": "app:run", "peers": 1, "python": str(wrapper), "cwd": "v2"}
    cluster.client.submit({"id": "job", "max_restarts": 0, "tasks": [task]})
    assert cluster.client.wait("job", 60)["state"] == "completed"
    assert cluster.peerfold("logs", "job/t/0").stdout == "wrapper\n"


def test_each_line_of_a_secret_is_blanked_however_the_lines_are_joined():
    redactor = Redactor([b"{\nfirst-line\r\n  second-line\n}"])
    assert redactor.feed(b"{ first-line second-line }!") == b"{ [secret] [secret] }!"


def test_workers_that_print_at_once_are_echoed_in_whole_lines(tmp_path, capfd):
    (folder := DataDir(tmp_path)).create("n1")
    output = Output(folder, 1 << 20, Shipper(MemoryLog()), echo=True)
    first, second = (output.open(Run(Slot("job", "t", number), 1, "n1"), []) for number in range(2))
    threading.Thread(target=output.run, daemon=True).start()
    os.write(first, b"one, ")
    wait_until(folder.output(Slot("job", "t", 0)).exists, "half a line is taken in")
    os.write(second, b"other\n")
    output.close(second)
    os.write(first, b"two\nrest")
    output.close(first)
    assert capfd.readouterr().out == "other\none, two\nrest"
