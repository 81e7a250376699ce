"""A worker that records itself, so that tests can judge ownership without asking the replica.

It locks its slot's file and keeps the lock until it and its children are dead. If it finds the lock taken,
two workers of one slot are alive at the same instant, and it records that.
"""

import fcntl
import json
import os
import signal
import sys
import time

folder, *quirks = sys.argv[1:]
me = {key: os.environ[f"PEERFOLD_{key.upper()}"] for key in ("job", "task", "slot", "token", "node")}
me |= {"slot": int(me["slot"]), "token": int(me["token"]), "pid": os.getpid(), "overlap": False, "children": []}
lock = os.open(f"{folder}/{me['job']}.{me['task']}.{me['slot']}.lock", os.O_CREAT | os.O_RDWR)
try:
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    me["overlap"] = True

if "stubborn" in quirks:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if "slow-to-stop" in quirks:
    signal.signal(signal.SIGTERM, lambda *_: (time.sleep(1), os._exit(0)))
for quirk in quirks:
    if quirk in ("child", "daemon"):
        if not (child := os.fork()):
            if quirk == "daemon":
                os.setsid()
            time.sleep(600)
            os._exit(0)
        me["children"].append(child)

me |= {"time": time.monotonic(), "gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}
me |= {"version": os.environ.get("VERSION"), "size": os.environ.get("PEERFOLD_SIZE")}
if "count" in quirks:
    from pathlib import Path

    with Path(folder, "starts.jsonl").open("a+") as starts:
        starts.seek(0)
        earlier = [json.loads(line) for line in starts if line.endswith("\n")]
    me["others"] = [
        each["version"] for each in earlier if each["job"] == me["job"] and Path(f"/proc/{each['pid']}").exists()
    ]
os.write(os.open(f"{folder}/starts.jsonl", os.O_CREAT | os.O_WRONLY | os.O_APPEND), json.dumps(me).encode() + b"\n")
if "crash" in quirks or me["version"] == "broken":
    sys.exit(3)
if "ready" in quirks:
    os.write(int(os.environ["PEERFOLD_READY_FD"]), b"\n")
time.sleep(600)
