"""A cluster of real `peerfold node` processes, and what its workers record.

Linux may share the CPU by session, and each worker has its own. So nodes, brokers, servers and commands get one each:
in the session of the tests they would have only a part of one share, and miss their deadlines on a busy machine.
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import psutil

import peerfold
from peerfold.log.address import open_log
from peerfold.node.trees import session_of
from peerfold.replica.language.entry import pack

from .projects import as_home

PEERFOLD = [sys.executable, "-P", "-m", "peerfold"]
BUGGY_RELEASE = [sys.executable, "-P", Path(__file__).with_name("buggy_release.py")]
WITNESS = Path(__file__).with_name("witness.py")


def wait_until(condition, what, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)
    return result


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def has_live_process(session):
    return any(session_of(pid) == session and is_alive(pid) for pid in psutil.pids())


def cli(*arguments, status=0, env=None, cwd=None, program=PEERFOLD, timeout=120):
    command, env = [*program, *map(str, arguments)], {**os.environ, **(env or {})}
    done = subprocess.run(
        command, capture_output=True, text=True, env=env, cwd=cwd, timeout=timeout, start_new_session=True
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, f"{done.stdout}\n{done.stderr}"
    return done


class Cluster:
    def __init__(self, folder, address, lease=3, env=None, rules=None):
        self.folder, self.address, self.lease, self.env = Path(folder), str(address), lease, env or {}
        self.nodes, self._rules = {}, rules
        self._started = []
        self._client = None

    def __enter__(self):
        with patch.dict(os.environ, self.env):
            peerfold.init(self.address, lease=f"{self.lease}s", rules=self._rules)
        return self

    def __exit__(self, *error):
        helpers = [child for node in self._started if node.poll() is None for child in self.family(node)]
        for node in self._started:
            node.kill()
            node.wait()
        for helper in helpers:
            with suppress(psutil.Error):
                helper.kill()
        self.reconnect()
        for output in sorted(self.folder.glob("*.node")) if error[0] or "pytest" in sys.modules else ():
            print(f"--- {output.stem}\n{output.read_text()[-4000:]}")

    @property
    def client(self):
        self._client = self._client or peerfold.connect(self.address)
        return self._client

    def start(self, name, *options, peers=4, address=None, program=PEERFOLD, home=None):
        command = [*program, "node", "--log", address or self.address, "--name", name, "--peers", peers, *options]
        with (self.folder / f"{name}.node").open("ab") as output:
            env = {**os.environ, "XDG_STATE_HOME": str(self.folder / "state"), **self.env}
            env, cwd = (env | as_home(home), home) if home else (env, self.folder)
            node = subprocess.Popen(
                list(map(str, command)), stdout=output, stderr=output, cwd=cwd, env=env, start_new_session=True
            )
        self.nodes[name] = node
        self._started.append(node)
        return node

    def join(self, *names, **options):
        for name in names:
            self.start(name, **options)
        self.wait_for_members(*names)

    def wait_for_members(self, *names):
        wait_until(lambda: set(names) <= set(self.client.replica().members), f"{names} have joined")

    def said(self, name):
        return (self.folder / f"{name}.node").read_text()

    def wait_to_say(self, name, text, timeout=60):
        wait_until(lambda: text in self.said(name), f"{name} says {text!r}", timeout)

    @staticmethod
    def family(node):
        with suppress(psutil.Error):
            return psutil.Process(node.pid).children(recursive=True)
        return []

    def helper(self, name, module):
        """The warden or scribe of a node."""
        children = psutil.Process(self.nodes[name].pid).children()
        [found] = [child for child in children if any(part.endswith(module) for part in child.cmdline())]
        return found

    def freeze(self, name):
        self.nodes[name].send_signal(signal.SIGSTOP)

    def pull_the_plug(self, name):
        """As when its machine dies: nothing is left to report that."""
        self.freeze(name)
        helpers = psutil.Process(self.nodes[name].pid).children()
        for helper in helpers:
            helper.kill()
        self.nodes[name].kill()
        self.nodes[name].wait()
        wait_until(lambda: not any(is_alive(helper.pid) for helper in helpers), "its warden and scribes are dead")

    def stop(self, *names):
        """A node's scribes end just after it, and the last to close an SQLite file deletes the side files."""
        nodes = [self.nodes[name] for name in names]
        for node in nodes:
            node.terminate()
        assert [node.wait(60) for node in nodes] == [0] * len(nodes)
        wait_until(lambda: not any(has_live_process(session=node.pid) for node in nodes), "their scribes have ended")

    def append(self, *commands):
        """Without folding them. Returns the offset of the last."""
        with closing(open_log(self.address)) as log:
            return log.append(list(map(pack, commands)))

    def reconnect(self):
        """Have `client` start afresh, as it must once the log has been restored."""
        if self._client:
            self._client.close()
        self._client = None

    def thaw(self, name):
        self.nodes[name].send_signal(signal.SIGCONT)

    def job(self, job, shards, *quirks, task=None, **fields):
        command = [sys.executable, "-I", "-S", str(WITNESS), str(self.folder), *quirks]
        return {"id": job, "tasks": [{"name": "t", "command": command, "peers": shards, **(task or {})}], **fields}

    def submit(self, *arguments, **fields):
        return self.client.submit(self.job(*arguments, **fields))

    def peerfold(self, command, *arguments, **options):
        return cli(command, "--log", self.address, *arguments, cwd=self.folder, **options)

    def starts(self, job=None):
        """Every worker that has started, in order. Raises if two ever overlapped or a token did not rise."""
        path = self.folder / "starts.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        records, tokens = [SimpleNamespace(**json.loads(line)) for line in lines], {}
        for record in records:
            slot = record.job, record.task, record.slot
            assert not record.overlap, f"two live workers: {record}"
            assert record.token > tokens.get(slot, -1), f"a token did not rise: {record}"
            tokens[slot] = record.token
        return [record for record in records if job in (None, record.job)]

    def owners(self, job):
        """The live worker of each slot."""
        return {record.slot: record for record in self.starts(job) if is_alive(record.pid)}

    def wait_for_owners(self, job, shards, not_on=(), timeout=60):
        def all_running():
            owners = self.owners(job)
            return len(owners) == shards and all(each.node not in not_on for each in owners.values()) and owners

        return wait_until(all_running, f"all {shards} shards of {job} run, and none on {not_on}", timeout)

    def wait_for_beats(self, count):
        """Until every member has sent so many more heartbeats: time passing, as a condition."""
        targets = {name: beat.number + count for name, beat in self.client.replica().beats.items()}

        def beaten():
            beats = self.client.replica().beats
            return all(name not in beats or beats[name].number >= target for name, target in targets.items())

        wait_until(beaten, f"{count} more beats")

    def evictions(self):
        from peerfold.replica.changes import NodeLeft

        changes = (change for step in peerfold.replay(self.address) for change in step.changes)
        return [change.node for change in changes if isinstance(change, NodeLeft) and change.evicted]
