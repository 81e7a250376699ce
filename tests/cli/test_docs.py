"""Every example in the README, the manual and the examples' own pages is run, or else read as the product reads it."""

import json
import re
import tomllib
from functools import partial
from pathlib import Path

import pytest
import typer

import peerfold
from peerfold.cli.main import build_app
from peerfold.client.files.specs import read_job, read_reservation, read_settings
from peerfold.client.submission import read_submission
from peerfold.log.kafka_settings import security_settings
from peerfold.replica import rules
from peerfold.replica.language.job_spec import JobSpec
from peerfold.replica.language.schema import record
from peerfold.replica.language.task_spec import TaskSpec

from support.cluster import wait_until
from support.scenario import Scenario, task
from support.scenario_files import transcript
from support.shell import in_a_shell

ROOT = Path(__file__).parents[2]
PAGES = [str(path.relative_to(ROOT)) for where in ("*.md", "docs/*.md", "examples/*/*.md") for path in ROOT.glob(where)]
COMMANDS = typer.main.get_command(build_app()).commands


def text(page):
    return (ROOT / page).read_text()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text(page), re.DOTALL | re.MULTILINE)


def each_block(language):
    found = {f"{page}:{at}": block for page in sorted(PAGES) for at, block in enumerate(blocks(page, language))}
    return pytest.mark.parametrize("block", found.values(), ids=found)


def test_no_example_is_left_out_of_these_tests():
    counts = {
        (page, language): len(found)
        for page in PAGES
        for language in set(re.findall(r"^```(\w+)", text(page), re.MULTILINE)) - {"toml", "json"}
        if not page.startswith("docs/guide-")  # test_guides.py follows those
        if (found := blocks(page, language))
    }
    assert counts == {
        ("README.md", "sh"): 2,
        ("docs/architecture.md", "scenario"): 1,
        ("docs/architecture.md", "text"): 1,  # a diagram
        ("docs/commands.md", "sh"): 1,
        ("docs/jobs.md", "yaml"): 1,
        ("docs/code.md", "sh"): 1,
        ("docs/embedding.md", "python"): 2,
        ("docs/kafka.md", "sh"): 1,
        ("docs/messaging.md", "python"): 1,
        ("docs/python-api.md", "python"): 4,
        ("docs/resources.md", "sh"): 1,
        ("docs/resources.md", "text"): 1,
        ("docs/services.md", "text"): 1,  # with the tests of the commands
        ("docs/servers.md", "python"): 1,  # with the tests of gRPC
        ("examples/dask/README.md", "sh"): 1,  # with the tests of distributed tasks
        ("examples/pytorch/README.md", "sh"): 1,  # likewise
        **{(f"examples/{name}/README.md", "sh"): 1 for name in ("gpu_pool", "kv", "shards", "sweep", "word_count")},
    }


def test_the_readme_shows_the_example_and_its_walk_through_works(tmp_path):
    targets, walk = blocks("README.md", "sh")
    assert set(re.findall(r"make (\w+)", targets)) <= set(re.findall(r"^(\w+):", text("Makefile"), re.MULTILINE))
    assert blocks("README.md", "toml") == [text("examples/shards/job.toml")]
    printed = in_a_shell(walk, tmp_path)
    assert "n1 is drained" in printed and "in the rollout of revision" in printed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "result"),
    [
        ("shards", "shard 3 of 8, v2, works on"),
        ("gpu_pool", "job demo preempts"),
        ("kv", "it was taken back"),
        pytest.param("sweep", '\nloss 0.1017\n{"rate": 0.036', marks=pytest.mark.slow),
        ("word_count", "\n3 peerfold\n"),
    ],
)
def test_an_example_works_as_its_page_says(tmp_path, example, result):
    [script] = blocks(f"examples/{example}/README.md", "sh")
    assert result in in_a_shell(f"cd examples/{example}\n{script}", tmp_path)


@pytest.mark.slow
def test_a_first_cluster_on_kafka_a_node_with_resources_and_a_one_off_command(broker, tmp_path):
    [first], [node], [once] = (blocks(f"docs/{page}.md", "sh") for page in ("kafka", "resources", "commands"))
    shown = "os.environ.get('CUDA_VISIBLE_DEVICES') or 'PEERFOLD_CODE' in os.environ"
    (tmp_path / "train.py").write_text(f"import os, sys; print(sys.argv[1:], {shown})")
    script = f"{first.replace('kafka://127.0.0.1:9092/crawl', broker.new_address())}{node.strip()} &\n{once}"
    script += f"mkdir project; mv train.py project; cd project\n{blocks('docs/code.md', 'sh')[0]}"
    assert {"['--epochs', '3'] 0", "['--epochs', '3'] True"} <= {*in_a_shell(script, tmp_path).splitlines()}


