"""The examples in the README and the manual must work."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest

import peerfold
from peerfold.client.written import read_reservation
from peerfold.replica.language.commands import CONFIGURE
from peerfold.replica.language.job_spec import JOB, JobSpec, TaskSpec

from support.cluster import cli

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readmes_job_is_the_example_and_it_runs(cluster):
    shown = JOB.read(tomllib.loads(blocks("README.md", "toml")[0]))
    shutil.copytree(ROOT / "examples/shards", cluster.folder, dirs_exist_ok=True)
    cluster.join("n1", "n2")
    assert cli("submit", "job.toml", "--log", cluster.address, cwd=cluster.folder).stdout == "crawl running: 8 slots\n"
    assert shown.demand() == cluster.client.replica().jobs["crawl"].spec.demand()
    cluster.wait_to_say("n2", "of 8, v1, works on n2")


def test_the_python_examples_run(cluster, monkeypatch, capsys):
    cluster.join("n1")
    monkeypatch.chdir(cluster.folder)
    names = {}
    for example in blocks("docs/python-api.md", "python"):
        exec(example.replace("cluster.db", "log.db"), names)
    names["test_every_waiting_job_has_a_reason"]()
    assert capsys.readouterr().out == "completed\n"


def test_the_job_with_an_environment_of_its_own_is_valid():
    assert JOB.read(tomllib.loads(blocks("docs/deploying.md", "toml")[0])).max_unavailable == 4


def test_the_queues_and_the_reservation_are_valid():
    queues, reservation = map(tomllib.loads, blocks("docs/sharing.md", "toml"))
    assert CONFIGURE.read(queues).queues.leaves == ["root.default", "root.ml.batch"]
    assert read_reservation(reservation).stages[0].gang == 8


def test_the_stream_runs(cluster):
    (cluster.folder / "shown.py").write_text(blocks("docs/messaging.md", "python")[0])
    cluster.join("n1")
    store = {"name": "store", "function": "shown:store", "after": ["read"], "group_by": "user"}
    cluster.client.submit({"id": "job", "tasks": [{"name": "read", "function": "shown:read", "peers": 1}, store]})
    assert cluster.client.wait("job", 60)["state"] == "completed"
    assert len(set(re.findall(r"'event': (\d+)", cluster.said("n1")))) == 1000


def test_the_readable_log_is_valid():
    [example] = blocks("docs/architecture.md", "json")
    assert [step.rejected for step in peerfold.replay(map(json.loads, example.splitlines()))] == [None] * 5


@pytest.mark.parametrize("spec", [JobSpec, TaskSpec])
def test_every_field_of_a_job_is_in_the_manual(spec):
    page = (ROOT / "docs/jobs.md").read_text()
    assert [field.name for field in spec.__attrs_attrs__ if f"`{field.name}`" not in page] == []
