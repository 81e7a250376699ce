"""What a worker's process is given. The spawner forks, so it runs in a process of its own, as in the warden."""

import json
import subprocess
import sys

SPAWN_EACH = """
import json, os, sys
from peerfold.node.launch import Launch
from peerfold.node.spawning import Spawner

spawner = Spawner()
for argv, env, cwd in json.loads(sys.argv[1]):
    try:
        os.waitpid(spawner.spawn(Launch(argv, env, cwd, output="", keep=False), label=7, descriptors={}), 0)
    except OSError as error:
        print(error, flush=True)
"""


def printed_by(*launches):
    command = [sys.executable, "-P", "-c", SPAWN_EACH, json.dumps(launches)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()


def test_a_program_is_found_by_the_workers_own_path_and_folder_or_the_error_names_the_cause(tmp_path):
    for folder, mode in ("locked", 0o600), ("bin", 0o700):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "tool").write_text("#!/bin/sh\necho $0\n")
        (tmp_path / folder / "tool").chmod(mode)
    assert printed_by(
        (["tool"], {"PATH": "missing:locked:bin"}, str(tmp_path)),
        (["tool"], {"PATH": "locked"}, str(tmp_path)),
        (["tool"], {"PATH": "bin"}, "/"),
        (["true"], {}, "/no/such/folder"),
        (["true", "\0"], {}, None),
    ) == [
        "bin/tool",
        "[Errno 13] Permission denied: 'tool'",
        "[Errno 2] No such file or directory: 'tool'",
        "[Errno 2] No such file or directory: '/no/such/folder'",
        "embedded null byte",
    ]


def test_a_worker_has_its_label_and_dies_of_a_broken_pipe():
    script = "grep 'file locks' /proc/self/limits; kill -PIPE $$; echo survived"
    assert [line.split()[3:4] for line in printed_by((["sh", "-c", script], {}, None))] == [["7"]]