def test_the_python_examples_run(cluster, monkeypatch, capsys):
    cluster.join("n1")
    monkeypatch.chdir(cluster.folder)
    names = {}
    for example in blocks("docs/python-api.md", "python"):
        exec(example.replace("cluster.db", "log.db"), names)
    names["test_every_waiting_job_has_a_reason"]()
    assert capsys.readouterr().out == "completed\n"


def test_the_embedded_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for example in blocks("docs/embedding.md", "python"):
        exec(example, {})
    printed = capsys.readouterr().out
    assert [printed.count(word) for word in ("opening", "writing", "closing", "leading")] == [2, 2, 2, 1]


def test_the_stream_runs(cluster):
    (cluster.folder / "shown.py").write_text(blocks("docs/messaging.md", "python")[0])
    cluster.join("n1")
    store = {"name": "store", "function": "shown:store", "after": ["read"], "group_by": "user"}
    cluster.client.submit({"id": "job", "tasks": [{"name": "read", "function": "shown:read", "peers": 1}, store]})
    assert cluster.client.wait("job", 60)["state"] == "completed"
    wait_until(lambda: len(set(re.findall(r"'event': (\d+)", cluster.said("n1")))) == 1000, "all has been printed")


@each_block("toml")
def test_a_file_that_is_shown_can_be_read(block, tmp_path, monkeypatch):
    (path := tmp_path / "shown.toml").write_text(block)
    (tmp_path / "ca.pem").touch()
    monkeypatch.setenv("PEERFOLD_KAFKA_CONFIG", str(path))
    readers = {"tasks": partial(read_submission, log="log.db"), "queues": read_settings, "stages": read_reservation}
    [read] = [readers[key] for key in tomllib.loads(block) if key in readers] or [lambda _: security_settings()]
    assert read(path)


def test_the_job_that_is_shown_in_two_formats_is_one_job(tmp_path):
    for language in "toml", "yaml":
        (tmp_path / f"job.{language}").write_text(blocks("docs/jobs.md", language)[0])
    assert read_job(tmp_path / "job.toml") == read_job(tmp_path / "job.yaml")


@each_block("json")
def test_a_log_that_is_shown_is_accepted(block):
    assert {step.rejected for step in peerfold.replay(map(json.loads, block.splitlines()))} == {None}


@each_block("scenario")
def test_a_scenario_that_is_shown_is_what_happens(block):
    assert transcript(block, "the manual") == block


def test_the_reason_that_is_shown_is_the_real_one():
    cluster = Scenario()
    for number in range(5):
        cluster.join(f"n{number}", 4, *["a100"][: number < 2], resources={"memory": "32Gi"})
    big = {"tags": ["a100"], "resources": {"memory": "32Gi"}}
    cluster.submit("first", task(peers=2, **big))
    cluster.submit("second", task(peers=1, **big))
    assert [cluster.job("second")["reason"] + "\n"] == blocks("docs/resources.md", "text")


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere_and_commands_and_flags_exist(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!https:)(.*?)\)", text(page))):
        path = (ROOT / page).parent / (target or Path(page).name)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor
    for program, name, rest in re.findall(r"`(peerfold )?([a-z]+)( [^`\n]*)?`", text(page)):
        if program or name in COMMANDS:
            known = {flag for each in COMMANDS[name].params for flag in (*each.opts, *each.secondary_opts)}
            assert set(re.findall(r"(?<= )\[?(--?[a-z][a-z-]*)", rest)) <= known, name + rest


@pytest.mark.parametrize("page", sorted(PAGES))
def test_the_source_files_and_folders_that_are_named_exist(page):
    folders = "cli|client|log|node|reactions|replica|scheduler|server|sim|tests"
    paths = re.findall(rf"`((?:{folders})/(?:[\w/]+/)?(?:\w+\.py)?)`", text(page))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_manual_names_every_command_field_and_public_name():
    entries = rules.COMMANDS
    names = {
        "docs/commands.md": COMMANDS,
        "docs/jobs.md": [*record(JobSpec).shape.shapes, *record(TaskSpec).shape.shapes],
        "docs/formats.md": [word for name, each in entries.items() for word in (name, *record(each).shape.shapes)],
        "docs/python-api.md": [*dir(peerfold), *(name for name in vars(peerfold.Client) if name[0] != "_")],
    }
    for page, words in names.items():
        assert [word for word in words if not re.search(rf"`(peerfold\.)?{word}[`(]", text(page))] == [], page
