"""The benchmark of batch logs, on logs that are written here."""

import gzip
import random
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

batch_log = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/batch_log.py")))


def line(*, submitted=0, runs=60, width=1, limit=-1):
    return f"1 {submitted} -1 {runs} {width} -1 -1 -1 {limit}" + " -1" * 9


def written(folder, *lines, header="; MaxProcs: 4"):
    (path := folder / "log.swf").write_text("\n".join([header, *lines]) + "\n")
    return path


def test_easy_lets_a_job_pass_only_if_that_does_not_delay_the_first(tmp_path):
    jobs = [
        line(runs=100, width=2, limit=200),
        line(submitted=1, runs=50, width=3),  # is promised 200, when it will leave one processor over
        line(submitted=2, runs=900),  # takes that one
        line(submitted=3, runs=900),  # would delay it
        line(submitted=4, runs=20, limit=150),  # ends in time
    ]
    workload = batch_log.read_workload(written(tmp_path, *jobs))
    assert batch_log.Easy(workload).run() == {0: 0, 1: 100, 2: 2, 3: 150, 4: 4}


def test_the_table_has_the_measures_of_each_scheduler(tmp_path, capsys):
    """Without holds, the long narrow job passes the wide one. The last two lines can't be run."""
    jobs = [line(runs=600, width=2), line(runs=60, width=4), line(runs=1200), line(runs=-1), line(width=5)]
    (packed := tmp_path / "log.swf.gz").write_bytes(gzip.compress(written(tmp_path, *jobs).read_bytes()))
    batch_log.main([str(packed), "{}"])
    heading, *_, easy, peerfold = capsys.readouterr().out.splitlines()
    assert heading == "3 jobs on 4 processors; 2 left out"
    assert easy.startswith("| EASY backfilling | 7.0 | 4.5 | 10.0 | 11.0 |")
    assert peerfold.startswith("| peerfold, `{}` | 6.7 | 7.7 | 20.0 | 20.0 |")


@pytest.mark.parametrize("settings", [None, {"rules": 1, "hold_after": "5m"}, batch_log.BACKFILL], ids=str)
def test_on_a_generated_log_every_job_runs_and_the_machine_is_never_overfull(tmp_path, settings):
    draw = random.Random(1)
    lines = [
        line(submitted=draw.randrange(9000), runs=draw.randint(5, 900), width=draw.choice([1, 1, 2, 5, 8]), limit=800)
        for _ in range(60)
    ]
    workload = batch_log.read_workload(written(tmp_path, *lines, header="; MaxNodes: 8"))
    starts = (batch_log.Peerfold(workload, settings) if settings else batch_log.Easy(workload)).run()
    runs = [(starts[number], job) for number, job in enumerate(workload.jobs)]
    in_use = [sum(job.width for start, job in runs if start <= now < start + job.run_time) for now in starts.values()]
    assert max(in_use) == 8
    assert all(start >= job.submitted for start, job in runs)
    assert batch_log.measure(workload, starts).mean_wait > 1


@pytest.mark.parametrize(
    ("lines", "settings", "said"),
    [
        ([line()], "{}", "give --processors"),
        (["; MaxProcs: 4", "1 2 3"], "{}", "line 3: a job in the Standard Workload Format is 18 numbers"),
        (["; MaxProcs: 4", line(width=9)], "{}", "has no job that ran"),
        (["; MaxProcs: 4", line()], "[]", "is no JSON table"),
        (["; MaxProcs: 4", line()], '{"hold_afer": "1s"}', "did you mean 'hold_after'"),
        (
            ["; MaxProcs: 4", line(width=2)],
            '{"queues": [{"name": "root.default", "max": {"peers": 1}}]}',
            "never start",
        ),
    ],
)
def test_what_cannot_be_run_is_named(tmp_path, capsys, lines, settings, said):
    with pytest.raises(SystemExit):
        batch_log.main([str(written(tmp_path, *lines, header=";")), settings])
    assert said in capsys.readouterr().err
